package io.github.soerouter.internal.calls;

import static java.nio.charset.StandardCharsets.US_ASCII;

import io.github.soerouter.Call;
import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.Envelope;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Header;
import io.github.soerouter.internal.wire.Login;
import io.github.soerouter.internal.wire.Wire;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Comparator;
import java.util.Deque;
import java.util.List;
import java.util.function.LongConsumer;

/**
 * The calling end of a session. A call is resolved to ids, waits for a slot and credit, is sent, and is resent after each
 * resume until it has a result (failover rule 2).
 */
public final class Caller {
    private static final int MAX_UNSENT_CALLS = 262_144;
    private static final long MAX_UNSENT_BYTES = 256L << 20;
    /** No new call is written while so much output waits, since calls that are given up free their credit at once. */
    private static final long MAX_PENDING_OUTPUT = 64L << 20;
    private static final long EXPIRY_WAIT = 250;
    /** How long an epoch may be used for new calls after it was heard. */
    private static final long EPOCH_LIFETIME = 5000;
    private static final byte[] ASK_EXPIRY = SoeException.DEADLINE.getBytes(US_ASCII);

    private final Resolver resolver;
    private final Deadlines deadlines;
    private final Runnable requestHeartbeat;
    private final Slots slots = new Slots();
    private final Cancels cancels = new Cancels();
    private final UnsentReports reports = new UnsentReports();
    /** Every call without a result, in the order made. */
    private final IntrusiveList<OutgoingCall> calls = new IntrusiveList<>();
    /** The resolved calls that wait to be sent. Those that have failed meanwhile are skipped. */
    private final Deque<OutgoingCall> queue = new ArrayDeque<>();
    private int unsentCalls;
    private long unsentBytes;
    private long sequence;
    private int epoch;
    private long epochHeardAt;
    /** The session's latest login, or null while there is no session. */
    private Login login;
    /** The connection, or null while there is none. */
    private FrameWriter out;

    /** Makes a caller. It runs {@code requestHeartbeat} when a call has to wait for a fresh epoch. */
    public Caller(ControlRequests control, LongConsumer alarm, Runnable requestHeartbeat) {
        this.resolver = new Resolver(control, this);
        this.deadlines = new Deadlines(alarm);
        this.requestHeartbeat = requestHeartbeat;
    }

    /** Takes a new call. Its listener may run before this returns. */
    public void submit(OutgoingCall call, long now) {
        call.state = OutgoingCall.State.RESOLVING;
        calls.add(call);
        unsentCalls++;
        unsentBytes += call.payload.length;
        Failure refusal = refusal(call);
        if (refusal == null && (unsentCalls > MAX_UNSENT_CALLS || unsentBytes > MAX_UNSENT_BYTES)) {
            refusal = Failure.notRun(SoeException.OVERLOADED, "too many calls wait in the client: 262,144, or 256 MiB");
        }
        if (refusal != null) {
            failUnsent(call, refusal, now);
            return;
        }
        deadlines.add(call.deadline);
        resolver.resolve(call, now);
    }

    /** Gives a call up, unless it has a result. */
    public void cancel(OutgoingCall call, long now) {
        giveUp(call, Failure.notRun(SoeException.CANCELED, "the caller gave the call up"), now);
        advance(now);
    }

    /** Gives every call up. The session may go on. */
    public void cancelAll(Failure failure, long now) {
        calls.select(call -> true).forEach(call -> giveUp(call, failure, now));
        queue.clear();
        resolver.reset();
    }

    /** Tells whether no call is under way. */
    public boolean isIdle() {
        return calls.size() == 0;
    }

    /** Returns a number that changes whenever a call is sent. */
    public long sequence() {
        return sequence;
    }

