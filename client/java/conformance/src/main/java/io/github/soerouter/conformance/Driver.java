package io.github.soerouter.conformance;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;

/**
 * The driver that docs/conformance.md describes. It reads commands, and runs each on a thread of its own.
 * With the argument {@code websocket}, it asks for gateways as its seeds.
 */
public final class Driver {
    private final Output output = new Output(System.out);
    private final Commands commands = new Commands(output);
    private final Map<Long, Thread> running = new ConcurrentHashMap<>();

    private Driver() {}

    /** Runs until the end of standard input. */
    public static void main(String[] args) throws IOException {
        new Driver().run(args.length > 0 ? args[0] : "tcp");
        System.exit(0);
    }

    private void run(String transport) throws IOException {
        ObjectNode ready = Output.object().put("event", "ready").put("name", "java").put("transport", transport);
        List.of("send", "posts", "streams", "endpoints", "steering").forEach(ready.putArray("features")::add);
        output.write(ready);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            JsonNode command = Output.MAPPER.readTree(line);
            long id = command.path("id").asLong();
            if (command.path("op").asText().equals("cancel")) {
                Optional.ofNullable(running.get(command.path("command").asLong())).ifPresent(Thread::interrupt);
                output.write(Output.object().put("id", id));
            } else {
                Thread thread = new Thread(() -> execute(id, command));
                running.put(id, thread);
                thread.start();
            }
        }
    }

    private void execute(long id, JsonNode command) {
        ObjectNode reply = Output.object().put("id", id);
        try {
            commands.execute(command, reply);
        } catch (IOException | RuntimeException e) {
            reply.set("error", Output.error(e));
        }
        running.remove(id);
        output.write(reply);
    }
}
