package io.github.soerouter;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;

class ExampleTest {
    private static final Path EXAMPLE = Node.CHECKOUT.resolve("client/java/examples/Hello.java");

    @Test
    void theFirstExampleRunsAndItsJvmExits() {
        ProcessBuilder java = new ProcessBuilder(Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1", "-cp", System.getProperty("java.class.path"), EXAMPLE.toString());
        java.environment().put("SOE_SEEDS", Node.shared().address);
        java.environment().put("SOE_KEY", Node.shared().addApp("demo").key());
        assertEquals("Hello, Ada", Node.run(java));
    }

    @Test
    void theManualShowsTheExampleAsItIs() throws IOException {
        String source = Files.readString(EXAMPLE);
        String page = Files.readString(Node.CHECKOUT.resolve("docs/reference/java.md"));
        assertTrue(page.contains(source.substring(source.indexOf("final class"))));
    }
}
