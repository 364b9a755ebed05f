package io.github.soerouter.internal.session;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Frames;
import java.io.IOException;
import java.util.List;
import org.junit.jupiter.api.Test;

class LivenessTest {
    private final FrameWriter out = new FrameWriter(() -> {});
    private final Liveness liveness = new Liveness(time -> {});

    private int heartbeatsAt(long now, boolean active) throws IOException {
        liveness.tick(active, now);
        return Frames.drain(out).size();
    }

    @Test
    void silenceBringsAHeartbeatThenASearchThenTheEnd() throws IOException {
        liveness.attach(out, 1000, Frames.json("{}"), 1000);
        liveness.expectReply(1100);
        assertEquals(0, heartbeatsAt(1349, true));
        assertEquals(1, heartbeatsAt(1350, true));
        assertFalse(liveness.isSuspect(1599));
        assertTrue(liveness.isSuspect(1600));
        assertFalse(liveness.isDead(true, 3999));
        assertTrue(liveness.isDead(true, 4000));
        liveness.onBytes(4000);
        assertFalse(liveness.isSuspect(4000));
    }

    @Test
    void anIdleClientKeepsTheLeadersPaceUntilItIsActiveOrThePaceIsLifted() throws IOException {
        liveness.attach(out, 1000, Frames.json("{'idle_heartbeat_ms':30000,'spread_ms':900,'active_spread_ms':90}"), 1000);
        assertEquals(List.of(900L, 90L), List.of(liveness.spread(false), liveness.spread(true)));
        assertEquals(0, heartbeatsAt(20_000, false));
        assertEquals(1, heartbeatsAt(20_000, true));
        assertFalse(liveness.isDead(true, 20_001));
        liveness.onBytes(20_001);
        liveness.onHeartbeatAnswer(1, Frames.json("{}"), 20_001);
        assertEquals(1, heartbeatsAt(21_000, false));
        assertEquals(0, liveness.spread(false));
    }
}
