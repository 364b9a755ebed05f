package io.github.soerouter.example;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.github.soerouter.SoeClient;
import io.github.soerouter.spring.TestNode;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** Runs the application's jar as a process, against a real node. The test itself is the app {@code directory}. */
class GreeterApplicationTest {
    private final HttpClient http = HttpClient.newHttpClient();
    /** The directory answers for these users only when the test lets it. */
    private final Map<String, CompletableFuture<Void>> held = Map.of("rpc", new CompletableFuture<>(), "web", new CompletableFuture<>());
    private final CountDownLatch bothHeld = new CountDownLatch(2);

    @TempDir
    Path folder;

    @Test
    @Timeout(300)
    void servesAndStopsWithoutFailingACall() throws Exception {
        try (TestNode node = new TestNode(folder);
                SoeClient soe = SoeClient.builder().seeds(node.seed()).app("directory").key(node.addApp("directory"))
                        .timeout(Duration.ofMinutes(1)).provide(Directory.class, this::fullName).connect()) {
            Path log = folder.resolve("greeter.log");
            ProcessBuilder command = TestNode.command(Path.of("target"), List.of(System.getProperty("java.home") + "/bin/java",
                    "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-jar", "greeter.jar", "--server.address=127.0.0.1", "--server.port=0"));
            command.environment().putAll(Map.of("SOE_SEEDS", node.seed(), "SOE_KEY", node.addApp("greeter")));
            // A terminal that "soe dev" has set up has variables which are no settings of the starter.
            command.environment().put("SOE_ADMIN_KEY", "unused");
            Process process = command.redirectErrorStream(true).redirectOutput(log.toFile()).start();
            try {
                check(process, log, soe.proxy(Greeter.class));
            } finally {
                held.values().forEach(answer -> answer.complete(null));
                process.destroyForcibly().waitFor();
            }
        }
    }

    private void check(Process process, Path log, Greeter greeter) throws Exception {
        String site = "http://127.0.0.1:" + TestNode.awaitOutput(process, log, "started on port (\\d+) ").group(1);
        TestNode.awaitOutput(process, log, "The SOE client is ready");
        assertEquals("Hello, ADA!", greeter.greet("ada"));
        JsonNode health = new ObjectMapper().readTree(get(site + "/actuator/health").get());
        assertEquals("UP", health.at("/components/soe/status").asText(), health::toString);

        CompletableFuture<String> call = CompletableFuture.supplyAsync(() -> greeter.greet("rpc"));
        CompletableFuture<String> page = get(site + "/greetings?users=web,grace");
        bothHeld.await();
        process.destroy();
        TestNode.awaitOutput(process, log, "Draining SOE services");
        held.get("rpc").complete(null);
        assertEquals("Hello, RPC!", call.get());

        // The page makes its second call after the services have drained and the web server has begun to stop.
        TestNode.awaitOutput(process, log, "Commencing graceful shutdown");
        held.get("web").complete(null);
        assertEquals("[\"Hello, WEB!\",\"Hello, GRACE!\"]", page.get());

        assertEquals(128 + 15, process.waitFor());
        String output = Files.readString(log);
        assertFalse(output.contains(" WARN ") || output.contains(" ERROR "), output);
    }

    private String fullName(String user) {
        if (held.containsKey(user)) {
            bothHeld.countDown();
            held.get(user).join();
        }
        return user.toUpperCase(Locale.ROOT);
    }

    private CompletableFuture<String> get(String url) {
        return http.sendAsync(HttpRequest.newBuilder(URI.create(url)).build(), HttpResponse.BodyHandlers.ofString())
                .thenApply(HttpResponse::body);
    }
}
