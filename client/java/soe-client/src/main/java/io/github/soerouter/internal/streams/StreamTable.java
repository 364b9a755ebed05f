package io.github.soerouter.internal.streams;

import io.github.soerouter.SoeException;
import io.github.soerouter.internal.calls.OutgoingCall;
import io.github.soerouter.internal.wire.Envelope;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Header;
import io.github.soerouter.internal.wire.Login;
import io.github.soerouter.internal.wire.OpenPayload;
import io.github.soerouter.internal.wire.Segment;
import io.github.soerouter.internal.wire.Wire;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.LongConsumer;

/** The streams of a session, at either end. */
public final class StreamTable {
    private static final long BUDGET = 64L << 20;

    final Budget sendBudget = new Budget(BUDGET);
    final Budget receiveBudget = new Budget(BUDGET);

    private final LongConsumer alarm;
    private final int maxStreams;
    private final Map<Key, StreamEnd> ends = new LinkedHashMap<>();
    /** The streams whose OPEN has no result yet, by Number. */
    private final Map<Long, PendingOpen> opening = new HashMap<>();
    /** The calling app of each accepted stream that has not both ended and been closed. */
    private final Map<StreamEnd, Integer> accepted = new HashMap<>();
    private final Map<Integer, Integer> acceptedByApp = new HashMap<>();
    /** The ends whose tick is due, earliest first. */
    private final Deque<StreamEnd> due = new ArrayDeque<>();
    /** How many ends in the table are a caller's. */
    private int openedCount;
    private long lastNumber;
    private long session;
    private boolean leaderHasStreams;
    /** The connection, or null while there is none that takes segments. */
    private FrameWriter out;

    /** The name of a stream, and which of its ends this is. A session that calls itself has both. */
    record Key(boolean atProvider, long caller, long provider, long number, int serviceId) {}

    private record PendingOpen(StreamEnd end, OutgoingCall call) {}

    public StreamTable(LongConsumer alarm, int maxStreams) {
        this.alarm = alarm;
        this.maxStreams = maxStreams;
    }

    /** Starts to use a connection, and replays every stream on it. */
    public void attach(FrameWriter writer, Login login) {
        session = login.session();
        leaderHasStreams = login.has(Wire.STREAMS);
        if (leaderHasStreams) {
            out = writer;
            replay();
        } else {
            endAll(Login.lacks(Wire.STREAMS));
        }
    }

    /** Sends again all that the other ends may lack. */
    public void replay() {
        ends.values().forEach(StreamEnd::replay);
    }

    /** Stops using the connection. */
    public void detach() {
        out = null;
    }

    /** Ends every stream. Those that are still opening end with their calls. */
    public void endAll(Failure reason) {
        List.copyOf(ends.values()).forEach(end -> end.end(reason));
    }

    /** Tells whether every stream has ended, and every handler has closed its own. */
    public boolean isIdle() {
        return ends.isEmpty() && accepted.isEmpty();
    }

    /** Tells whether a stream that this client has accepted is still open. */
    public boolean isServing() {
        return !accepted.isEmpty();
    }

    /** Returns the Number for a new OPEN, or throws {@link SoeException} if the client has too many streams. */
    public long nextNumber() {
        if (openedCount + opening.size() >= maxStreams) {
            throw Failure.notRun(SoeException.OVERLOADED, "the client has " + maxStreams + " streams open").toException();
        }
        return ++lastNumber;
    }

    /** Makes the caller's end for an OPEN that is about to be submitted. */
    public StreamEnd open(long number, OutgoingCall call, long now) {
        StreamEnd end = new StreamEnd(this, now);
        opening.put(number, new PendingOpen(end, call));
        return end;
    }

    /** Takes the RESPONSE to an OPEN. It returns null, or why the stream cannot be used. */
    public Failure onAccepted(long number, byte[] answer) {
        PendingOpen pending = opening.get(number);
        long provider = answer.length == Long.BYTES ? ByteBuffer.wrap(answer).getLong() : 0;
        if (provider <= 0 || pending.end.key != null && pending.end.key.provider != provider) {
            Failure failure = new Failure(SoeException.PROTOCOL, "the provider's acceptance does not name its session", true);
            onRefused(number, failure);
            return failure;
        }
        opening.remove(number);
        if (pending.end.key == null) {
            bind(pending.end, new Key(false, session, provider, number, pending.call.serviceId()));
        }
        return null;
    }

