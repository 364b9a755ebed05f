package io.github.soerouter.internal.typed;

import io.github.soerouter.CallOptions;
import io.github.soerouter.Codec;
import io.github.soerouter.SoeClient;
import io.github.soerouter.SoeException;
import io.github.soerouter.SoeMethod;
import io.github.soerouter.internal.client.CancellableFuture;
import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Proxy;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;

/** Turns the calls of an interface's methods into calls of services. */
public final class ProxyHandler implements InvocationHandler {
    private final Contract contract;
    private final SoeClient client;
    private final Codec codec;
    private final String target;
    private final CallOptions options;

    private ProxyHandler(Contract contract, SoeClient client, Codec codec, String target, CallOptions options) {
        this.contract = contract;
        this.client = client;
        this.codec = codec;
        this.target = Objects.requireNonNull(target, "target");
        this.options = Objects.requireNonNull(options, "options");
    }

    /** Makes a proxy, or throws {@link IllegalArgumentException} if the interface cannot be a contract. */
    public static <T> T proxy(Class<T> type, SoeClient client, Codec codec, String target, CallOptions options) {
        Contract contract = Contract.of(type);
        contract.services().forEach(operation -> operation.check(codec));
        return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type},
                new ProxyHandler(contract, client, codec, target, options)));
    }

    @Override
    public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
        Operation operation = contract.operation(method);
        if (operation != null) {
            return operation.async() ? callAsync(operation, arguments) : call(operation, arguments);
        }
        if (method.isDefault()) {
            return invokeDefault(proxy, method, arguments);
        }
        return switch (method.getName()) {
            case "equals" -> proxy == arguments[0];
            case "hashCode" -> System.identityHashCode(proxy);
            default -> "SOE proxy for " + target;
        };
    }

    private static Object invokeDefault(Object proxy, Method method, Object[] arguments) throws Throwable {
        Class<?> type = method.getDeclaringClass();
        if (Modifier.isPublic(type.getModifiers())) {
            return InvocationHandler.invokeDefault(proxy, method, arguments);
        }
        // The standard way refuses an interface that this class cannot see.
        ProxyHandler.class.getModule().addReads(type.getModule());
        return MethodHandles.privateLookupIn(type, MethodHandles.lookup()).unreflectSpecial(method, type).asFixedArity().bindTo(proxy)
                .invokeWithArguments(arguments == null ? new Object[0] : arguments);
    }

    private Object call(Operation operation, Object[] arguments) {
        byte[] body = encode(operation, arguments);
        if (operation.kind() == SoeMethod.Kind.SEND) {
            client.send(target, operation.service(), body, options);
        } else if (operation.kind() == SoeMethod.Kind.POST) {
            client.post(target, operation.service(), body, options);
        } else {
            return decode(operation, client.call(target, operation.service(), body, options));
        }
        return null;
    }

    private CompletableFuture<?> callAsync(Operation operation, Object[] arguments) {
        try {
            byte[] body = encode(operation, arguments);
            return operation.kind() == SoeMethod.Kind.POST ? client.postAsync(target, operation.service(), body, options)
                    : CancellableFuture.map(client.callAsync(target, operation.service(), body, options),
                            answer -> decode(operation, answer));
        } catch (SoeException e) {
            return CompletableFuture.failedFuture(e);
        }
    }

    private byte[] encode(Operation operation, Object[] arguments) {
        try {
            return operation.encodeArguments(codec, arguments);
        } catch (IOException | RuntimeException e) {
            throw new SoeException(SoeException.BAD_REQUEST,
                    "encoding the request to " + target + "/" + operation.service() + ": " + JsonCodec.describe(e), false, null, e);
        }
    }

    private Object decode(Operation operation, byte[] answer) {
        try {
            return operation.result() == null ? null : codec.decode(answer, operation.result());
        } catch (IOException | RuntimeException e) {
            throw new SoeException(SoeException.BAD_ANSWER,
                    "decoding the answer of " + target + "/" + operation.service() + ": " + JsonCodec.describe(e), true, null, e);
        }
    }
}
