package io.github.soerouter.internal.typed;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.annotation.JsonSetter;
import com.fasterxml.jackson.annotation.Nulls;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParseException;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonDeserializer;
import com.fasterxml.jackson.databind.JsonMappingException;
import com.fasterxml.jackson.databind.JsonSerializer;
import com.fasterxml.jackson.databind.MapperFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.SerializerProvider;
import com.fasterxml.jackson.databind.cfg.CoercionAction;
import com.fasterxml.jackson.databind.cfg.CoercionInputShape;
import com.fasterxml.jackson.databind.deser.std.StringDeserializer;
import com.fasterxml.jackson.databind.exc.MismatchedInputException;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.datatype.jdk8.Jdk8Module;
import com.fasterxml.jackson.datatype.jsr310.JavaTimeModule;
import com.fasterxml.jackson.datatype.jsr310.deser.DurationDeserializer;
import io.github.soerouter.Codec;
import io.github.soerouter.internal.wire.Failure;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.lang.reflect.Type;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Consumer;
import java.util.stream.Collectors;

/** JSON as Go's {@code encoding/json} writes and reads it. */
public final class JsonCodec implements Codec {
    private static final int MAX_DESCRIPTION = 512;
    private static final JsonCodec STANDARD = new JsonCodec(builder -> {});

    private final ObjectMapper mapper;

