package io.github.soerouter.internal.calls;

import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.Envelope;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Header;
import io.github.soerouter.internal.wire.Login;
import io.github.soerouter.internal.wire.Wire;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.function.Consumer;
import java.util.function.LongConsumer;

/** The providing end of a session. It runs each call at most once, and answers every copy of it (failover rules 3 and 7). */
public final class Provider {
    private static final int PROBE_ENTRY_SIZE = 14;
    /** A refusal that a PROBE has reported must outlast the longest call that the router may then send here. */
    private static final long PROBED_REFUSAL_RETENTION = Wire.MAX_TIMEOUT_MILLIS + CallMemory.RETENTION;
    private static final Failure CANCELED = Failure.notRun(SoeException.CANCELED, "the caller gave the call up");
    private static final Failure EXPIRED = Failure.notRun(SoeException.DEADLINE, "the deadline passed at the provider");
    private static final Failure FULL = Failure.notRun(SoeException.OVERLOADED, "the provider remembers too many calls of this app");

    private final Runner runner;
    private final CallMemory memory;
    private final RunQueue queue;
    private final CallerNames names;
    private final Deadlines deadlines;
    /** The calls that have not finished, in order of arrival. */
    private final IntrusiveList<IncomingCall> unfinished = new IntrusiveList<>();
    /** The latest login, or null while there is no session. */
    private Login login;
    /** The connection, or null while there is none. */
    private FrameWriter out;
    /** Counts the connections, so that an answer goes only to the one that brought its request. */
    private int connection;
    private long lastResultAt;

    /** Starts handlers. */
    @FunctionalInterface
    public interface Runner {
        /**
         * Has a handler start elsewhere, which later calls {@link Provider#finish}.
         *
         * @return what tells that handler of a cancellation, without blocking
         */
        Consumer<Failure> start(IncomingCall call, IncomingCall.Details details);
    }

    /** How many calls a provider remembers for each calling app, and how many bytes of results in all. */
    public record Limits(int calls, long bytes) {
        public static final Limits DEFAULT = new Limits(262_144, 64L << 20);
    }

    public Provider(ControlRequests control, LongConsumer alarm, Runner runner, int window, Limits limits) {
        this.runner = runner;
        this.memory = new CallMemory(limits.calls(), limits.bytes());
        this.queue = new RunQueue(window);
        this.names = new CallerNames(control, this::onName);
        this.deadlines = new Deadlines(alarm);
    }

    /** Starts to use a connection. */
    public void attach(FrameWriter writer, Login granted, long now) {
        if (login != null) {
            onResume(now);
        }
        out = writer;
        login = granted;
    }

    /** Notes that callers are about to ask again for answers. */
    public void onResume(long now) {
        memory.onResume(now);
    }

    /** Stops using the connection. */
    public void detach() {
        out = null;
        connection++;
    }

    /** Cancels the handlers, starts nothing more, and forgets every call. A handler keeps its place and its key until it returns. */
    public void endSession(Failure reason, long now) {
        login = null;
        memory.clear();
        names.clear();
        unfinished.select(call -> true).forEach(call -> cancel(call, reason, now));
    }

    /** Changes how many handlers run at once. The calls that it already has still run if the router's window is 0. */
    public void setWindow(int window, long now) {
        if (window > 0) {
            queue.setWindow(window);
            startReady(now);
        }
    }

    /** Tells whether no call waits or runs. */
    public boolean isIdle() {
        return unfinished.size() == 0;
    }

    /** Returns when a call last got its result, or 0. */
    public long lastResultAt() {
        return lastResultAt;
    }

    /** Takes a REQUEST or an OPEN. */
    public void onRequest(Header header, Envelope envelope, long now) {
        RemoteCaller caller = memory.callerOf(header, envelope);
        long forgetAt = now + Math.min(envelope.timeout(), Wire.MAX_TIMEOUT_MILLIS) + CallMemory.RETENTION;
        IncomingCall call = caller.find(envelope.slot(), header.messageId());
        if (call != null) {
            addCopy(call, header, forgetAt);
            if (call.state == IncomingCall.State.DONE) {
                answerCopies(call);
            }
            return;
        }
        IncomingCall last = caller.slots.get(envelope.slot());
        if (last != null && header.messageId() - last.header.messageId() < 0) {
            answerWithoutRecord(header, envelope, CANCELED);
        } else if (header.has(Wire.RETRY) && caller.mayHaveRefused(header.messageId()) || last == null && !memory.hasRoom(caller)) {
            caller.recordRefusal(header.messageId(), forgetAt);
            answerWithoutRecord(header, envelope, FULL);
        } else {
            call = new IncomingCall(header, envelope, caller, now);
            addCopy(call, header, forgetAt);
            if (last != null) {
                cancel(last, CANCELED, now);
            }
            admit(call, now);
        }
    }

    /** Takes a CANCEL. */
    public void onCancel(Header header, Envelope envelope, long now) {
        RemoteCaller caller = memory.find(envelope.caller());
        IncomingCall call = caller == null ? null : caller.find(envelope.slot(), header.messageId());
        if (call != null) {
            cancel(call, CANCELED, now);
            startReady(now);
        }
    }

