package io.github.soerouter.internal.calls;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.Envelope;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Frame;
import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Frames;
import io.github.soerouter.internal.wire.Header;
import io.github.soerouter.internal.wire.Headers;
import io.github.soerouter.internal.wire.Wire;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** The limits of a provider's memory, which are too large to reach through a real router. */
class ProviderTest {
    private static final int APP = 3;

    private final FrameWriter out = new FrameWriter(() -> {});
    private final ControlRequests control = new ControlRequests(time -> {});
    private final Deque<IncomingCall> running = new ArrayDeque<>();
    private final Provider provider = new Provider(control, time -> {}, (call, details) -> {
        running.add(call);
        return reason -> {};
    }, 10, new Provider.Limits(4, 10));
    private final List<String> answers = new ArrayList<>();
    private long now = 10_000;
    private int lookups;

    @BeforeEach
    void attach() {
        provider.attach(out, Frames.login(77), now);
        control.attach(out, Frames.login(77), now);
    }

    /** Sends a request whose slot is its MessageId, and plays the router's part. */
    private void request(long caller, String endpoint, int id, int flags, byte[] headers) throws IOException {
        provider.onRequest(new Header(APP, 0, 2, 1, 1, flags, id), new Envelope(caller, id, 0, 1000, Wire.EMPTY, headers, endpoint,
                Wire.EMPTY), now);
        readOutput();
    }

    private void request(int id, int flags) throws IOException {
        request(9, null, id, Wire.REQUEST | flags, Wire.EMPTY);
    }

    private void run(int id, String answer) throws IOException {
        request(id, 0);
        provider.finish(running.remove(), answer.getBytes(UTF_8), null, now);
        readOutput();
    }

    private void readOutput() throws IOException {
        for (Frame frame : Frames.drain(out)) {
            if (frame.header().serviceId() == Wire.RELOAD) {
                lookups++;
                control.onAnswer(frame.header().answer(Wire.RESPONSE), Frames.json("{'callers':[{'id':3,'name':'shop'}]}"), now);
            } else {
                byte[] payload = Envelope.parse(frame).payload();
                answers.add(frame.header().kind() == Wire.ERROR ? Failure.parse(ByteBuffer.wrap(payload)).code()
                        : new String(payload, UTF_8));
            }
        }
    }

    private List<String> retry(int... ids) throws IOException {
        answers.clear();
        for (int id : ids) {
            request(id, Wire.RETRY);
        }
        return answers;
    }

    private boolean holds(int id) throws IOException {
        provider.onProbe(1, ByteBuffer.allocate(14).putLong(9).putShort((short) id).putInt(id).flip(), now);
        return Frames.drain(out).get(0).body().hasRemaining();
    }

    @Test
    void overItsCapItDropsTheOldestAnswerButNeverAnEmptyOne() throws IOException {
        run(1, "");
        run(2, "oldest");
        run(3, "newest");
        assertEquals(List.of("", "reply_lost", "newest"), retry(1, 2, 3));
    }

    @Test
    void afterAResumeItDropsTheNewestAnswer() throws IOException {
        run(1, "oldest");
        provider.detach();
        attach();
        run(2, "newest");
        assertEquals(List.of("oldest", "newest"), answers);
        assertEquals(List.of("oldest", "reply_lost"), retry(1, 2));
    }

    @Test
    void aCallIsHeldForAMinuteAfterItsDeadline() throws IOException {
        run(1, "answer");
        provider.tick(now + 60_999);
        assertTrue(holds(1));
        provider.tick(now + 62_000);
        assertFalse(holds(1));
    }

    @Test
    void aRefusedCallStaysRefusedWhenThereIsRoomAgain() throws IOException {
        for (int id = 1; id <= 4; id++) {
            run(id, "");
        }
        request(5, 0);
        assertEquals("overloaded", answers.get(4));
        assertTrue(holds(5));
        now += 3_000_000;
        provider.tick(now);
        assertEquals(List.of("overloaded"), retry(5));
        assertEquals(List.of(), retry(6));
        assertEquals(1, running.size());
    }

    @Test
    void oneEndpointCannotUseUpTheCapOfTheOthersOrOfItsApp() throws IOException {
        for (int id = 1; id <= 3; id++) {
            request(20, "greedy", id, Wire.REQUEST, Wire.EMPTY);
        }
        request(21, "modest", 1, Wire.REQUEST, Wire.EMPTY);
        request(1, 0);
        request(2, 0);
        assertEquals(List.of("overloaded"), answers);
        assertEquals(5, running.size());
    }

    @Test
    void aNameIsAskedForAgainOnlyForANewSessionAfterASecond() throws IOException {
        request(1, 0);
        request(10, null, 1, Wire.REQUEST, Wire.EMPTY);
        now += 1000;
        request(2, 0);
        assertEquals(1, lookups);
        request(11, null, 1, Wire.REQUEST, Wire.EMPTY);
        assertEquals(2, lookups);
    }

    @Test
    void theMarksOfLargeCallsNeverReachAHandler() throws IOException {
        request(9, null, 1, Wire.REQUEST, Headers.encode(List.of(Map.entry("soe-stream", "9 1"), Map.entry("soe-stream", "mine"))));
        assertEquals(List.of(Map.entry("soe-stream", "mine")), running.remove().headers);
        request(9, null, 2, Wire.OPEN, Headers.encode(List.of(Map.entry("soe-stream", "call"))));
        assertEquals(List.of("unsupported"), answers);
    }

    @Test
    void aFailedLookUpOfTheCallerIsNotBlamedOnItsRights() throws IOException {
        FrameWriter writer = new FrameWriter(() -> {});
        ControlRequests requests = new ControlRequests(time -> {});
        Provider closing = new Provider(requests, time -> {}, (call, details) -> null, 1, Provider.Limits.DEFAULT);
        closing.attach(writer, Frames.login(1), 1000);
        closing.onRequest(new Header(3, 0, 0, 0, 1, Wire.REQUEST, 1), Envelope.answer(9, 0, Wire.EMPTY), 1000);
        requests.failAll(Failure.notRun(SoeException.CLOSED, "the client is closed"), 1000);
        byte[] error = Envelope.parse(Frames.drain(writer).get(0)).payload();
        assertEquals(SoeException.UNAVAILABLE, Failure.parse(ByteBuffer.wrap(error)).code());
    }
}