    /** Makes a codec with the settings that match Go, and then the user's. */
    public JsonCodec(Consumer<JsonMapper.Builder> settings) {
        JsonMapper.Builder builder = JsonMapper.builder()
                .addModules(new Jdk8Module(), new JavaTimeModule(), durationsAsNanoseconds(), missingStringsAsEmpty())
                .enable(MapperFeature.ACCEPT_CASE_INSENSITIVE_PROPERTIES)
                .enable(DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
                .disable(MapperFeature.ALLOW_COERCION_OF_SCALARS)
                .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES, DeserializationFeature.ACCEPT_FLOAT_AS_INT,
                        DeserializationFeature.ADJUST_DATES_TO_CONTEXT_TIME_ZONE)
                .disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS, SerializationFeature.FAIL_ON_EMPTY_BEANS);
        // Go writes an empty slice or map as null if it was never allocated.
        for (Class<?> type : List.of(List.class, Set.class, Map.class, byte[].class)) {
            builder.withConfigOverride(type, override -> override.setSetterInfo(JsonSetter.Value.forValueNulls(Nulls.AS_EMPTY)));
        }
        // Other languages write a decimal as a string, so that it does not pass through a float.
        builder.withCoercionConfig(BigDecimal.class, config -> config.setCoercion(CoercionInputShape.String, CoercionAction.TryConvert));
        settings.accept(builder);
        mapper = builder.build();
    }

    /** Returns the default codec. */
    public static JsonCodec standard() {
        return STANDARD;
    }

    /** Describes a codec's failure briefly, since its message may repeat the whole payload. */
    static String describe(Exception e) {
        String problem = String.valueOf(e instanceof JsonProcessingException json ? json.getOriginalMessage() : e)
                .replace(" (but might if coercion using `CoercionConfig` was enabled)", "");
        if (e instanceof JsonMappingException mapping && !mapping.getPath().isEmpty()) {
            problem += mapping.getPath().stream().map(at -> at.getFieldName() != null ? "." + at.getFieldName() : "[" + at.getIndex() + "]")
                    .collect(Collectors.joining("", " at $", ""));
        }
        return Failure.shorten(problem, MAX_DESCRIPTION);
    }

    @Override
    public byte[] encode(Object value, Type type) throws IOException {
        return writer(type).writeValueAsBytes(value);
    }

    @Override
    public Object decode(byte[] payload, Type type) throws IOException {
        JavaType wanted = mapper.constructType(type);
        if (payload.length == 0) {
            return emptyValue(wanted);
        }
        Object value = mapper.readValue(payload, wanted);
        return value == null && wanted.isContainerType() ? emptyValue(wanted) : value;
    }

    /** Decodes the argument of a method, for which null is the empty value, as it is for a handler in Go. */
    Object decodeArgument(byte[] payload, Type type) throws IOException {
        Object value = decode(payload, type);
        return value != null ? value : emptyValue(mapper.constructType(type));
    }

    /** Encodes several values as the fields of one object. */
    byte[] encodeFields(List<String> names, List<Type> types, Object[] values) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (JsonGenerator out = mapper.createGenerator(bytes)) {
            out.writeStartObject();
            for (int i = 0; i < values.length; i++) {
                out.writeFieldName(names.get(i));
                writer(types.get(i)).writeValue(out, values[i]);
            }
            out.writeEndObject();
        }
        return bytes.toByteArray();
    }

    /** Decodes the fields of one object as several values. One that is missing counts as null. */
    Object[] decodeFields(List<String> names, List<Type> types, byte[] payload) throws IOException {
        Map<String, byte[]> fields = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
        try (JsonParser in = mapper.createParser(payload)) {
            JsonToken first = in.nextToken();
            // Each value is cut out as it was written, so that no number passes through a double.
            for (String name = first == JsonToken.START_OBJECT ? in.nextFieldName() : null; name != null; name = in.nextFieldName()) {
                in.nextToken();
                int start = (int) in.currentTokenLocation().getByteOffset();
                in.skipChildren().finishToken();
                fields.put(name, Arrays.copyOfRange(payload, start, (int) in.currentLocation().getByteOffset()));
            }
            if (first != null && first != JsonToken.START_OBJECT && first != JsonToken.VALUE_NULL || in.nextToken() != null) {
                throw new JsonParseException(in, "the payload is not one object with the fields " + names);
            }
        }
        Object[] values = new Object[names.size()];
        for (int i = 0; i < values.length; i++) {
            values[i] = decodeArgument(fields.getOrDefault(names.get(i), "null".getBytes(UTF_8)), types.get(i));
        }
        return values;
    }

    /** A generic type must be stated, since a value does not know its own arguments. Any other value is written as what it is. */
    private ObjectWriter writer(Type type) {
        return type instanceof Class ? mapper.writer() : mapper.writerFor(mapper.constructType(type));
    }

    /** Returns the counterpart of Go's zero value, so that a service can be called without a body. */
    private Object emptyValue(JavaType type) throws IOException {
        if (type.hasRawClass(String.class) || type.hasRawClass(byte[].class)) {
            return mapper.readValue("\"\"", type);
        }
        if (type.isContainerType()) {
            return mapper.readValue(type.isArrayType() || type.isCollectionLikeType() ? "[]" : "{}", type);
        }
        boolean ofUser = type.isConcrete() && !type.isEnumType() && !type.getRawClass().getPackageName().startsWith("java.");
        try {
            return mapper.readValue(ofUser ? "{}" : "null", type);
        } catch (MismatchedInputException e) {
            throw new IOException("a value of " + type.getRawClass().getSimpleName() + " is required", e);
        }
    }

    /** Go leaves an empty string out of an object if its field has {@code omitempty}. */
    private static SimpleModule missingStringsAsEmpty() {
        return new SimpleModule("soe-strings").addDeserializer(String.class, new StringDeserializer() {
            private static final long serialVersionUID = 1;

            @Override
            public Object getAbsentValue(DeserializationContext context) {
                return "";
            }
        });
    }

    private static SimpleModule durationsAsNanoseconds() {
        return new SimpleModule("soe-durations").addSerializer(Duration.class, new JsonSerializer<>() {
            @Override
            public void serialize(Duration value, JsonGenerator out, SerializerProvider provider) throws IOException {
                out.writeNumber(value.toNanos());
            }
        }).addDeserializer(Duration.class, new JsonDeserializer<Duration>() {
            @Override
            public Duration deserialize(JsonParser in, DeserializationContext context) throws IOException {
                return in.hasToken(JsonToken.VALUE_STRING) ? DurationDeserializer.INSTANCE.deserialize(in, context)
                        : Duration.ofNanos(context.readValue(in, long.class));
            }
        });
    }
}
