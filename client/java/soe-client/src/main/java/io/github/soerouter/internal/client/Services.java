package io.github.soerouter.internal.client;

import com.fasterxml.jackson.databind.node.ObjectNode;
import io.github.soerouter.AsyncHandler;
import io.github.soerouter.Codec;
import io.github.soerouter.StreamHandler;
import io.github.soerouter.internal.typed.Contract;
import io.github.soerouter.internal.typed.MethodHandler;
import io.github.soerouter.internal.typed.Operation;
import io.github.soerouter.internal.wire.Names;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** The services that a builder has been given. */
public final class Services {
    /** Each handler is made when the client is, since only then is the codec known. */
    private final Map<String, Function<Codec, AsyncHandler>> handlers = new LinkedHashMap<>();
    private final Map<String, StreamHandler> streamHandlers = new LinkedHashMap<>();
    private final Set<String> idempotent = new LinkedHashSet<>();

    /** Adds a handler of calls. */
    public void addHandler(String service, AsyncHandler handler) {
        Objects.requireNonNull(handler, "handler");
        add(handlers, service, codec -> handler);
    }

    /** Adds a handler of streams. */
    public void addStreamHandler(String service, StreamHandler handler) {
        add(streamHandlers, service, Objects.requireNonNull(handler, "handler"));
    }

    /** Adds a handler for each method of an interface. */
    public void addContract(Class<?> contract, Object implementation) {
        Settings.require(contract.isInstance(implementation), "the implementation is not a " + contract.getName());
        for (Operation operation : Contract.of(contract).services()) {
            add(handlers, operation.service(), codec -> new MethodHandler(operation, implementation, codec));
            if (operation.idempotent()) {
                idempotent.add(operation.service());
            }
        }
    }

    /** Declares services safe to run twice. */
    public void markIdempotent(List<String> services) {
        idempotent.addAll(services);
    }

    boolean isEmpty() {
        return handlers.isEmpty() && streamHandlers.isEmpty();
    }

    Map<String, AsyncHandler> handlers(Codec codec) {
        return handlers.entrySet().stream().collect(Collectors.toMap(Map.Entry::getKey, entry -> entry.getValue().apply(codec)));
    }

    Map<String, StreamHandler> streamHandlers() {
        return Map.copyOf(streamHandlers);
    }

    /** Lists the services in a LOGIN_REQ. */
    void describe(ObjectNode login) {
        idempotent.forEach(name -> Settings.require(handlers.containsKey(name), Names.quote(name) + " is idempotent, but has no handler"));
        Stream.concat(handlers.keySet().stream(), streamHandlers.keySet().stream()).distinct().forEach(name ->
                login.withArray("/services").addObject().put("name", name).put("idempotent", idempotent.contains(name)));
    }

    private static <T> void add(Map<String, T> table, String service, T handler) {
        Settings.require(!table.containsKey(Names.service(service)), "the service " + Names.quote(service) + " has a handler already");
        table.put(service, handler);
    }
}
