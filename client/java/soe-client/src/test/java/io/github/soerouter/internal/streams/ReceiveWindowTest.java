package io.github.soerouter.internal.streams;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import org.junit.jupiter.api.Test;

class ReceiveWindowTest {
    private static final int BUDGET = 64 << 20;

    private final Budget budget = new Budget(BUDGET);
    private long now = 1000;
    private long consumed;

    /** Lets all that the window allows arrive and be read, so many times, with this pause before each. */
    private void read(ReceiveWindow window, int rounds, long pause) {
        for (int i = 0; i < rounds; i++) {
            now += pause;
            consumed = window.limit();
            window.onReceived(consumed, now);
            window.onConsumed(consumed, now);
        }
    }

    private ReceiveWindow fastStream() {
        ReceiveWindow window = new ReceiveWindow(budget, now);
        read(window, 20, 60);
        return window;
    }

    @Test
    void idleStreamsThatOnceWereFastLeaveRoomForAnother() {
        for (int i = 0; i < 12; i++) {
            fastStream();
        }
        assertTrue(fastStream().limit() - consumed >= 8 * ReceiveWindow.INITIAL);
    }

    @Test
    void aStreamThatHasSlowedDownGivesItsShareBack() {
        ReceiveWindow window = fastStream();
        assertEquals(ReceiveWindow.MAX, window.limit() - consumed);
        read(window, 10, 5000);
        assertEquals(BUDGET, budget.free());
    }
}
