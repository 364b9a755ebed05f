package bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.Map;
import java.util.concurrent.TimeoutException;

/** A caller or a provider for test/bench, which gives the job in {@code BENCH_JOB} and its commands on standard input. */
public final class Main {
    private static final ObjectMapper JSON = new ObjectMapper();

    private Main() {}

    /** Runs until the end of standard input. The clients' threads would keep the JVM running, so it exits by itself. */
    public static void main(String[] args) {
        try {
            run(JSON.readTree(System.getenv("BENCH_JOB")));
            System.exit(0);
        } catch (IOException | InterruptedException | TimeoutException | RuntimeException e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    private static void run(JsonNode job) throws IOException, InterruptedException, TimeoutException {
        boolean provides = job.path("Role").asText().equals("provider");
        String address = job.path("Server").path(provides ? "Providers" : "Callers").asText();
        Messaging messaging = job.path("System").asText().equals("soe")
                ? new SoeMessaging(address, job.at("/Server/Key").asText(), provides)
                : new NatsMessaging(address, provides);
        Load load = provides ? null : new Load(messaging, job.at("/Shape/InFlight").asInt(), job.at("/Shape/Size").asInt());
        System.out.println("{}");
        BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String command = commands.readLine(); command != null; command = commands.readLine()) {
            System.out.println(JSON.writeValueAsString(provides ? Map.of() : execute(load, command)));
        }
    }

    private static Map<String, Number> execute(Load load, String command) throws InterruptedException {
        switch (command) {
            case "start" -> load.startRecording();
            case "finish" -> load.finish();
            case "stop" -> {
                return load.stopRecording();
            }
            default -> throw new IllegalArgumentException("unknown command: " + command);
        }
        return Map.of();
    }
}
