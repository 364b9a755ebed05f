package io.github.soerouter.internal.streams;

/**
 * How many bytes one end takes (stream rule 4). The window doubles while it limits the stream more than the link does, and
 * halves while the stream is far slower than it allows.
 */
final class ReceiveWindow {
    static final int INITIAL = 64 * 1024;
    static final int MAX = 8 << 20;
    /** Round trips are measured in whole milliseconds, and scheduling alone can take this long. */
    private static final long MIN_ROUND_TRIP = 2;
    /** A window halves if reading it took this long, and this many round trips. */
    private static final long SLOW_TIME = 1000;
    private static final long SLOW_ROUND_TRIPS = 12;
    /** Room that was granted cannot be taken back from an idle stream, so a window grows only while this many like it would fit. */
    private static final int RESERVED_WINDOWS = 3;

    private final Budget budget;
    private int size = INITIAL;
    /** What the size falls to, as the program reads the bytes for which room was granted. */
    private int targetSize = INITIAL;
    private long limit = INITIAL;
    /**
     * The shortest time from raising the limit until a byte came that needed it. That is at least a round trip, and taking
     * the shortest keeps a queue on a full link from being mistaken for distance. It is 0 until measured.
     */
    private long roundTrip;
    /** The limit whose raising is being timed, or 0. */
    private long timedLimit;
    private long timedSince;
    // Where and when the program began to read the present window's worth of bytes.
    private long readStart;
    private long readSince;

    ReceiveWindow(Budget budget, long now) {
        this.budget = budget;
        this.readSince = now;
    }

    long limit() {
        return limit;
    }

    void onReceived(long received, long now) {
        if (timedLimit != 0 && received > timedLimit) {
            long sample = Math.max(MIN_ROUND_TRIP, now - timedSince);
            roundTrip = roundTrip == 0 ? sample : Math.min(roundTrip, sample);
            timedLimit = 0;
        }
    }

    /** Notes how many bytes the program has read in all, and raises the limit if that is worth a segment. */
    void onConsumed(long consumed, long now) {
        if (consumed - readStart >= size) {
            long took = now - readSince;
            if (roundTrip != 0 && took <= 3 * roundTrip) {
                long share = (budget.free() + size) / (RESERVED_WINDOWS + 1);
                size += budget.take((int) Math.max(0, Math.min(Math.min(2L * size, MAX), share) - size));
                targetSize = size;
            } else if (took >= Math.max(SLOW_TIME, SLOW_ROUND_TRIPS * roundTrip)) {
                targetSize = Math.max(INITIAL, size / 2);
            }
            readStart = consumed;
            readSince = now;
        }
        shrinkTo((int) Math.max(targetSize, limit - consumed));
        if (consumed + size - limit >= size / 4) {
            if (timedLimit == 0) {
                timedLimit = limit;
                timedSince = now;
            }
            limit = consumed + size;
        }
    }

    /** Gives back what the window has grown by, but for the bytes that are still unread. The stream must take no more. */
    void release(int unread) {
        shrinkTo(Math.max(INITIAL, unread));
    }

    private void shrinkTo(int bytes) {
        if (bytes < size) {
            budget.giveBack(size - bytes);
            size = bytes;
        }
    }
}
