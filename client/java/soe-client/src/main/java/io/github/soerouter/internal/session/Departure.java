package io.github.soerouter.internal.session;

import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Json;
import io.github.soerouter.internal.wire.Wire;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.function.LongConsumer;

/** Ends a client, either at once or by the steps that fail no call. */
public final class Departure {
    static final Failure CLOSED = Failure.notRun(SoeException.CLOSED, "the client is closed");

    private static final long POLL_INTERVAL = 5;
    /** How long a provider stays after a resume, for callers to ask again for its answers. */
    private static final long LINGER = 1000;
    /** How long the router waits for the callers to confirm those answers. */
    private static final long CONFIRM_WAIT = 3000;
    /** How long a client with nothing left to do tries to log out. That starts over at each resume. */
    private static final long LOGOUT_WAIT = 5000;
    private static final long ABORT_WAIT = 1000;
    private static final long RETRY_PAUSE = 100;

    private final Supervisor supervisor;
    private final Session session;
    private final boolean provides;
    private final LongConsumer alarm;
    private final CountDownLatch terminated = new CountDownLatch(1);
    private Stage stage = Stage.STAYING;
    /** Whether the router may still send new calls. */
    private boolean windowOpen;
    private boolean logoutSent;
    private long logoutAfter;
    /** When the client ends without an answer to its LOGOUT, or 0. */
    private long giveUpAt;

    /** While DRAINING the client finishes its incoming calls, and while FINISHING its outgoing ones. */
    private enum Stage { STAYING, DRAINING, FINISHING, ABORTING }

    Departure(Supervisor supervisor, Session session, boolean provides, LongConsumer alarm) {
        this.supervisor = supervisor;
        this.session = session;
        this.provides = provides;
        this.alarm = alarm;
    }

    /** Starts to leave without failing a call. The lock must be held. */
    public void begin(long now) {
        if (stage != Stage.STAYING || terminated.getCount() == 0) {
            return;
        }
        stage = Stage.DRAINING;
        if (provides) {
            windowOpen = true;
            session.control.request(Wire.WINDOW, session.setWindow(0, now), Long.MAX_VALUE, now,
                    (answer, failure, at) -> windowOpen = false);
        }
        tick(now);
    }

    /** Ends the client at once. It still tells the router, so that nobody waits out the session's grace. The lock must be held. */
    public void abort(long now) {
        if (stage == Stage.ABORTING) {
            return;
        }
        stage = Stage.ABORTING;
        supervisor.stop(null, now);
        if (supervisor.output() == null || logoutSent) {
            supervisor.terminate();
        } else {
            sendLogout(1);
            giveUpAt = now + ABORT_WAIT;
            alarm.accept(giveUpAt);
        }
    }

    /** Tells whether the client has begun to leave. The lock must be held. */
    public boolean hasBegun() {
        return stage != Stage.STAYING;
    }

    /** Waits until the client has ended, without the lock, and tells whether it has. */
    public boolean await(long nanos) throws InterruptedException {
        return terminated.await(nanos, TimeUnit.NANOSECONDS);
    }

    /** Returns why new calls fail, or null while they may still be made. */
    Failure refusal() {
        return stage == Stage.FINISHING ? CLOSED : null;
    }

    void onResume(long now) {
        if (provides) {
            logoutAfter = now + LINGER;
        }
        giveUpAt = 0;
    }

    void onDisconnect() {
        logoutSent = false;
    }

    void onLogoutAnswer(boolean ended, long now) {
        if (ended || stage == Stage.ABORTING) {
            supervisor.close(null, now);
        } else {
            logoutSent = false;
            logoutAfter = Math.max(logoutAfter, now + RETRY_PAUSE);
        }
    }

    void onTerminated() {
        terminated.countDown();
    }

    void tick(long now) {
        if (stage == Stage.STAYING) {
            return;
        }
        alarm.accept(now + POLL_INTERVAL);
        if (stage == Stage.ABORTING) {
            if (now >= giveUpAt) {
                supervisor.terminate();
            }
            return;
        }
        boolean served = session.provider.isIdle() && session.streams.isIdle();
        if (stage == Stage.DRAINING && served && !windowOpen) {
            stage = Stage.FINISHING;
            session.refusal = CLOSED;
        }
        if (served && session.caller.isIdle()) {
            logOut(now);
        } else {
            giveUpAt = 0;
        }
    }

    private void logOut(long now) {
        if (giveUpAt == 0) {
            giveUpAt = now + LOGOUT_WAIT;
        }
        // An answer from after the router was last heard may not have left, so only the user's timeout ends the wait for a resume.
        boolean owesAnswers = session.provider.lastResultAt() > session.liveness.heardAt();
        if (!supervisor.hasSession() || now >= giveUpAt && !owesAnswers) {
            supervisor.close(null, now);
        } else if (stage == Stage.FINISHING && supervisor.output() != null && !logoutSent && now >= logoutAfter) {
            sendLogout(CONFIRM_WAIT);
        }
    }

    private void sendLogout(long waitMillis) {
        logoutSent = true;
        supervisor.output().control(Wire.LOGOUT, Wire.REQUEST, 0, Json.encode(Json.object().put("wait_ms", waitMillis)));
    }
}
