package io.github.soerouter.conformance;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.github.soerouter.SoeException;
import java.io.IOException;
import java.io.PrintStream;

/** Writes replies and events, one to a line. */
final class Output {
    static final ObjectMapper MAPPER = new ObjectMapper();

    private final PrintStream out;

    Output(PrintStream out) {
        this.out = out;
    }

    static ObjectNode object() {
        return MAPPER.createObjectNode();
    }

    /** Describes the client's error, which a stream's failure has as its cause. Anything else is the driver's. */
    static ObjectNode error(Exception thrown) {
        Throwable error = thrown instanceof IOException ? thrown.getCause() : thrown;
        if (error instanceof SoeException e) {
            return object().put("code", e.code()).put("message", e.reason()).put("maybe_ran", e.maybeRan());
        }
        return object().put("code", "driver").put("message", thrown.toString());
    }

    synchronized void write(JsonNode message) {
        out.writeBytes((message + "\n").getBytes(UTF_8));
        out.flush();
    }
}
