package io.github.soerouter.internal.streams;

/** How many bytes one end takes (stream rule 4). The window doubles while it limits the stream more than the link does. */
final class ReceiveWindow {
    static final int INITIAL = 64 * 1024;
    static final int MAX = 8 << 20;
    /** Round trips are measured in whole milliseconds, and scheduling alone can take this long. */
    private static final long MIN_ROUND_TRIP = 2;

    private final Budget budget;
    private int size = INITIAL;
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
    private long lapStart;
    private long lapSince;

    ReceiveWindow(Budget budget, long now) {
        this.budget = budget;
        this.lapSince = now;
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
        if (consumed - lapStart >= size) {
            if (roundTrip != 0 && now - lapSince <= 3 * roundTrip) {
                size += budget.take(Math.min(size, MAX - size));
            }
            lapStart = consumed;
            lapSince = now;
        }
        if (consumed + size - limit >= size / 4) {
            if (timedLimit == 0) {
                timedLimit = limit;
                timedSince = now;
            }
            limit = consumed + size;
        }
    }

    /** Gives back what the window has grown by. The stream must take no more bytes. */
    void release() {
        budget.giveBack(size - INITIAL);
        size = INITIAL;
    }
}