    /** Starts to use a connection. All the resends are written here, so they wait for nothing (failover rule 11). */
    public void attach(FrameWriter writer, Login granted, long now) {
        if (login == null) {
            epoch = granted.epoch();
        }
        out = writer;
        login = granted;
        cancels.repeat(out);
        List<OutgoingCall> sent = calls.select(OutgoingCall::isSent);
        sent.sort(Comparator.comparingLong(call -> call.sequence));
        for (OutgoingCall call : sent) {
            call.resent = true;
            String missing = call.missingFeature(login);
            if (now >= call.deadline) {
                expire(call, now);
            } else if (missing != null) {
                giveUp(call, Login.lacks(missing), now);
            } else {
                out.call(call.header(), call.envelope(now));
            }
        }
        reports.flush(out);
        noteEpoch(granted.epoch(), now);
    }

    /** Stops using the connection. */
    public void detach(long now) {
        out = null;
        calls.select(call -> call.state == OutgoingCall.State.EXPIRING).forEach(call -> expire(call, now));
    }

    /** Fails the calls that the ended session had sent. The others go on in the next one, whose ids may differ. */
    public void endSession(String reason, long now) {
        Failure failure = new Failure(SoeException.OUTCOME_UNKNOWN, "the caller's session ended with the call in flight: " + reason, true);
        calls.select(OutgoingCall::isSent).forEach(call -> failSent(call, failure, now));
        login = null;
        cancels.clear();
        reports.clear();
        queue.clear();
        resolver.reset();
        for (OutgoingCall call : calls.select(call -> true)) {
            call.state = OutgoingCall.State.RESOLVING;
            resolver.resolve(call, now);
        }
    }

    /** Takes an epoch that the router has told, and sends the calls that waited for one. */
    public void noteEpoch(int heard, long now) {
        if (heard - epoch > 0) {
            epoch = heard;
        }
        epochHeardAt = now;
        sendQueued(now);
    }

    /** Takes a RESPONSE or an ERROR. */
    public void onAnswer(Header header, Envelope answer, long now) {
        OutgoingCall call = slots.get(answer.slot());
        if (call == null || (int) call.sequence != header.messageId()) {
            return;
        }
        cancels.confirmBefore(call.sequence);
        if (header.kind() == Wire.RESPONSE) {
            remove(call);
            call.listener.onAnswer(answer.payload(), now);
        } else {
            Failure failure = Failure.parse(ByteBuffer.wrap(answer.payload()));
            if (header.serviceId() < 0) {
                resolver.onRouterError(call, failure);
            }
            if (call.state == OutgoingCall.State.EXPIRING && !failure.is(SoeException.DEADLINE)) {
                failure = new Failure(SoeException.DEADLINE, "the deadline passed", failure.maybeRan());
            }
            boolean notStored = call.isPost() && failure.is(SoeException.MAILBOX_FULL);
            failSent(call, failure.withMaybeRan(!notStored && (failure.maybeRan() || call.resent)), now);
        }
        noteEpoch(answer.epoch(), now);
    }

    /** Ends the calls whose time is up. */
    public void tick(long now) {
        deadlines.scan(calls, call -> call.deadline, now, call -> expire(call, now));
        advance(now);
    }

    /** Takes a call whose ids the resolver has set. */
    void enqueue(OutgoingCall call, long now) {
        call.state = OutgoingCall.State.QUEUED;
        queue.add(call);
        sendQueued(now);
    }

    /** Ends a broadcast that can reach nobody, with no results. */
    void answerUnsent(OutgoingCall call, long now) {
        remove(call);
        call.listener.onAnswer(Wire.EMPTY, now);
    }

    /** Fails a call that was never sent, and tells the router so that it is counted. */
    void failUnsent(OutgoingCall call, Failure failure, long now) {
        remove(call);
        Call made = new Call(call.kind, call.target.toString(), call.service, Wire.EMPTY, call.options);
        call.listener.onFailure(failure.withMaybeRan(false), reportUnsent(made, call.payload.length, now - call.madeAt, failure), now);
    }

