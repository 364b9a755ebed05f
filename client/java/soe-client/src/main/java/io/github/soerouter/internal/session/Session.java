package io.github.soerouter.internal.session;

import com.fasterxml.jackson.databind.JsonNode;
import io.github.soerouter.SoeException;
import io.github.soerouter.internal.calls.Caller;
import io.github.soerouter.internal.calls.ControlRequests;
import io.github.soerouter.internal.calls.OutgoingCall;
import io.github.soerouter.internal.calls.Provider;
import io.github.soerouter.internal.streams.StreamTable;
import io.github.soerouter.internal.wire.Envelope;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Frame;
import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Header;
import io.github.soerouter.internal.wire.Json;
import io.github.soerouter.internal.wire.Login;
import io.github.soerouter.internal.wire.Segment;
import io.github.soerouter.internal.wire.Wire;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.util.function.Function;
import java.util.function.LongConsumer;
import java.util.function.Supplier;

/** The tables of one client, and the frames that belong to them. Every method needs the lock. */
public final class Session {
    /** How long a client counts as active after its last call or stream. */
    private static final long ACTIVE_TIME = 1000;
    private static final long INSTANCE_ACTIVE_TIME = 10_000;

    public final SessionLock lock;
    public final ControlRequests control;
    public final Caller caller;
    public final Provider provider;
    public final StreamTable streams;

    final Liveness liveness;
    /** Why new calls fail at once, or null. */
    Failure refusal;
    /** The window that the next login states. */
    int window;

    /** The connection, or null while there is none. */
    private FrameWriter out;
    private long activeTime = ACTIVE_TIME;
    private long lastActive;
    /** How many calls and control requests had been sent when {@link #watchRequests} last looked. */
    private long sentRequests;
    private boolean heartbeatWanted;

    Session(SessionConfig config, SessionLock lock, LongConsumer alarm, Function<Session, Provider.Runner> runner) {
        this.lock = lock;
        this.window = config.window();
        this.liveness = new Liveness(alarm);
        this.control = new ControlRequests(alarm);
        this.caller = new Caller(control, alarm, () -> heartbeatWanted = true);
        this.streams = new StreamTable(alarm, config.maxStreams());
        this.provider = new Provider(control, alarm, runner.apply(this), config.window(), Provider.Limits.DEFAULT);
    }

    /** Throws {@link SoeException} if the client is closing, or the cluster refuses it. */
    public void checkOpen() {
        if (refusal != null) {
            throw refusal.withMaybeRan(false).toException();
        }
    }

    /** Takes a new call. */
    public void submit(OutgoingCall call, long now) {
        caller.submit(call, now);
        watchRequests(now);
    }

    /** Gives a call up. */
    public void cancel(OutgoingCall call, long now) {
        caller.cancel(call, now);
        watchRequests(now);
    }

    /** Makes a control request for a user, or throws {@link SoeException} as {@link #checkOpen} does. */
    public ControlRequests.Pending request(int code, Supplier<JsonNode> body, long deadline, long now, ControlRequests.Reply reply) {
        checkOpen();
        ControlRequests.Pending request = control.request(code, body, deadline, now, reply);
        watchRequests(now);
        return request;
    }

    /** Changes the window here, and returns the body of the request that tells the router. */
    public Supplier<JsonNode> setWindow(int calls, long now) {
        window = calls;
        provider.setWindow(calls, now);
        // A request that is repeated states the window of that time, so that it cannot undo a later one.
        return () -> Json.object().put("window", window);
    }

    /** Tells whether a call or a stream that this client has taken is unfinished. */
    public boolean isServing() {
        return !provider.isIdle() || streams.isServing();
    }

    boolean isActive(long now) {
        return isBusy() || now - lastActive < activeTime;
    }

