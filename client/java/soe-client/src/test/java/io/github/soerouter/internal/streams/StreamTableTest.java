package io.github.soerouter.internal.streams;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.github.soerouter.Call;
import io.github.soerouter.CallOptions;
import io.github.soerouter.SoeException;
import io.github.soerouter.internal.calls.OutgoingCall;
import io.github.soerouter.internal.wire.Envelope;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Frame;
import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Frames;
import io.github.soerouter.internal.wire.Header;
import io.github.soerouter.internal.wire.OpenPayload;
import io.github.soerouter.internal.wire.Segment;
import io.github.soerouter.internal.wire.Wire;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;

/** Two tables, joined by a simulated link with a delay. */
class StreamTableTest {
    private final Side caller = new Side(1);
    private final Side provider = new Side(2);
    private long now = 1000;
    private long delay;

    private record InFlight(long arrivesAt, Frame frame) {}

    private final class Side {
        final StreamTable table = new StreamTable(time -> {}, 100);
        final FrameWriter out = new FrameWriter(() -> {});
        final Deque<InFlight> sent = new ArrayDeque<>();
        final long session;
        StreamEnd end;

        Side(long session) {
            this.session = session;
            reconnect();
        }

        void reconnect() {
            table.attach(out, Frames.login(session, Wire.STREAMS));
        }

        void deliverTo(Side other) throws IOException {
            Frames.drain(out).forEach(frame -> sent.add(new InFlight(now + delay, frame)));
            while (!sent.isEmpty() && sent.peek().arrivesAt <= now) {
                Frame frame = sent.poll().frame;
                other.table.onSegment(frame.header(), Segment.parse(frame.body()), now);
            }
            other.table.tick(now);
        }
    }

    private void open() {
        long number = caller.table.nextNumber();
        byte[] payload = new OpenPayload(number, false, Wire.EMPTY).encode();
        Call call = new Call(Call.Kind.STREAM, "app", "pipe", Wire.EMPTY, CallOptions.DEFAULT);
        caller.end = caller.table.open(number, new OutgoingCall(call, payload, 1, now, null), now);
        provider.end = provider.table.accept(new Header(3, 0, 0, 0, 0, Wire.OPEN, 1), Envelope.answer(1, 0, payload), now);
        assertNull(caller.table.onAccepted(number, provider.table.acceptance()));
    }

    private void step() throws IOException {
        now++;
        caller.deliverTo(provider);
        provider.deliverTo(caller);
    }

    /** Sends as fast as the stream allows for so many milliseconds, and returns how many bytes arrived. */
    private long pump(int millis) throws IOException {
        byte[] buffer = new byte[ReceiveWindow.MAX];
        long arrived = 0;
        for (int i = 0; i < millis; i++) {
            caller.end.write(buffer, 0, buffer.length);
            step();
            arrived += provider.end.read(buffer, 0, buffer.length, now);
        }
        return arrived;
    }

    @Test
    void everyByteArrivesOnceAndInOrderWhateverIsLost() throws IOException {
        for (int seed = 0; seed < 30; seed++) {
            Random random = new Random(seed * 7919L);
            byte[] data = new byte[random.nextInt(400_000)];
            random.nextBytes(data);
            delay = random.nextInt(5);
            open();
            assertArrayEquals(data, transferWithLosses(data, random), "seed " + seed);
        }
    }

    private byte[] transferWithLosses(byte[] data, Random random) throws IOException {
        ByteArrayOutputStream arrived = new ByteArrayOutputStream();
        byte[] buffer = new byte[50_000];
        int written = 0;
        for (int count = 0; count >= 0; count = provider.end.read(buffer, 0, 1 + random.nextInt(buffer.length), now)) {
            arrived.write(buffer, 0, count);
            if (written < data.length) {
                written += caller.end.write(data, written, Math.min(data.length - written, random.nextInt(70_000)));
            } else {
                caller.end.close(null);
            }
            step();
            Side unlucky = random.nextBoolean() ? caller : provider;
            if (random.nextInt(10) == 0) {
                unlucky.sent.removeIf(frame -> random.nextBoolean());
                unlucky.reconnect();
            }
        }
        return arrived.toByteArray();
    }

    @Test
    void theWindowGrowsToItsLimitOnALongLink() throws IOException {
        delay = 30;
        open();
        pump(1000);
        assertTrue(pump(125) >= ReceiveWindow.MAX);
    }

    @Test
    void aReaderThatDoesNotReadGetsOnlyItsFirstWindow() throws IOException {
        open();
        byte[] buffer = new byte[1 << 20];
        int written = 0;
        for (int i = 0; i < 200; i++) {
            written += caller.end.write(buffer, 0, buffer.length);
            step();
        }
        assertEquals(ReceiveWindow.INITIAL, written);
    }

    @Test
    void aSenderWithoutBudgetAsksAndGoesOn() throws IOException {
        caller.table.sendBudget.take(Integer.MAX_VALUE);
        delay = 2;
        open();
        pump(100);
        // Waiting for the receiver's delayed report would allow only two windows in this time.
        assertTrue(pump(80) > 8 * ReceiveWindow.INITIAL);
    }

    @Test
    void streamsThatHaveEndedLeaveNothingBehind() throws IOException {
        delay = 1;
        for (int i = 0; i < 300; i++) {
            open();
            pump(i % 100 == 0 ? 15 : 0);
            (i % 2 == 0 ? caller : provider).end.close(i % 3 == 0 ? null : Failure.notRun("code", ""));
            for (int round = 0; round < 4; round++) {
                step();
            }
            provider.end.close(null);
        }
        for (Side side : List.of(caller, provider)) {
            assertTrue(side.table.isIdle());
            assertEquals(64 << 20, side.table.sendBudget.take(Integer.MAX_VALUE));
            assertEquals(64 << 20, side.table.receiveBudget.take(Integer.MAX_VALUE));
        }
    }

    @Test
    void aLeaderWithoutStreamsEndsThem() {
        open();
        caller.table.attach(caller.out, Frames.login(1));
        assertEquals(SoeException.UNSUPPORTED, assertThrows(SoeException.class, () -> caller.end.read(new byte[1], 0, 1, now)).code());
    }

    @Test
    void theUnreadBytesOfAnEndedStreamCountUntilTheyAreRead() throws IOException {
        delay = 1;
        open();
        pump(15);
        byte[] buffer = new byte[ReceiveWindow.MAX];
        for (int i = 0; i < 5; i++) {
            caller.end.write(buffer, 0, buffer.length);
            step();
        }
        provider.table.endAll(Failure.notRun("code", ""));
        assertTrue(provider.table.receiveBudget.free() < 64 << 20);
        provider.end.read(buffer, 0, buffer.length, now);
        assertEquals(64 << 20, provider.table.receiveBudget.free());
    }
}
