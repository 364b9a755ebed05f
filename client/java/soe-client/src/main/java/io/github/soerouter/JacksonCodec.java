package io.github.soerouter;

import com.fasterxml.jackson.databind.json.JsonMapper;
import io.github.soerouter.internal.typed.JsonCodec;
import java.util.function.Consumer;

/** Makes JSON codecs with Jackson 2's settings. It is apart from {@link Codec}, so that no other class of the API names Jackson. */
public final class JacksonCodec {
    private JacksonCodec() {}

    /** Returns {@link Codec#json()} with further settings, such as a naming strategy or a module. */
    public static Codec with(Consumer<JsonMapper.Builder> settings) {
        return new JsonCodec(settings);
    }
}