    void attach(FrameWriter writer, Login login, JsonNode answer, long now) {
        out = writer;
        activeTime = login.instance() != 0 ? INSTANCE_ACTIVE_TIME : ACTIVE_TIME;
        liveness.attach(writer, login.heartbeatMillis(), answer, now);
        provider.attach(writer, login, now);
        caller.attach(writer, login, now);
        streams.attach(writer, login);
        control.attach(writer, login, now);
        if (!caller.isIdle()) {
            liveness.expectReply(now);
        }
    }

    void detach(long now) {
        out = null;
        liveness.detach();
        provider.detach();
        streams.detach();
        control.detach();
        caller.detach(now);
    }

    /** Forgets a session that is over (failover rule 7). */
    void end(Failure reason, long now) {
        String why = reason.code() + ": " + reason.message();
        Failure ended = reason.is(SoeException.CLOSED) ? reason
                : new Failure(SoeException.OUTCOME_UNKNOWN, "the session has ended: " + why, true);
        provider.endSession(Failure.notRun(SoeException.CANCELED, "the provider's session has ended: " + why), now);
        caller.endSession(why, now);
        streams.endAll(ended);
    }

    /** Fails all that this client has started, and what it starts from now on. */
    void failAll(Failure reason, long now) {
        refusal = reason;
        caller.cancelAll(reason, now);
        streams.endAll(reason);
        control.failAll(reason.withMaybeRan(false), now);
    }

    /** Takes the news that the node which holds the connection has resumed the session at a new leader. */
    void onNewLeader(int epoch, long now) {
        provider.onResume(now);
        streams.replay();
        caller.noteEpoch(epoch, now);
    }

    void onFrame(Frame frame, long now) throws ProtocolException {
        Header header = frame.header();
        if (header.isControl()) {
            onControl(header, frame.body(), now);
            return;
        }
        lastActive = now;
        switch (header.kind()) {
            case Wire.REQUEST, Wire.OPEN -> provider.onRequest(header, Envelope.parse(frame), now);
            case Wire.RESPONSE, Wire.ERROR -> caller.onAnswer(header, Envelope.parse(frame), now);
            case Wire.CANCEL -> provider.onCancel(header, Envelope.parse(frame), now);
            case Wire.STREAM -> streams.onSegment(header, Segment.parse(frame.body()), now);
            default -> { } // The other notices are for admins.
        }
    }

    void tick(long now) {
        if (isBusy()) {
            lastActive = now;
        }
        control.tick(now);
        caller.tick(now);
        provider.tick(now);
        streams.tick(now);
        watchRequests(now);
        liveness.tick(isActive(now), now);
    }

    /** Follows up on what the tables have done: a request that was sent needs a reply, and a call may wait for a heartbeat. */
    void watchRequests(long now) {
        long sent = caller.sequence() + control.promptRequests();
        if (sent != sentRequests) {
            sentRequests = sent;
            liveness.expectReply(now);
        }
        if (heartbeatWanted) {
            heartbeatWanted = false;
            liveness.ensureHeartbeat(now);
        }
    }

    private boolean isBusy() {
        return !caller.isIdle() || !provider.isIdle() || !streams.isIdle();
    }

    private void onControl(Header header, ByteBuffer bytes, long now) throws ProtocolException {
        if (header.kind() == Wire.REQUEST) {
            if (header.serviceId() == Wire.PROBE) {
                provider.onProbe(header.messageId(), bytes, now);
            } else {
                out.control(header.serviceId() - 1, Wire.ERROR, header.messageId(),
                        Failure.notRun(SoeException.UNSUPPORTED, "the client does not know the request").encode(Integer.MAX_VALUE));
            }
        } else if (header.kind() == Wire.RESPONSE || header.kind() == Wire.ERROR) {
            JsonNode body = Json.parse(bytes);
            // The epoch comes first, because the calls that waited for a look-up are sent with it.
            if (body.has("epoch")) {
                caller.noteEpoch((int) body.get("epoch").asLong(), now);
            }
            if (header.serviceId() == Wire.HEARTBEAT - 1) {
                liveness.onHeartbeatAnswer(header.messageId(), body, now);
            } else {
                control.onAnswer(header, body, now);
            }
        }
    }
}
