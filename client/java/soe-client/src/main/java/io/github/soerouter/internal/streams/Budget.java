package io.github.soerouter.internal.streams;

/** The bytes that all of a client's streams may hold in one direction, beyond the first window of each. */
final class Budget {
    private long free;

    Budget(long bytes) {
        free = bytes;
    }

    long free() {
        return free;
    }

    /** Takes up to so many bytes, and returns how many it got. */
    int take(int wanted) {
        int taken = (int) Math.min(wanted, free);
        free -= taken;
        return taken;
    }

    void giveBack(int bytes) {
        free += bytes;
    }
}
