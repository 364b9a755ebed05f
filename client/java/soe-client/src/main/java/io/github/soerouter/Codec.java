package io.github.soerouter;

import io.github.soerouter.internal.typed.JsonCodec;
import java.io.IOException;
import java.lang.reflect.Type;

/** Turns the values of proxies and provided interfaces into payloads and back. Both ends of a call must agree on it. */
public interface Codec {
    /**
     * Returns the default codec, whose JSON matches that of Go. Names match ignoring case, and unknown ones are ignored.
     * A time is RFC 3339 text, a {@code Duration} is nanoseconds, and a {@code byte[]} is base64. An empty payload is the
     * type's empty value, and so is a null list, set, map or {@code byte[]} in an object. {@link JacksonCodec} adds settings.
     */
    static Codec json() {
        return JsonCodec.standard();
    }

    /** Returns the payload for a value, which may be null. */
    byte[] encode(Object value, Type type) throws IOException;

    /** Returns the value of this type that a payload holds. */
    Object decode(byte[] payload, Type type) throws IOException;
}
