package io.github.soerouter.internal.client;

import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.Failure;
import java.util.TreeSet;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;

/** Bounds the one-way messages that are unanswered, and counts those that fail. */
final class Outbox {
    private static final int MAX_MESSAGES = 512;
    private static final long MAX_BYTES = 32L << 20;

    /** Guards all that follows. */
    private final ReentrantLock lock = new ReentrantLock();
    private final Condition changed = lock.newCondition();
    /** The numbers of the unanswered messages. */
    private final TreeSet<Long> unanswered = new TreeSet<>();
    private long lastNumber;
    private long bytes;
    private int failures;
    private Throwable firstFailure;

    /** Waits for room, and then starts a message. What {@code start} throws is not counted, since the sender gets it. */
    void send(int size, Supplier<CompletableFuture<byte[]>> start) {
        long number = reserve(size);
        try {
            start.get().whenComplete((answer, error) -> release(number, size, error));
        } catch (RuntimeException | Error e) {
            release(number, size, null);
            throw e;
        }
    }

    /** Waits for the messages so far, and throws if any has failed since the last time. */
    void flush(long timeoutNanos) {
        lock.lock();
        try {
            long left = timeoutNanos;
            for (long last = lastNumber; !unanswered.isEmpty() && unanswered.first() <= last; left = changed.awaitNanos(left)) {
                if (left <= 0) {
                    throw new SoeException(SoeException.DEADLINE, "the time ran out before every one-way message was answered");
                }
            }
            if (failures > 0) {
                Failure first = Errors.toFailure(firstFailure);
                boolean maybeRan = failures > 1 || !(firstFailure instanceof SoeException e) || e.maybeRan();
                String count = failures == 1 ? "a one-way message failed: " : failures + " one-way messages failed, the first with: ";
                failures = 0;
                throw new SoeException(first.code(), count + first.message(), maybeRan, null, firstFailure);
            }
        } catch (InterruptedException e) {
            throw Errors.interrupted(e, true);
        } finally {
            lock.unlock();
        }
    }

    /** Returns how many messages are unanswered, or have failed since the last flush. */
    int unreported() {
        lock.lock();
        try {
            return unanswered.size() + failures;
        } finally {
            lock.unlock();
        }
    }

    private long reserve(int size) {
        lock.lock();
        try {
            while (unanswered.size() >= MAX_MESSAGES || bytes > 0 && bytes + size > MAX_BYTES) {
                changed.await();
            }
            bytes += size;
            unanswered.add(++lastNumber);
            return lastNumber;
        } catch (InterruptedException e) {
            throw Errors.interrupted(e, false);
        } finally {
            lock.unlock();
        }
    }

    private void release(long number, int size, Throwable error) {
        lock.lock();
        try {
            unanswered.remove(number);
            bytes -= size;
            if (error != null) {
                firstFailure = failures == 0 ? Errors.unwrap(error) : firstFailure;
                failures++;
            }
            changed.signalAll();
        } finally {
            lock.unlock();
        }
    }
}
