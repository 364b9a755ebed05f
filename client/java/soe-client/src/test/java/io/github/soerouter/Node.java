package io.github.soerouter;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A cluster of one real node, with a gateway. The binary is {@code $SOE_BIN}, or is built from the checkout. */
final class Node implements AutoCloseable {
    static final Path CHECKOUT = Path.of("../../..").toAbsolutePath().normalize();

    private static final String ADMIN_KEY = "the admin key of the tests";
    private static final AtomicInteger APPS = new AtomicInteger();
    private static Node shared;
    private static String binary;

    final String address;
    final String gateway;

    private final Process process;
    private final List<String> adminFlags;

    /** An app that may call anything. */
    record App(Node node, String name, String key) {
        SoeClientBuilder builder() {
            return SoeClient.builder().seeds(node.address).app(name).key(key);
        }
    }

    /** Starts a node with more flags for the server, and for the admin commands that reach it. */
    Node(List<String> serverFlags, List<String> adminFlags) throws IOException {
        this.adminFlags = adminFlags;
        Path folder = Files.createTempDirectory(Path.of("target"), "node");
        Path log = folder.resolve("log");
        List<String> command = new ArrayList<>(List.of(binary(), "server", "--admin-key", ADMIN_KEY, "--log-format", "json",
                "--data-dir", folder.resolve("data").toString(), "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0",
                "--gateway-listen", "127.0.0.1:0", "--max-payload", "1MiB"));
        command.addAll(serverFlags);
        process = withoutSettings(command).redirectError(log.toFile()).start();
        Runtime.getRuntime().addShutdownHook(new Thread(process::destroyForcibly));
        Pattern started = Pattern.compile("\"clients\":\"(.*?)\".*\"gateway\":\"(.*?)\"");
        Await.until(() -> !process.isAlive() || started.matcher(read(log)).find());
        Matcher addresses = started.matcher(read(log));
        assertTrue(addresses.find(), () -> "the node did not start: " + read(log));
        address = addresses.group(1);
        gateway = addresses.group(2);
    }

    /** Returns the node that most tests share. */
    static synchronized Node shared() {
        if (shared == null) {
            try {
                shared = new Node(List.of(), List.of());
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }
        return shared;
    }

    /** Builds a Go program of the checkout, and returns its path. */
    static String goBuild(String pkg, String name) {
        String path = Path.of("target", name).toAbsolutePath().toString();
        run(new ProcessBuilder("go", "build", "-o", path, pkg).directory(CHECKOUT.toFile()));
        return path;
    }

    /** Runs a program, which must succeed, and returns its standard output. */
    static String run(ProcessBuilder program) {
        try {
            Path errors = Files.createTempFile(Path.of("target"), "stderr", "");
            Process running = program.redirectError(errors.toFile()).start();
            String output = new String(running.getInputStream().readAllBytes(), UTF_8);
            assertEquals(0, running.onExit().join().exitValue(), () -> program.command() + ": " + output + read(errors));
            return output.strip();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    App addApp() {
        return addApp("app" + APPS.incrementAndGet());
    }

    App addApp(String name) {
        try {
            JsonNode added = new ObjectMapper().readTree(admin("app", "add", name, "--may-call", "*", "-o", "json"));
            return new App(this, name, added.findValue("key").asText());
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    String admin(String... arguments) {
        List<String> command = new ArrayList<>(List.of(binary(), "--seeds", address, "--admin-key", ADMIN_KEY));
        command.addAll(1, List.of(arguments));
        command.addAll(adminFlags);
        return run(withoutSettings(command));
    }

    @Override
    public void close() {
        process.destroyForcibly().onExit().join();
    }

    private static synchronized String binary() {
        if (binary == null) {
            binary = System.getenv("SOE_BIN") != null ? System.getenv("SOE_BIN") : goBuild("./cmd/soe", "soe");
        }
        return binary;
    }

    /** The variables of a terminal that {@code soe dev} has set up must not reach the tests' node. */
    private static ProcessBuilder withoutSettings(List<String> command) {
        ProcessBuilder program = new ProcessBuilder(command);
        program.environment().keySet().removeIf(name -> name.startsWith("SOE_"));
        return program;
    }

    private static String read(Path file) {
        try {
            return Files.readString(file);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
