package io.github.soerouter.spring;

import static org.junit.jupiter.api.Assertions.assertEquals;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.regex.MatchResult;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** A real node. Its program is {@code $SOE_BIN}, or else is built from the checkout. The example's test uses it too. */
public final class TestNode implements AutoCloseable {
    private static final String ADMIN_KEY = "the-admin-key-of-a-test";

    private final Path folder;
    private final String program;
    private final List<String> adminFlags = new ArrayList<>(List.of("--admin-key", ADMIN_KEY, "-o", "json"));
    private final Process process;
    private final String seed;

    /** Starts a node. It uses TLS if the folder has {@code cert.pem} and {@code key.pem}. */
    public TestNode(Path folder) throws Exception {
        this.folder = folder;
        program = program();
        List<String> command = new ArrayList<>(List.of(program, "server", "--admin-key", ADMIN_KEY, "--log-format", "json"));
        Stream.of("--listen", "--peer-listen", "--gossip-listen", "--http-listen").forEach(flag -> command.add(flag + "=127.0.0.1:0"));
        if (Files.exists(folder.resolve("cert.pem"))) {
            command.addAll(List.of("--tls-cert=cert.pem", "--tls-key=key.pem"));
            adminFlags.add("--tls-ca=cert.pem");
        }
        Path log = folder.resolve("node.log");
        process = command(folder, command).redirectErrorStream(true).redirectOutput(log.toFile()).start();
        seed = awaitOutput(process, log, "\"clients\":\"([^\"]+)\"").group(1);
        adminFlags.add("--seeds=" + seed);
    }

    /** Waits until a process has written a match of the pattern to its log. A process that fails to is killed. */
    public static MatchResult awaitOutput(Process process, Path log, String pattern) throws Exception {
        long start = System.nanoTime();
        while (true) {
            boolean worthWaiting = process.isAlive() && System.nanoTime() - start < TimeUnit.MINUTES.toNanos(2);
            String output = new String(Files.readAllBytes(log), StandardCharsets.UTF_8);
            Matcher matcher = Pattern.compile(pattern).matcher(output);
            if (matcher.find()) {
                return matcher;
            }
            if (!worthWaiting) {
                process.destroyForcibly();
                throw new AssertionError("no " + pattern + " in:\n" + output);
            }
            Thread.sleep(50);
        }
    }

    /** Returns the address for clients. */
    public String seed() {
        return seed;
    }

    /** Registers an app that may call any other, and returns its key. */
    public String addApp(String name) throws Exception {
        return admin("app", "add", name, "--may-call", "*").path("key").asText();
    }

    /** Runs a command of the CLI as an admin. */
    public JsonNode admin(String... arguments) throws Exception {
        String[] command = Stream.of(List.of(program), List.of(arguments), adminFlags).flatMap(List::stream).toArray(String[]::new);
        return new ObjectMapper().readTree(run(folder, command));
    }

    @Override
    public void close() {
        process.destroyForcibly().onExit().join();
    }

    /** Prepares a program without the variables of a terminal that {@code soe dev} has set up. */
    public static ProcessBuilder command(Path folder, List<String> command) {
        ProcessBuilder builder = new ProcessBuilder(command).directory(folder.toFile());
        builder.environment().keySet().removeIf(name -> name.startsWith("SOE_"));
        return builder;
    }

    /** Runs a program, which must succeed, and returns its output. */
    static String run(Path folder, String... command) throws Exception {
        Process child = command(folder, List.of(command)).redirectError(ProcessBuilder.Redirect.INHERIT).start();
        String output = new String(child.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
        assertEquals(0, child.waitFor(), () -> String.join(" ", command) + ": " + output);
        return output;
    }

    private static String program() throws Exception {
        String given = System.getenv().getOrDefault("SOE_BIN", "");
        if (!given.isEmpty()) {
            return given;
        }
        // The modules share this file, and Go does not link it again while it is up to date.
        String built = Path.of("../soe-client/target/soe").toAbsolutePath().toString();
        run(Path.of("../../.."), "go", "build", "-o", built, "./cmd/soe");
        return built;
    }
}
