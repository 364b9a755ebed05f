package io.github.soerouter.internal.typed;

import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.type.TypeFactory;
import io.github.soerouter.Codec;
import io.github.soerouter.SoeMethod;
import io.github.soerouter.internal.wire.Names;
import io.github.soerouter.internal.wire.Wire;
import java.io.IOException;
import java.lang.reflect.Method;
import java.lang.reflect.Parameter;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Type;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Future;

/**
 * One method of a contract.
 *
 * @param names the names of the parameters if there are several, or else none
 * @param result the type of the answer, or null if there is none
 * @param async whether the method returns a future of that
 */
public record Operation(Method method, String service, boolean idempotent, SoeMethod.Kind kind, List<String> names,
        List<Type> parameters, Type result, boolean async) {
    static Operation of(Class<?> contract, Method method) {
        require(method.getTypeParameters().length == 0, method, "has a type parameter, which cannot be decoded");
        SoeMethod settings = method.getAnnotation(SoeMethod.class);
        String service = Names.service(settings == null || settings.name().isEmpty() ? method.getName() : settings.name());
        SoeMethod.Kind kind = settings == null ? SoeMethod.Kind.CALL : settings.kind();
        boolean async = method.getReturnType() == CompletableFuture.class || method.getReturnType() == CompletionStage.class;
        require(async || !Future.class.isAssignableFrom(method.getReturnType()), method, "must return a CompletableFuture");
        Type result = resultOf(contract, method, async);
        boolean sendable = switch (kind) {
            case CALL -> true;
            case SEND -> result == null && !async;
            case POST -> result == null;
        };
        require(sendable, method, "cannot be of the kind " + kind);
        List<Type> parameters = Arrays.stream(method.getGenericParameterTypes()).map(type -> resolve(contract, method, type)).toList();
        List<String> names = parameters.size() < 2 ? List.of() : Arrays.stream(method.getParameters()).map(Operation::nameOf).toList();
        return new Operation(method, service, settings != null && settings.idempotent(), kind, names, parameters, result, async);
    }

    /** Throws {@link IllegalArgumentException} if a codec cannot carry the parameters. */
    void check(Codec codec) {
        require(names.isEmpty() || codec instanceof JsonCodec, method,
                "has several parameters, which needs a codec from Codec.json or JacksonCodec");
    }

    byte[] encodeArguments(Codec codec, Object[] arguments) throws IOException {
        return switch (parameters.size()) {
            case 0 -> Wire.EMPTY;
            case 1 -> codec.encode(arguments[0], parameters.get(0));
            default -> ((JsonCodec) codec).encodeFields(names, parameters, arguments);
        };
    }

    Object[] decodeArguments(Codec codec, byte[] payload) throws IOException {
        return switch (parameters.size()) {
            case 0 -> new Object[0];
            case 1 -> new Object[] {
                codec instanceof JsonCodec json ? json.decodeArgument(payload, parameters.get(0)) : codec.decode(payload, parameters.get(0))
            };
            default -> ((JsonCodec) codec).decodeFields(names, parameters, payload);
        };
    }

    private static Type resultOf(Class<?> contract, Method method, boolean async) {
        Type declared = method.getGenericReturnType();
        if (async) {
            declared = declared instanceof ParameterizedType future ? future.getActualTypeArguments()[0] : Object.class;
        }
        Type result = resolve(contract, method, declared);
        return result == void.class || result == Void.class ? null : result;
    }

    /** Replaces the type variables of an interface that the contract extends. */
    private static Type resolve(Class<?> contract, Method method, Type type) {
        if (type instanceof Class || method.getDeclaringClass().getTypeParameters().length == 0) {
            return type;
        }
        TypeFactory types = TypeFactory.defaultInstance();
        JavaType declaring = types.constructType(contract).findSuperType(method.getDeclaringClass());
        JavaType resolved = types.resolveMemberType(type, declaring.getBindings());
        return resolved.hasGenericTypes() ? resolved : resolved.getRawClass();
    }

    private static String nameOf(Parameter parameter) {
        JsonProperty property = parameter.getAnnotation(JsonProperty.class);
        if (property != null && !property.value().isEmpty()) {
            return property.value();
        }
        require(parameter.isNamePresent(), (Method) parameter.getDeclaringExecutable(),
                "has several parameters without names: compile with -parameters, add @JsonProperty, or take one record");
        return parameter.getName();
    }

    private static void require(boolean valid, Method method, String problem) {
        if (!valid) {
            throw new IllegalArgumentException(method.getDeclaringClass().getName() + "." + method.getName() + " " + problem);
        }
    }
}
