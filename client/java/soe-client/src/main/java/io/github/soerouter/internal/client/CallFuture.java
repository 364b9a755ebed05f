package io.github.soerouter.internal.client;

import io.github.soerouter.Call;
import io.github.soerouter.CallOptions;
import io.github.soerouter.SoeException;
import io.github.soerouter.internal.calls.OutgoingCall;
import io.github.soerouter.internal.session.Session;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Wire;
import java.time.Duration;

/** The result of one call in the session. */
class CallFuture extends CancellableFuture<byte[]> implements OutgoingCall.Listener {
    private static final Duration MAX_TIMEOUT = Duration.ofMillis(Wire.MAX_TIMEOUT_MILLIS);

    final Session session;

    /** Whether only a blocked thread waits for it. Then no user's code depends on it, and it completes without a hand-off. */
    private final boolean direct;
    private OutgoingCall call;

    CallFuture(Session session, boolean direct) {
        this.session = session;
        this.direct = direct;
    }

    /** Returns the timeout that options give, in milliseconds and rounded up. */
    static long timeoutOf(CallOptions options, long standard) {
        Duration timeout = options.timeout().orElse(null);
        if (timeout == null) {
            return standard;
        }
        if (timeout.isNegative() || timeout.isZero()) {
            throw Failure.notRun(SoeException.DEADLINE, "the deadline had passed before the call was made").toException();
        }
        return timeout.compareTo(MAX_TIMEOUT) >= 0 ? Wire.MAX_TIMEOUT_MILLIS : timeout.plusNanos(999_999).toMillis();
    }

    /** Submits the call, or throws {@link SoeException} if it is invalid or the client takes none. */
    final CallFuture start(Call request, long standardTimeout) {
        // The payload is kept for a resend, so the user's array is copied and is free again at once.
        byte[] body = request.body().clone();
        long now = session.lock.lock();
        try {
            session.checkOpen();
            call = prepareOrReport(request, body, standardTimeout, now);
            session.submit(call, now);
        } finally {
            session.lock.unlock();
        }
        return this;
    }

    private OutgoingCall prepareOrReport(Call request, byte[] body, long standardTimeout, long now) {
        SoeException refusal;
        try {
            return prepare(request, body, timeoutOf(request.options(), standardTimeout), now);
        } catch (IllegalArgumentException e) {
            refusal = Errors.badRequest(e);
        } catch (SoeException e) {
            refusal = e;
        }
        String id = session.caller.reportUnsent(request, body.length, 0, Failure.notRun(refusal.code(), refusal.reason()));
        throw new SoeException(refusal.code(), refusal.reason(), false, id, refusal.getCause());
    }

    /** Makes the call, with the lock held. */
    OutgoingCall prepare(Call request, byte[] body, long timeout, long now) {
        return new OutgoingCall(request, body, timeout, now, this);
    }

    @Override
    public void onAnswer(byte[] payload, long now) {
        if (direct) {
            settle(payload, null);
        } else {
            session.lock.workers().defer(() -> settle(payload, null));
        }
    }

    @Override
    public void onFailure(Failure failure, String callId, long now) {
        if (direct) {
            settle(null, failure.toException(callId));
        } else {
            session.lock.workers().defer(() -> settle(null, failure.toException(callId)));
        }
    }

    @Override
    final void giveUp() {
        session.lock.run(now -> session.cancel(call, now));
    }
}
