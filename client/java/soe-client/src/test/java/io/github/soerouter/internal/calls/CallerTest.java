package io.github.soerouter.internal.calls;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;

import com.fasterxml.jackson.databind.JsonNode;
import io.github.soerouter.Call;
import io.github.soerouter.CallOptions;
import io.github.soerouter.internal.wire.Envelope;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Frame;
import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Frames;
import io.github.soerouter.internal.wire.Header;
import io.github.soerouter.internal.wire.Json;
import io.github.soerouter.internal.wire.Wire;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class CallerTest {
    private final FrameWriter out = new FrameWriter(() -> {});
    private final ControlRequests control = new ControlRequests(time -> {});
    private final AtomicInteger heartbeats = new AtomicInteger();
    private final Caller caller = new Caller(control, time -> {}, heartbeats::incrementAndGet);
    private final List<String> results = new ArrayList<>();
    /** The MessageId of the latest look-up of each service. */
    private final Map<String, Integer> lookups = new HashMap<>();
    private long now = 10_000;

    private void attach(String... features) {
        caller.attach(out, Frames.login(77, features), now);
        control.attach(out, Frames.login(77, features), now);
    }

    private OutgoingCall submit(String service, String payload, CallOptions options) {
        return submit("shop", service, payload, options);
    }

    private OutgoingCall submit(String target, String service, String payload, CallOptions options) {
        byte[] body = payload.getBytes(UTF_8);
        OutgoingCall call = new OutgoingCall(new Call(Call.Kind.CALL, target, service, body, options), body, 60_000, now,
                new OutgoingCall.Listener() {
                    @Override
                    public void onAnswer(byte[] answer, long at) {
                        results.add(payload + " answered");
                    }

                    @Override
                    public void onFailure(Failure failure, String callId, long at) {
                        results.add(payload + " " + failure.code() + " " + failure.maybeRan());
                    }
                });
        caller.submit(call, now);
        return call;
    }

    /** Returns the call frames that were written, as their kind and payload. */
    private List<String> sent() throws IOException {
        List<String> frames = new ArrayList<>();
        for (Frame frame : Frames.drain(out)) {
            Header header = frame.header();
            if (header.serviceId() == Wire.RELOAD) {
                JsonNode body = Json.parse(frame.body());
                lookups.put(body.path(body.has("check") ? "check" : "services").path(0).asText(), header.messageId());
            } else if (!header.isControl()) {
                frames.add((header.kind() == Wire.CANCEL ? "cancel " + header.messageId() : header.has(Wire.RETRY) ? "retry " : "")
                        + new String(Envelope.parse(frame).payload(), UTF_8));
            }
        }
        return frames;
    }

    private void answerLookup(String service, String... known) throws IOException {
        assertEquals(List.of(), sent());
        String services = Stream.of(known).map(name -> "{'name':'" + name + "','id':" + (int) name.charAt(0) + "}")
                .collect(Collectors.joining(","));
        control.onAnswer(new Header(0, 0, 0, 0, Wire.RELOAD - 1, Wire.RESPONSE, lookups.get("shop/" + service)),
                Frames.json("{'apps':[{'id':2,'instances':[1],'services':[" + services + "]}]}"), now);
    }

    private void answer(OutgoingCall call) {
        caller.onAnswer(call.header(Wire.RESPONSE), Envelope.answer(77, call.slot, Wire.EMPTY), now);
    }

    @Test
    void aSlowLookUpHoldsBackOnlyTheCallsWithItsKey() throws IOException {
        attach();
        CallOptions keyed = CallOptions.DEFAULT.withOrderKey("k");
        submit("a", "first", keyed);
        submit("b", "second", keyed);
        OutgoingCall free = submit("b", "free", CallOptions.DEFAULT.withWait(true));
        answerLookup("b", "b");
        assertEquals(List.of("free"), sent());
        answer(free);
        answerLookup("a", "a", "b");
        assertEquals(List.of("first", "second"), sent());
    }

    @Test
    void aCallIsNotFailedByALookUpThatIsOlderThanItself() throws IOException {
        attach();
        submit("a", "early", CallOptions.DEFAULT);
        submit("a", "late", CallOptions.DEFAULT);
        answerLookup("a");
        assertEquals(List.of("early no_service false"), results);
        answerLookup("a", "a");
        assertEquals(List.of("late"), sent());
    }

    @Test
    void callsWaitForSlotsAndForBytes() throws IOException {
        attach();
        String large = "x".repeat(100);
        List<OutgoingCall> calls = Stream.of("1", "2", "3", large).map(payload -> submit("a", payload, CallOptions.DEFAULT)).toList();
        answerLookup("a", "a");
        assertEquals(List.of("1", "2"), sent());
        answer(calls.get(0));
        answer(calls.get(1));
        assertEquals(List.of("3"), sent());
        answer(calls.get(2));
        assertEquals(List.of(large), sent());
    }

    @Test
    void aCancelIsRepeatedUntilALaterCallIsAnswered() throws IOException {
        attach();
        OutgoingCall dropped = submit("a", "dropped", CallOptions.DEFAULT);
        answerLookup("a", "a");
        caller.cancel(dropped, now);
        OutgoingCall later = submit("a", "later", CallOptions.DEFAULT);
        assertEquals(List.of("dropped", "cancel 1", "later"), sent());
        caller.detach(now);
        attach();
        assertEquals(List.of("cancel 1", "retry later"), sent());
        answer(later);
        caller.detach(now);
        attach();
        assertEquals(List.of(), sent());
    }

    @Test
    void aCallWaitsForAHeartbeatIfTheEpochIsOld() throws IOException {
        attach();
        submit("a", "first", CallOptions.DEFAULT);
        answerLookup("a", "a");
        now += 6000;
        submit("a", "second", CallOptions.DEFAULT);
        assertEquals(List.of("first"), sent());
        assertEquals(1, heartbeats.get());
        caller.noteEpoch(9, now);
        assertEquals(9, Envelope.parse(Frames.drain(out).get(0)).epoch());
    }

    @Test
    void anUnansweredQuestionAtTheDeadlineMeansThatTheCallMayHaveRun() throws IOException {
        attach(Wire.EXPIRY);
        submit("a", "slow", CallOptions.DEFAULT);
        answerLookup("a", "a");
        caller.tick(now + 60_000);
        assertEquals(List.of("slow", "cancel 1deadline"), sent());
        assertEquals(List.of(), results);
        caller.tick(now + 60_250);
        assertEquals(List.of("slow deadline true"), results);
    }

    @Test
    void anOldLeaderIsNeverAskedAtTheDeadlineNorSentASelection() throws IOException {
        attach();
        submit("a", "selects", CallOptions.DEFAULT.withSelect("zone", "a"));
        submit("a", "slow", CallOptions.DEFAULT);
        answerLookup("a", "a");
        caller.tick(now + 60_000);
        assertEquals(List.of("slow", "cancel 2"), sent());
        assertEquals(List.of("selects unsupported false", "slow deadline true"), results);
    }

    @Test
    void unsentCallsOutliveTheirSessionAndAreLookedUpAgain() throws IOException {
        attach();
        Stream.of("1", "2", "3").forEach(payload -> submit("a", payload, CallOptions.DEFAULT));
        answerLookup("a", "a");
        sent();
        control.detach();
        caller.detach(now);
        caller.endSession("expired", now);
        assertEquals(List.of("1 outcome_unknown true", "2 outcome_unknown true"), results);
        attach();
        answerLookup("a", "a");
        assertEquals(List.of("3"), sent());
    }

    @Test
    void lookUpsStayWithinTheRoutersLimitAndAreRepeatedAfterAPause() throws IOException {
        attach();
        IntStream.range(0, 20).forEach(i -> submit("s" + i, "", CallOptions.DEFAULT));
        sent();
        assertEquals(15, lookups.size());
        int first = lookups.get("shop/s0");
        control.onAnswer(new Header(0, 0, 0, 0, Wire.RELOAD - 1, Wire.ERROR, first), Frames.json("{'code':'unavailable'}"), now);
        sent();
        assertEquals(List.of(16, first), List.of(lookups.size(), lookups.get("shop/s0")));
        now += 100;
        answerLookup("s1");
        sent();
        assertNotEquals(first, lookups.get("shop/s0"));
    }

    @Test
    void anEndpointWhosePresenceIsUnknownAtTheDeadlineIsNotCalledOffline() throws IOException {
        attach(Wire.ENDPOINTS);
        submit("ann@shop", "missing", "a", CallOptions.DEFAULT);
        sent();
        control.onAnswer(new Header(0, 0, 0, 0, Wire.RELOAD - 1, Wire.RESPONSE, lookups.get("shop/missing")),
                Frames.json("{'apps':[{'id':2}]}"), now);
        control.tick(now + 60_000);
        assertEquals(List.of("a deadline false"), results);
    }
}
