package io.github.soerouter.spring;

import io.github.soerouter.SoeClient;
import io.github.soerouter.SoeException;
import io.github.soerouter.Status;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.springframework.aop.support.AopUtils;
import org.springframework.util.ReflectionUtils;

/**
 * Stands for a client that does not exist yet. A client needs its service beans when it logs in, and those beans may need
 * the client or its proxies, so beans are given stand-ins that forward to whichever client is connected.
 */
final class DeferredClient {
    private static final Status NOT_CONNECTED = new Status(Status.State.CLOSED, 0, 0, "", Optional.empty());

    private final SoeClient standIn = proxy(SoeClient.class, this::invokeClient);
    /** The proxies that were made before the login, and whose contracts it checks. */
    private final Queue<Reference> unchecked = new ConcurrentLinkedQueue<>();
    private volatile SoeClient client;

    /** Returns the client that beans are given. */
    SoeClient standIn() {
        return standIn;
    }

    /** Forwards to this client from now on. It throws if a proxy has been made of an interface that is no contract. */
    void attach(SoeClient connected) {
        client = connected;
        for (Reference reference = unchecked.poll(); reference != null; reference = unchecked.poll()) {
            reference.target();
        }
    }

    private SoeClient current() {
        SoeClient connected = client;
        if (connected == null) {
            throw new SoeException(SoeException.UNAVAILABLE, "the client logs in once all beans have been made: "
                    + "call from an ApplicationRunner, not from a constructor or an init method", false, null, null);
        }
        return connected;
    }

    private Object invokeClient(Method method, Object[] arguments) throws Throwable {
        if (method.getName().equals("status") && client == null) {
            return NOT_CONNECTED;
        }
        if (!method.getName().equals("proxy")) {
            return AopUtils.invokeJoinpointUsingReflection(current(), method, arguments);
        }
        Reference reference = new Reference(method, arguments);
        Object proxy = proxy((Class<?>) arguments[0], reference);
        if (client == null) {
            unchecked.add(reference);
        } else {
            reference.target();
        }
        return proxy;
    }

    /** Makes a proxy that answers the methods of {@code Object} itself, so that it can be logged before the login. */
    private static <T> T proxy(Class<T> type, Forwarder forwarder) {
        return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, (proxy, method, arguments) -> {
            if (method.getDeclaringClass() != Object.class) {
                return forwarder.forward(method, arguments);
            }
            return switch (method.getName()) {
                case "equals" -> proxy == arguments[0];
                case "hashCode" -> System.identityHashCode(proxy);
                default -> "SOE proxy of " + type.getName();
            };
        }));
    }

    private interface Forwarder {
        Object forward(Method method, Object[] arguments) throws Throwable;
    }

    private record Binding(SoeClient client, Object proxy) {}

    /** A call of {@code SoeClient.proxy}, which is repeated on each new client, as after a restart of the context. */
    private final class Reference implements Forwarder {
        private final Method factory;
        private final Object[] factoryArguments;
        private volatile Binding binding;

        Reference(Method factory, Object[] factoryArguments) {
            this.factory = factory;
            this.factoryArguments = factoryArguments;
        }

        @Override
        public Object forward(Method method, Object[] arguments) throws Throwable {
            return AopUtils.invokeJoinpointUsingReflection(target(), method, arguments);
        }

        Object target() {
            SoeClient connected = current();
            Binding bound = binding;
            if (bound == null || bound.client() != connected) {
                bound = new Binding(connected, ReflectionUtils.invokeMethod(factory, connected, factoryArguments));
                binding = bound;
            }
            return bound.proxy();
        }
    }
}
