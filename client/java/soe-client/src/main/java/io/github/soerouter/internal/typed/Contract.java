package io.github.soerouter.internal.typed;

import io.github.soerouter.SoeApp;
import io.github.soerouter.internal.wire.Names;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;

/** The services that an interface describes. */
public final class Contract {
    private static final ClassValue<Contract> CACHE = new ClassValue<>() {
        @Override
        protected Contract computeValue(Class<?> type) {
            return new Contract(type);
        }
    };

    private final String app;
    private final Map<Method, Operation> byMethod = new HashMap<>();
    private final Map<String, Operation> byService = new TreeMap<>();

    private Contract(Class<?> type) {
        if (!type.isInterface()) {
            throw new IllegalArgumentException(type.getName() + " is not an interface");
        }
        SoeApp named = type.getAnnotation(SoeApp.class);
        app = named != null ? named.value() : type.getSimpleName().toLowerCase(Locale.ROOT);
        for (Method method : type.getMethods()) {
            if (Modifier.isAbstract(method.getModifiers()) && !isOfObject(method)) {
                add(Operation.of(type, method));
            }
        }
        if (byService.isEmpty()) {
            throw new IllegalArgumentException(type.getName() + " has no abstract method, and so no service");
        }
    }

    /** Returns the contract of an interface, or throws {@link IllegalArgumentException}. */
    public static Contract of(Class<?> type) {
        return CACHE.get(type);
    }

    /** Returns the app that a proxy calls unless it is given another. */
    public String app() {
        return app;
    }

    /** Returns one operation for each service. */
    public Collection<Operation> services() {
        return byService.values();
    }

    /** Returns the operation of a method, or null if it is no service. */
    Operation operation(Method method) {
        return byMethod.get(method);
    }

    private void add(Operation operation) {
        byMethod.put(operation.method(), operation);
        Operation other = byService.putIfAbsent(operation.service(), operation);
        // One method may be inherited from two interfaces.
        if (other != null && !haveOneSignature(other.method(), operation.method())) {
            throw new IllegalArgumentException("two methods of " + operation.method().getDeclaringClass().getName()
                    + " are the service " + Names.quote(operation.service()) + ": give one a name with @SoeMethod");
        }
    }

    private static boolean isOfObject(Method method) {
        return Arrays.stream(Object.class.getMethods()).anyMatch(own -> haveOneSignature(own, method));
    }

    private static boolean haveOneSignature(Method a, Method b) {
        return a.getName().equals(b.getName()) && Arrays.equals(a.getParameterTypes(), b.getParameterTypes());
    }
}
