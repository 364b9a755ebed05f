package io.github.soerouter.internal.session;

import com.fasterxml.jackson.databind.JsonNode;
import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Wire;
import java.util.function.LongConsumer;

/** Sends heartbeats, judges the silence of a connection, and keeps the pacing that the leader asks for. It has no clock. */
final class Liveness {
    private static final long MIN_REPLY_TIMEOUT = 200;

    private final LongConsumer alarm;
    /** The connection, or null while there is none. */
    private FrameWriter out;
    private long interval;
    private long roundTrip;
    private long heardAt;
    private long sentAt;
    private int lastSent;
    private int lastAnswered;
    /** Since when a heartbeat or a call has had no byte in reply, or 0. */
    private long waitingSince;
    /** When a heartbeat was sent because of that wait, or 0. */
    private long extraHeartbeatAt;
    /** Whether the last heartbeat answer was unasked, which the router sends while it reads a long upload. */
    private boolean uploading;
    /** When a silent connection was last replaced by one to the same leader, or 0. */
    private long replacedAt;

    // The latest pacing.
    private long spread;
    private long activeSpread;
    private long idleInterval;

    Liveness(LongConsumer alarm) {
        this.alarm = alarm;
    }

    /** Starts to watch a connection, with the body of its LOGIN_RESP. */
    void attach(FrameWriter writer, long heartbeatMillis, JsonNode pacing, long now) {
        out = writer;
        interval = heartbeatMillis;
        sentAt = now;
        lastAnswered = lastSent;
        uploading = false;
        onBytes(now);
        takePacing(pacing);
        alarm.accept(now + interval);
    }

    void detach() {
        out = null;
        waitingSince = 0;
        extraHeartbeatAt = 0;
    }

    void onBytes(long now) {
        heardAt = now;
        waitingSince = 0;
        extraHeartbeatAt = 0;
    }

    void onHeartbeatAnswer(int messageId, JsonNode body, long now) {
        uploading = messageId == 0;
        if (messageId == lastSent && lastAnswered != lastSent) {
            lastAnswered = messageId;
            // The estimate falls at once and rises slowly, so that one pause does not delay the next failover.
            roundTrip = Math.min(now - sentAt, roundTrip + (now - sentAt - roundTrip + 3) / 4);
        }
        takePacing(body);
    }

    /** Notes that something has been sent which the router must answer. */
    void expectReply(long now) {
        if (out != null && waitingSince == 0) {
            waitingSince = now;
            alarm.accept(now + replyTimeout());
        }
    }

    /** Sends a heartbeat, unless one is under way. */
    void ensureHeartbeat(long now) {
        if (out != null && lastAnswered == lastSent) {
            sendHeartbeat(now);
        }
    }

    void tick(boolean active, long now) {
        if (out == null) {
            return;
        }
        boolean overdue = waitingSince != 0 && extraHeartbeatAt == 0 && now >= waitingSince + replyTimeout();
        if (overdue) {
            extraHeartbeatAt = now;
        }
        if (overdue || now >= sentAt + interval(active)) {
            sendHeartbeat(now);
        }
        alarm.accept(sentAt + interval(active));
        if (waitingSince != 0) {
            long next = extraHeartbeatAt == 0 ? waitingSince + replyTimeout() : extraHeartbeatAt + replyTimeout();
            alarm.accept(next > now ? next : deadAt(active));
        }
    }

    /** Tells whether the silence has lasted so long that the client should look for a newer leader. */
    boolean isSuspect(long now) {
        return extraHeartbeatAt != 0 && now >= extraHeartbeatAt + replyTimeout();
    }

    /**
     * Tells whether a new connection to the same leader is worth taking, because only the path of this one may be dead.
     * A crowd, an upload and a recent replacement all point to a slow leader or link, which a resume would only load further.
     */
    boolean isReplaceable(boolean active, long searchingSince, long now) {
        return isSuspect(now) && now >= heardAt + interval(active) * 5 / 4 && now >= searchingSince + 4 * replyTimeout()
                && spread(active) == 0 && !uploading && (replacedAt == 0 || now >= replacedAt + 3 * interval);
    }

    void onReplaced(long now) {
        replacedAt = now;
    }

    /** Returns when bytes last came, on any connection. */
    long heardAt() {
        return heardAt;
    }

    /** Tells whether the connection must be given up. */
    boolean isDead(boolean active, long now) {
        return waitingSince != 0 && now >= deadAt(active);
    }

    /** Returns the time over which clients like this one spread their searches for a leader. */
    long spread(boolean active) {
        return active ? activeSpread : spread;
    }

    /** The silence counts only once the router owes a reply, since the client itself may have been paused or idle. */
    private long deadAt(boolean active) {
        return Math.max(heardAt + 3 * interval(active), waitingSince + 2 * interval);
    }

    private long interval(boolean active) {
        return active ? interval : Math.max(interval, idleInterval);
    }

    private long replyTimeout() {
        return Math.max(MIN_REPLY_TIMEOUT, 3 * roundTrip);
    }

    private void sendHeartbeat(long now) {
        // MessageId 0 is for the answers that the router sends unasked.
        lastSent = lastSent % Integer.MAX_VALUE + 1;
        sentAt = now;
        out.control(Wire.HEARTBEAT, Wire.REQUEST, lastSent, Wire.EMPTY);
        expectReply(now);
    }

    private void takePacing(JsonNode body) {
        spread = body.path("spread_ms").asLong();
        activeSpread = body.path("active_spread_ms").asLong();
        idleInterval = body.path("idle_heartbeat_ms").asLong();
    }
}
