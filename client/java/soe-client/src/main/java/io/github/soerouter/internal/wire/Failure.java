package io.github.soerouter.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import io.github.soerouter.SoeException;
import java.net.ProtocolException;
import java.nio.ByteBuffer;

/** An error as the protocol carries it. It has no stack trace, so it is cheap to make and can be shared by many calls. */
public record Failure(String code, String message, boolean maybeRan) {
    private static final String GAP = "[...]";

    /** Returns the failure of something that has not run. */
    public static Failure notRun(String code, String message) {
        return new Failure(code, message, false);
    }

    /** Reads an error's payload. One that cannot be read is still a failure, of a call that may have run. */
    public static Failure parse(ByteBuffer payload) {
        try {
            return of(Json.parse(payload));
        } catch (ProtocolException e) {
            return new Failure(SoeException.BAD_ANSWER, "the error could not be decoded: " + e.getMessage(), true);
        }
    }

    /** Reads an error's fields. */
    public static Failure of(JsonNode error) {
        String code = error.path("code").asText();
        if (code.isEmpty()) {
            return new Failure(SoeException.BAD_ANSWER, "the error has no code", true);
        }
        return new Failure(code, error.path("message").asText(), error.path("maybe_ran").asBoolean());
    }

    /** Replaces the middle of a text, if that is needed to fit it into so many bytes of UTF-8. */
    public static String shorten(String text, int maxBytes) {
        byte[] bytes = text.getBytes(UTF_8);
        if (bytes.length <= maxBytes) {
            return text;
        }
        int head = (maxBytes - GAP.length()) / 2;
        int tail = bytes.length - head;
        // A cut moves off the continuation bytes of a character.
        while ((bytes[head] & 0xC0) == 0x80) {
            head--;
        }
        while (tail < bytes.length && (bytes[tail] & 0xC0) == 0x80) {
            tail++;
        }
        return new String(bytes, 0, head, UTF_8) + GAP + new String(bytes, tail, bytes.length - tail, UTF_8);
    }

    /** Returns this failure, saying whether the call may have run. */
    public Failure withMaybeRan(boolean ran) {
        return ran == maybeRan ? this : new Failure(code, message, ran);
    }

    /** Tells whether it has this code. */
    public boolean is(String other) {
        return code.equals(other);
    }

    /** Returns the payload, with the message shortened so that it has at most about 8 KiB and fits {@code maxSize}. */
    public byte[] encode(int maxSize) {
        for (int room = 8192;; room /= 2) {
            byte[] payload = Json.encode(Json.object().put("code", shorten(code, 128)).put("message", shorten(message, room))
                    .put("maybe_ran", maybeRan));
            if (payload.length <= maxSize || room <= 16) {
                return payload;
            }
        }
    }

    /** Returns the exception for a failure that belongs to no call. */
    public SoeException toException() {
        return toException(null);
    }

    /** Returns the exception for the call with this id. */
    public SoeException toException(String callId) {
        return new SoeException(code, message, maybeRan, callId, null);
    }
}
