package io.github.soerouter.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** The JSON of control frames and errors. */
public final class Json {
    private static final ObjectMapper MAPPER = new ObjectMapper();

    private Json() {}

    /** Returns an empty object. */
    public static ObjectNode object() {
        return MAPPER.createObjectNode();
    }

    /** Reads an object from a buffer's remaining bytes. No bytes are an empty object. */
    public static JsonNode parse(ByteBuffer body) throws ProtocolException {
        if (!body.hasRemaining()) {
            return object();
        }
        try {
            JsonNode node = MAPPER.readTree(body.array(), body.arrayOffset() + body.position(), body.remaining());
            if (node.isObject()) {
                return node;
            }
        } catch (IOException e) {
            throw (ProtocolException) new ProtocolException("a body is not JSON").initCause(e);
        }
        throw new ProtocolException("a body is not a JSON object");
    }

    /** Returns the text of a value, in UTF-8. */
    public static byte[] encode(JsonNode node) {
        return node.toString().getBytes(UTF_8);
    }

    /** Returns the texts in an array, which may be missing. */
    public static List<String> texts(JsonNode array) {
        List<String> texts = new ArrayList<>();
        array.forEach(element -> texts.add(element.asText()));
        return texts;
    }
}
