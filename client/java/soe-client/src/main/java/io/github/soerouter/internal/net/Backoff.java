package io.github.soerouter.internal.net;

import java.util.concurrent.ThreadLocalRandom;

/** Pauses between attempts, which are random so that clients do not come back together. */
public final class Backoff {
    private Backoff() {}

    /** Returns a pause of half to all of {@code first}, doubled for each earlier failure up to {@code max}. */
    public static long pause(long first, long max, int failures) {
        long ceiling = Math.min(max, first << Math.min(failures, 20));
        return between(ceiling / 2, ceiling);
    }

    /** Returns a random time in a range, both ends included. */
    public static long between(long min, long max) {
        return ThreadLocalRandom.current().nextLong(min, max + 1);
    }
}
