package io.github.soerouter.internal.net;

import java.util.concurrent.TimeUnit;

/** The time that the client's state machines are given. */
public final class MonotonicClock {
    /** An hour before this class was loaded, so that 0 can stand for "never" or "long ago". */
    private static final long ORIGIN = System.nanoTime() - TimeUnit.HOURS.toNanos(1);

    private MonotonicClock() {}

    /** Returns the time in milliseconds. */
    public static long now() {
        return (System.nanoTime() - ORIGIN) / 1_000_000;
    }
}