    /** Tells the router of a call that has failed in the client. It returns the call's id, or null if there is no session. */
    public String reportUnsent(Call call, int bytes, long waitedMillis, Failure failure) {
        if (login == null) {
            return null;
        }
        reports.add(call, (int) ++sequence, bytes, waitedMillis, failure);
        if (out != null && out.pending() < MAX_PENDING_OUTPUT) {
            reports.flush(out);
        }
        return Wire.callId(login.session(), (int) sequence);
    }

    /** Moves the calls on that waited behind some which have just been given up. */
    private void advance(long now) {
        resolver.releaseOrdered(now);
        if (queue.size() > 2 * unsentCalls) {
            queue.removeIf(call -> call.state == OutgoingCall.State.DONE);
        }
        sendQueued(now);
    }

    private void sendQueued(long now) {
        while (out != null && !queue.isEmpty()) {
            OutgoingCall call = queue.peek();
            Failure refusal = refusal(call);
            if (call.state == OutgoingCall.State.DONE) {
                queue.poll();
            } else if (now >= call.deadline) {
                expire(queue.poll(), now);
            } else if (refusal != null) {
                failUnsent(queue.poll(), refusal, now);
            } else if (now - epochHeardAt > EPOCH_LIFETIME) {
                requestHeartbeat.run();
                return;
            } else if (!slots.hasRoom(call, login) || out.pending() > MAX_PENDING_OUTPUT) {
                return;
            } else {
                send(queue.poll(), now);
            }
        }
    }

    private void send(OutgoingCall call, long now) {
        unsentCalls--;
        unsentBytes -= call.payload.length;
        call.state = OutgoingCall.State.SENT;
        call.sequence = ++sequence;
        call.epoch = epoch;
        slots.take(call);
        out.call(call.header(), call.envelope(now));
    }

    /** Returns why the present leader cannot take a call, or null. */
    private Failure refusal(OutgoingCall call) {
        if (out == null) {
            return null;
        }
        if (call.payload.length > login.maxPayload()) {
            return Failure.notRun(SoeException.TOO_LARGE,
                    "the payload has " + call.payload.length + " bytes, and the cluster allows " + login.maxPayload());
        }
        String missing = call.missingFeature(login);
        return missing == null ? null : Login.lacks(missing);
    }

    private void expire(OutgoingCall call, long now) {
        if (call.state == OutgoingCall.State.SENT && out != null && login.has(Wire.EXPIRY) && !call.resent && !call.isPost()) {
            call.state = OutgoingCall.State.EXPIRING;
            call.deadline = now + EXPIRY_WAIT;
            deadlines.add(call.deadline);
            cancels.add(call, sequence, ASK_EXPIRY, out);
            return;
        }
        String where = call.isSent() ? "before an answer came"
                : out == null ? "while the client had no connection" : "before the client could send the call";
        giveUp(call, Failure.notRun(SoeException.DEADLINE, "the deadline passed " + where), now);
    }

    private void giveUp(OutgoingCall call, Failure failure, long now) {
        if (call.state == OutgoingCall.State.SENT) {
            cancels.add(call, sequence, Wire.EMPTY, out);
        }
        if (call.isSent()) {
            failSent(call, failure.withMaybeRan(true), now);
        } else if (call.state == OutgoingCall.State.RESOLVING || call.state == OutgoingCall.State.QUEUED) {
            failUnsent(call, failure, now);
        }
    }

    private void failSent(OutgoingCall call, Failure failure, long now) {
        remove(call);
        call.listener.onFailure(failure, Wire.callId(login.session(), (int) call.sequence), now);
    }

    private void remove(OutgoingCall call) {
        if (call.isSent()) {
            slots.release(call);
        } else {
            unsentCalls--;
            unsentBytes -= call.payload.length;
        }
        calls.remove(call);
        call.state = OutgoingCall.State.DONE;
    }
}
