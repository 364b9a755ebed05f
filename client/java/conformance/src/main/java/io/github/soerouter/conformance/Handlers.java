package io.github.soerouter.conformance;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.github.soerouter.Request;
import io.github.soerouter.SoeException;
import io.github.soerouter.SoeStream;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;

/** The handlers of every client. Each reports an event, and waits for the runner. */
final class Handlers {
    private final Output output;
    private final AtomicLong lastRequest = new AtomicLong();
    private final AtomicLong lastStream = new AtomicLong();
    private final Map<Long, CompletableFuture<JsonNode>> waiting = new ConcurrentHashMap<>();
    private final Map<Long, OpenStream> streams = new ConcurrentHashMap<>();

    /** A stream, and what lets its handler return. */
    private record OpenStream(SoeStream stream, CompletableFuture<Void> closed) {}

    Handlers(Output output) {
        this.output = output;
    }

    byte[] handle(String client, Request request) {
        long number = lastRequest.incrementAndGet();
        ObjectNode event = event("request", client).put("request", number).put("service", request.service())
                .put("payload", new String(request.body(), UTF_8)).put("caller", request.caller()).put("key", request.orderKey())
                .put("call_id", request.callId());
        request.headers().forEach(event.putObject("headers")::put);
        request.delivery().ifPresent(delivery -> event.put("attempt", delivery.attempt()));
        CompletableFuture<JsonNode> answer = ask(number, event);
        request.onCancel(() -> {
            if (waiting.remove(number) != null) {
                output.write(event("canceled", client).put("request", number));
                answer.complete(Output.object().set("error", Output.object().put("code", SoeException.CANCELED)));
            }
        });
        return payloadOf(answer.join()).getBytes(UTF_8);
    }

    String renewKey(String client) {
        long number = lastRequest.incrementAndGet();
        return payloadOf(ask(number, event("renew", client).put("request", number)).join());
    }

    void handleStream(String client, Request request, SoeStream stream) {
        long number = add(stream);
        CompletableFuture<Void> closed = streams.get(number).closed();
        output.write(event("stream", client).put("stream", number).put("service", request.service()).put("caller", request.caller()));
        closed.join();
    }

    void answer(JsonNode command) {
        Optional.ofNullable(waiting.remove(command.path("request").asLong())).ifPresent(answer -> answer.complete(command));
    }

    /** Gives a stream its number. */
    long add(SoeStream stream) {
        long number = lastStream.incrementAndGet();
        streams.put(number, new OpenStream(stream, new CompletableFuture<>()));
        return number;
    }

    SoeStream stream(JsonNode command) {
        return streams.get(command.path("stream").asLong()).stream();
    }

    void closeStream(JsonNode command) {
        OpenStream open = streams.get(command.path("stream").asLong());
        if (command.hasNonNull("error")) {
            open.stream().abort(errorOf(command));
        } else {
            open.stream().close();
        }
        open.closed().complete(null);
    }

    static ObjectNode event(String name, String client) {
        return Output.object().put("event", name).put("client", client);
    }

    private CompletableFuture<JsonNode> ask(long number, JsonNode event) {
        CompletableFuture<JsonNode> answer = new CompletableFuture<>();
        waiting.put(number, answer);
        output.write(event);
        return answer;
    }

    private static String payloadOf(JsonNode answer) {
        if (answer.hasNonNull("error")) {
            throw errorOf(answer);
        }
        return answer.path("payload").asText();
    }

    private static SoeException errorOf(JsonNode command) {
        return new SoeException(command.at("/error/code").asText(), command.at("/error/message").asText());
    }
}