    /** Answers a PROBE with those of its calls that this provider holds. */
    public void onProbe(int messageId, ByteBuffer entries, long now) throws ProtocolException {
        if (entries.remaining() % PROBE_ENTRY_SIZE != 0) {
            throw new ProtocolException("a PROBE has " + entries.remaining() + " bytes");
        }
        ByteBuffer held = ByteBuffer.allocate(entries.remaining());
        while (entries.hasRemaining()) {
            long callerId = entries.getLong();
            char slot = entries.getChar();
            int id = entries.getInt();
            RemoteCaller caller = memory.find(callerId);
            boolean recorded = caller != null && caller.find(slot, id) != null;
            boolean refused = caller != null && !recorded && caller.mayHaveRefused(id);
            if (refused) {
                caller.recordRefusal(id, now + PROBED_REFUSAL_RETENTION);
            }
            if (recorded || refused) {
                held.putLong(callerId).putChar(slot).putInt(id);
            }
        }
        out.control(Wire.PROBE - 1, Wire.RESPONSE, messageId, Arrays.copyOf(held.array(), held.position()));
    }

    /** Takes the result of a handler: its answer, or else null and a failure. */
    public void finish(IncomingCall call, byte[] answer, Failure failure, long now) {
        if (failure == null && call.isDelivery()) {
            complete(call, Wire.EMPTY, null, now);
        } else if (failure == null && login != null && answer.length > login.maxPayload()) {
            complete(call, null, new Failure(SoeException.TOO_LARGE,
                    "the answer has " + answer.length + " bytes, and the cluster allows " + login.maxPayload(), true), now);
        } else {
            complete(call, answer, failure, now);
        }
        startReady(now);
    }

    /** Cancels the calls whose time is up, and forgets old ones. */
    public void tick(long now) {
        deadlines.scan(unfinished, call -> call.deadline, now, call -> cancel(call, EXPIRED, now));
        startReady(now);
        memory.sweep(now);
    }

    private void addCopy(IncomingCall call, Header header, long forgetAt) {
        call.copies = call.connection == connection ? call.copies + 1 : 1;
        call.connection = connection;
        call.retried |= header.has(Wire.RETRY);
        call.forgetAt = Math.max(call.forgetAt, forgetAt);
    }

    private void admit(IncomingCall call, long now) {
        memory.add(call);
        unfinished.add(call);
        Failure refusal = login.services().containsKey(call.header.serviceId()) ? call.readHeaders()
                : Failure.notRun(SoeException.NO_SERVICE, "the instance does not provide the service");
        if (refusal != null) {
            complete(call, null, refusal, now);
        } else {
            if (!call.isDelivery()) {
                if (call.caller.app == null) {
                    call.caller.app = names.lookUp(call.header.fromId(), now);
                }
                call.app = call.caller.app;
            }
            deadlines.add(call.deadline);
            queue.add(call);
        }
        startReady(now);
    }

    private void onName(int appId, String name, Failure failure, long now) {
        for (IncomingCall call : unfinished.select(c -> c.app == null && c.header.fromId() == appId)) {
            if (failure != null) {
                complete(call, null, Failure.notRun(SoeException.UNAVAILABLE, "the provider could not look the caller up: "
                        + failure.message()), now);
            } else if (name == null) {
                complete(call, null, Failure.notRun(SoeException.NOT_AUTHORIZED, "the router does not name the calling app"), now);
            } else {
                call.caller.app = name;
                call.app = name;
                queue.offer(call);
            }
        }
        startReady(now);
    }

    private void startReady(long now) {
        for (IncomingCall call = queue.startNext(); call != null; call = queue.startNext()) {
            if (now >= call.deadline) {
                complete(call, null, EXPIRED, now);
            } else {
                call.canceller = runner.start(call, call.details(login.services().get(call.header.serviceId())));
            }
        }
    }

    /** Ends a call that has not started. One that runs is only told, and is answered when its handler returns. */
    private void cancel(IncomingCall call, Failure reason, long now) {
        if (call.state == IncomingCall.State.WAITING || call.state == IncomingCall.State.READY) {
            complete(call, null, reason, now);
        } else if (call.canceller != null) {
            call.canceller.accept(reason);
            call.canceller = null;
        }
    }

    private void complete(IncomingCall call, byte[] answer, Failure failure, long now) {
        queue.remove(call);
        unfinished.remove(call);
        call.state = IncomingCall.State.DONE;
        call.answer = answer;
        call.failure = failure;
        call.envelope = null;
        call.headers = null;
        call.canceller = null;
        if (!call.caller.forgotten) {
            lastResultAt = now;
            boolean asked = call.connection == connection;
            if (asked) {
                answerCopies(call);
            }
            memory.keep(call, asked, now);
        }
    }

    private void answerCopies(IncomingCall call) {
        Header header = call.header.answer(call.failure == null ? Wire.RESPONSE : Wire.ERROR);
        byte[] payload = call.failure == null ? call.answer
                : call.failure.withMaybeRan(call.failure.maybeRan() || call.retried).encode(login.maxPayload());
        for (; call.copies > 0; call.copies--) {
            out.call(header, Envelope.answer(call.caller.id, call.slot, payload));
        }
    }

    /** Answers a request of which no record is kept. */
    private void answerWithoutRecord(Header header, Envelope envelope, Failure failure) {
        byte[] payload = failure.withMaybeRan(header.has(Wire.RETRY)).encode(login.maxPayload());
        out.call(header.answer(Wire.ERROR), Envelope.answer(envelope.caller(), envelope.slot(), payload));
    }
}
