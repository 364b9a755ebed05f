package io.github.soerouter.internal.session;

import java.lang.System.Logger.Level;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.function.LongConsumer;

/** The one timer of a client. It ticks when a component has asked for that, and at least once a second. */
final class Ticker {
    private static final long MAX_SLEEP = 1000;

    private final SessionLock lock;
    private final Condition changed;
    /** When the next tick is due. Each tick resets it, so a component asks again for any later time that it needs. */
    private long dueAt;
    private boolean stopped;

    Ticker(SessionLock lock) {
        this.lock = lock;
        this.changed = lock.newCondition();
    }

    /** Asks for a tick at or before a time. The lock must be held. */
    void wakeAt(long time) {
        if (time < dueAt) {
            dueAt = time;
            changed.signal();
        }
    }

    /** Starts the thread, which is the one that keeps the JVM running while the client is open. */
    void start(LongConsumer tick) {
        Thread thread = new Thread(() -> {
            // The lock is released after each step, which starts the tasks that a tick has deferred.
            for (boolean running = true; running;) {
                running = lock.get(now -> awaitOrTick(tick, now));
            }
        }, "soe-ticker");
        thread.setDaemon(false);
        thread.start();
    }

    /** Ends the thread. The lock must be held. */
    void stop() {
        stopped = true;
        changed.signal();
    }

    private boolean awaitOrTick(LongConsumer tick, long now) {
        if (stopped) {
            return false;
        }
        if (now >= dueAt) {
            dueAt = now + MAX_SLEEP;
            try {
                tick.accept(now);
            } catch (RuntimeException | OutOfMemoryError e) {
                // Without this thread no deadline would pass, and no heartbeat would be sent.
                lock.workers().defer(() -> Log.LOGGER.log(Level.ERROR, "The SOE client's timer failed, and goes on", e));
            }
            return true;
        }
        try {
            changed.await(dueAt - now, TimeUnit.MILLISECONDS);
        } catch (InterruptedException e) {
            // Only closing the client ends this thread, since its session depends on it.
            return true;
        }
        return true;
    }
}
