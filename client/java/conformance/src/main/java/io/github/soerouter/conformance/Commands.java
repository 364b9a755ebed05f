package io.github.soerouter.conformance;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.github.soerouter.BroadcastResult;
import io.github.soerouter.CallOptions;
import io.github.soerouter.EndpointKey;
import io.github.soerouter.EndpointPage;
import io.github.soerouter.EndpointQuery;
import io.github.soerouter.Presence;
import io.github.soerouter.PresenceWatch;
import io.github.soerouter.SoeClient;
import io.github.soerouter.SoeClientBuilder;
import io.github.soerouter.SoeException;
import io.github.soerouter.SoeStream;
import io.github.soerouter.Status;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;

/** Carries the runner's commands out, with the client's public API alone. */
final class Commands {
    private final Output output;
    private final Handlers handlers;
    private final Map<String, SoeClient> clients = new ConcurrentHashMap<>();

    Commands(Output output) {
        this.output = output;
        this.handlers = new Handlers(output);
    }

    /** Runs one command, and adds its results to the reply. */
    void execute(JsonNode command, ObjectNode reply) throws IOException {
        SoeClient client = clients.get(text(command, "client"));
        String app = text(command, "app");
        String service = text(command, "service");
        byte[] payload = text(command, "payload").getBytes(UTF_8);
        switch (text(command, "op")) {
            case "connect" -> clients.put(text(command, "client"), connect(command));
            case "status" -> reply.put("closed", client.status().state() == Status.State.CLOSED)
                    .put("code", client.status().error().filter(e -> reply.get("closed").asBoolean()).map(SoeException::code).orElse(""));
            case "shutdown" -> client.shutdown(millis(command, "timeout_ms").orElse(Duration.ofSeconds(30)));
            case "close" -> client.close();
            case "call" -> reply.put("payload", new String(client.call(app, service, payload, options(command)), UTF_8));
            case "answer" -> handlers.answer(command);
            case "send" -> {
                texts(command, "payloads").forEach(each -> client.send(app, service, each.getBytes(UTF_8), options(command)));
                client.flush();
            }
            case "post" -> client.post(app, service, payload, options(command));
            case "open" -> reply.put("stream", handlers.add(client.openStream(app, service, options(command))));
            case "read" -> read(handlers.stream(command), reply);
            case "write" -> handlers.stream(command).output().write(text(command, "data").getBytes(UTF_8));
            case "close_write" -> handlers.stream(command).output().close();
            case "close_stream" -> handlers.closeStream(command);
            case "endpoint_key" -> reply.put("key", endpointKey(command));
            case "presence" -> describe(client.presence(app), reply);
            case "list" -> list(client, command, reply);
            case "watch" -> watch(client, command);
            case "broadcast" -> describe(client.broadcast(app, service, payload, options(command)), reply.putArray("answers"));
            default -> throw new IllegalArgumentException("unknown op: " + text(command, "op"));
        }
    }

    private SoeClient connect(JsonNode command) {
        String name = text(command, "client");
        SoeClientBuilder builder = SoeClient.builder().seeds(texts(command, "seeds").toArray(String[]::new)).app(text(command, "app"))
                .idempotent(texts(command, "idempotent").toArray(String[]::new))
                .standby(command.path("standby").asBoolean()).several(command.path("several").asBoolean());
        if (!text(command, "key").isEmpty()) {
            builder.key(text(command, "key"));
        }
        if (command.path("renew").asBoolean()) {
            builder.renewKey(() -> handlers.renewKey(name));
        }
        if (command.path("window").asInt() != 0) {
            builder.window(command.path("window").asInt());
        }
        millis(command, "timeout_ms").ifPresent(builder::connectTimeout);
        millis(command, "heartbeat_ms").ifPresent(builder::heartbeat);
        millis(command, "grace_ms").ifPresent(builder::grace);
        command.path("labels").properties().forEach(label -> builder.label(label.getKey(), label.getValue().asText()));
        texts(command, "services").forEach(service -> builder.handle(service, request -> handlers.handle(name, request)));
        texts(command, "streams").forEach(service ->
                builder.handleStream(service, (request, stream) -> handlers.handleStream(name, request, stream)));
        return builder.connect();
    }

    private static CallOptions options(JsonNode command) {
        CallOptions options = millis(command, "timeout_ms").map(CallOptions.DEFAULT::withTimeout).orElse(CallOptions.DEFAULT)
                .withOrderKey(text(command, "key")).withWait(command.path("wait").asBoolean())
                .withInstance(command.path("instance").asInt());
        for (Map.Entry<String, JsonNode> header : command.path("headers").properties()) {
            options = options.withHeader(header.getKey(), header.getValue().asText());
        }
        for (Map.Entry<String, JsonNode> label : command.path("select").properties()) {
            options = options.withSelect(label.getKey(), label.getValue().asText());
        }
        return options;
    }

    private static void read(SoeStream stream, ObjectNode reply) throws IOException {
        byte[] buffer = new byte[64 * 1024];
        int count = stream.input().read(buffer);
        if (count < 0) {
            reply.put("end", true);
        } else {
            reply.put("data", new String(buffer, 0, count, UTF_8));
        }
    }

    private static String endpointKey(JsonNode command) {
        EndpointKey key = EndpointKey.of(text(command, "app"), Instant.ofEpochSecond(command.path("expires").asLong()))
                .several(command.path("several").asBoolean()).list(command.path("list").asBoolean());
        if (command.hasNonNull("may_call")) {
            key.mayCall(texts(command, "may_call").toArray(String[]::new));
        }
        return key.sign(text(command, "key"));
    }

    private static void list(SoeClient client, JsonNode command, ObjectNode reply) {
        EndpointPage page = client.listEndpoints(text(command, "app"),
                EndpointQuery.ALL.withAfter(text(command, "after")).withLimit(command.path("limit").asInt()));
        ArrayNode endpoints = reply.put("revision", page.revision()).put("after", page.next().map(EndpointQuery::after).orElse(""))
                .putArray("endpoints");
        page.endpoints().forEach(presence -> describe(presence, endpoints.addObject()));
    }

    /** Reports changes until the thread is interrupted or the watch fails. */
    private void watch(SoeClient client, JsonNode command) {
        PresenceWatch watch = client.watchEndpoints(text(command, "app"), command.path("revision").asLong());
        while (true) {
            watch.next(Duration.ofMinutes(1))
                    .ifPresent(change -> output.write(describe(change, Handlers.event("presence", text(command, "client")))));
        }
    }

    private static ObjectNode describe(Presence presence, ObjectNode into) {
        return into.put("name", presence.name()).put("online", presence.online()).put("revision", presence.revision());
    }

    private static void describe(List<BroadcastResult> results, ArrayNode into) {
        for (BroadcastResult result : results) {
            ObjectNode answer = into.addObject().put("endpoint", result.endpoint()).put("payload", new String(result.body(), UTF_8));
            result.error().ifPresent(error -> answer.set("error", Output.error(error)));
        }
    }

    private static String text(JsonNode command, String field) {
        return command.path(field).asText("");
    }

    private static List<String> texts(JsonNode command, String field) {
        List<String> texts = new ArrayList<>();
        command.path(field).forEach(element -> texts.add(element.asText()));
        return texts;
    }

    private static Optional<Duration> millis(JsonNode command, String field) {
        return Optional.of(command.path(field).asLong()).filter(millis -> millis != 0).map(Duration::ofMillis);
    }
}
