package io.github.soerouter;

import com.fasterxml.jackson.databind.json.JsonMapper;
import io.github.soerouter.internal.typed.JsonCodec;
import java.io.IOException;
import java.lang.reflect.Type;
import java.util.function.Consumer;

/** Turns the values of proxies and provided interfaces into payloads and back. Both ends of a call must agree on it. */
public interface Codec {
    /**
     * Returns the default codec, whose JSON matches that of Go. Names match in any case, and unknown ones are ignored.
     * A time is RFC 3339 text, a {@code Duration} is nanoseconds, and a {@code byte[]} is base64. An empty payload is the
     * type's empty value, and so is a null list, set, map or {@code byte[]} in an object.
     */
    static Codec json() {
        return JsonCodec.standard();
    }

    /** Returns the default codec with further settings, such as a naming strategy or a module. */
    static Codec json(Consumer<JsonMapper.Builder> settings) {
        return new JsonCodec(settings);
    }

    /** Returns the payload for a value, which may be null. */
    byte[] encode(Object value, Type type) throws IOException;

    /** Returns the value of this type that a payload holds. */
    Object decode(byte[] payload, Type type) throws IOException;
}