    /** Takes the failure of an OPEN. A provider that has already spoken is told (stream rule 1). */
    public void onRefused(long number, Failure failure) {
        StreamEnd end = opening.remove(number).end;
        if (end.key != null) {
            end.close(failure);
        }
    }

    /** Makes the provider's end for an OPEN, or throws {@link SoeException}. */
    public StreamEnd accept(Header header, Envelope envelope, long now) {
        if (!leaderHasStreams) {
            throw Login.lacks(Wire.STREAMS).toException();
        }
        OpenPayload request;
        try {
            request = OpenPayload.parse(envelope.payload());
        } catch (ProtocolException e) {
            throw Failure.notRun(SoeException.BAD_REQUEST, e.getMessage()).toException();
        }
        Key key = new Key(true, envelope.caller(), session, request.number(), header.serviceId());
        if (ends.containsKey(key)) {
            throw Failure.notRun(SoeException.BAD_REQUEST, "the caller has used the stream's number before").toException();
        }
        if (accepted.size() >= 2 * maxStreams || acceptedByApp.getOrDefault(header.fromId(), 0) >= maxStreams) {
            throw Failure.notRun(SoeException.OVERLOADED, "the provider has too many streams open").toException();
        }
        StreamEnd end = new StreamEnd(this, now);
        end.takeOpening(request);
        accepted.put(end, header.fromId());
        acceptedByApp.merge(header.fromId(), 1, Integer::sum);
        bind(end, key);
        return end;
    }

    /** Returns the payload of the RESPONSE that accepts a stream. */
    public byte[] acceptance() {
        return ByteBuffer.allocate(Long.BYTES).putLong(session).array();
    }

    /** Takes a STREAM frame. */
    public void onSegment(Header header, Segment segment, long now) {
        Key key = new Key(!segment.has(Segment.PROVIDER), segment.caller(), segment.provider(), segment.number(), header.serviceId());
        if ((key.atProvider ? key.provider : key.caller) != session) {
            return;
        }
        StreamEnd end = ends.get(key);
        PendingOpen pending = end == null && !key.atProvider ? opening.get(key.number) : null;
        // The provider's segments may overtake its answer (stream rule 1).
        if (pending != null && pending.end.key == null && pending.call.appId() == header.fromId()
                && pending.call.serviceId() == header.serviceId()) {
            end = pending.end;
            bind(end, key);
        }
        if (end != null) {
            end.onSegment(segment, now);
        } else if (segment.op() != Segment.RESET) {
            sendReset(key, null);
        }
    }

    /** Sends the reports of received bytes that are due. */
    public void tick(long now) {
        while (!due.isEmpty() && due.peek().tickAt <= now) {
            StreamEnd end = due.poll();
            end.tickAt = 0;
            if (ends.get(end.key) == end) {
                end.tick();
            }
        }
        if (!due.isEmpty()) {
            alarm.accept(due.peek().tickAt);
        }
    }

    void scheduleTick(StreamEnd end, long at) {
        if (end.tickAt == 0) {
            end.tickAt = at;
            due.add(end);
            alarm.accept(at);
        }
    }

    /** Writes a segment, unless there is no connection. The replay on the next one makes up for that. */
    void send(Key key, int op, int flags, long offset, long received, long limit, ByteBuffer data) {
        if (out != null) {
            out.segment(key.serviceId, new Segment(op, flags | (key.atProvider ? Segment.PROVIDER : 0),
                    key.caller, key.provider, key.number, offset, received, limit, data));
        }
    }

    void sendReset(Key key, Failure reason) {
        send(key, Segment.RESET, 0, 0, 0, 0, ByteBuffer.wrap(reason == null ? Wire.EMPTY : reason.encode(Segment.MAX_DATA)));
    }

    /** Forgets a stream that has ended. */
    void remove(StreamEnd end) {
        ends.remove(end.key);
        openedCount -= end.key.atProvider ? 0 : 1;
        if (end.isClosed()) {
            release(end);
        }
    }

    /** Stops counting a stream that has ended and been closed. */
    void release(StreamEnd end) {
        Integer app = accepted.remove(end);
        if (app != null) {
            acceptedByApp.computeIfPresent(app, (id, count) -> count == 1 ? null : count - 1);
        }
    }

    /** Enters an end into the table, and has it speak at once so that the router learns of it. */
    private void bind(StreamEnd end, Key key) {
        end.key = key;
        ends.put(key, end);
        openedCount += key.atProvider ? 0 : 1;
        end.sendState(0);
    }
}
