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
        assertEquals(0, heartbeatsAt(1299, true));
        assertEquals(1, heartbeatsAt(1300, true));
        assertFalse(liveness.isSuspect(1499));
        assertTrue(liveness.isSuspect(1500));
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

    /** Attaches at this time, and lets a call and the heartbeat after it go unanswered. */
    private void goSilent(String pacing, int answerId, long now) throws IOException {
        liveness.attach(out, 1000, Frames.json(pacing), now);
        liveness.onHeartbeatAnswer(answerId, Frames.json(pacing), now);
        liveness.expectReply(now);
        liveness.tick(true, now + 200);
    }

    @Test
    void aSilentConnectionIsReplaceableAfterBothWaitsAndThenNotForThreeIntervals() throws IOException {
        goSilent("{}", 99, 10_000);
        assertFalse(liveness.isReplaceable(true, 10_400, 11_249));
        assertTrue(liveness.isReplaceable(true, 10_400, 11_250));
        assertFalse(liveness.isReplaceable(true, 11_000, 11_799));
        assertTrue(liveness.isReplaceable(true, 11_000, 11_800));
        liveness.onReplaced(12_000);
        goSilent("{}", 99, 12_000);
        assertFalse(liveness.isReplaceable(true, 12_400, 14_999));
        assertTrue(liveness.isReplaceable(true, 12_400, 15_000));
    }

    @Test
    void aConnectionIsNotReplaceableInACrowdOrAnUploadOrWhileNoHeartbeatIsOverdue() throws IOException {
        goSilent("{'active_spread_ms':1}", 99, 10_000);
        assertFalse(liveness.isReplaceable(true, 10_400, 12_000));
        goSilent("{}", 0, 20_000);
        assertFalse(liveness.isReplaceable(true, 20_400, 22_000));
        liveness.attach(out, 1000, Frames.json("{}"), 30_000);
        assertFalse(liveness.isReplaceable(true, 30_000, 32_000));
    }
}
