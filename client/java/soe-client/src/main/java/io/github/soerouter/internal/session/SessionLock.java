package io.github.soerouter.internal.session;

import io.github.soerouter.internal.net.MonotonicClock;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** The lock that guards all of a client's state. Releasing it starts the tasks that were deferred meanwhile, as one batch. */
public final class SessionLock {
    private final ReentrantLock lock = new ReentrantLock();
    private final WorkerPool workers = new WorkerPool();

    /** Returns where a user's code runs. */
    public WorkerPool workers() {
        return workers;
    }

    /** Takes the lock, and returns the time. */
    public long lock() {
        lock.lock();
        return MonotonicClock.now();
    }

    /** Releases the lock. */
    public void unlock() {
        lock.unlock();
        workers.wake();
    }

    /** Runs an action under the lock, and gives it the time. */
    public void run(LongConsumer action) {
        long now = lock();
        try {
            action.accept(now);
        } finally {
            unlock();
        }
    }

    /** Computes a value under the lock, and gives the function the time. */
    public <T> T get(LongFunction<T> function) {
        long now = lock();
        try {
            return function.apply(now);
        } finally {
            unlock();
        }
    }

    /** Returns a new condition of this lock. */
    public Condition newCondition() {
        return lock.newCondition();
    }
}
