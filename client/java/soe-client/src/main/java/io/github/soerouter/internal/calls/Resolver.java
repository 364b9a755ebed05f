package io.github.soerouter.internal.calls;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.github.soerouter.CallOptions;
import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Json;
import io.github.soerouter.internal.wire.Names;
import io.github.soerouter.internal.wire.Wire;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Finds the ids of apps and services for calls, and keeps those calls in order that have one. */
final class Resolver {
    /** A look-up ends after this time, and is made again if calls still wait for it. */
    private static final long LOOKUP_TIME = 5000;

    private final ControlRequests control;
    private final Caller caller;
    private final Map<String, AppIds> cache = new HashMap<>();
    private final Map<Query, Lookup> lookups = new HashMap<>();
    /** The calls that are unresolved or come after such a call, for each order that they must keep. */
    private final Map<Order, Deque<OutgoingCall>> ordered = new HashMap<>();
    /** The PRESENCE requests that decide the errors of calls to endpoints. */
    private final Map<OutgoingCall, ControlRequests.Pending> presenceChecks = new HashMap<>();

    private record AppIds(int id, Map<String, Integer> services) {}

    /** What a RELOAD asks. With {@code create}, a service that has never been online is given an id. */
    private record Query(String app, String service, boolean create) {
        JsonNode body() {
            ObjectNode body = Json.object().put("reports_unsent", true);
            if (!create) {
                body.putArray("apps").add(app);
            }
            body.putArray(create ? "services" : "check").add(app + "/" + service);
            return body;
        }
    }

    /** The calls to one app with one key, or with a null key its posts. */
    private record Order(String app, String key) {}

    private static final class Lookup {
        /** The calls that the answer may fail. */
        final List<OutgoingCall> asked = new ArrayList<>();
        /** The calls that were made after the request. A service may have come since, so a negative answer is not theirs. */
        final List<OutgoingCall> later = new ArrayList<>();
        ControlRequests.Pending request;
    }

    Resolver(ControlRequests control, Caller caller) {
        this.control = control;
        this.caller = caller;
    }

    /** Passes a call back to the caller once it has its ids and is next in its order, or fails it. */
    void resolve(OutgoingCall call, long now) {
        Query missing = fillIds(call);
        Order order = call.isPost() ? new Order(call.target.app(), null)
                : call.key.length > 0 ? new Order(call.target.app(), call.options.orderKey()) : null;
        if (order != null && (missing != null || ordered.containsKey(order))) {
            ordered.computeIfAbsent(order, o -> new ArrayDeque<>()).add(call);
        } else if (missing == null) {
            caller.enqueue(call, now);
        }
        if (missing != null) {
            await(missing, List.of(call), now);
        }
    }

    /** Passes on the calls that no unresolved call precedes any longer. */
    void releaseOrdered(long now) {
        for (Iterator<Deque<OutgoingCall>> orders = ordered.values().iterator(); orders.hasNext();) {
            Deque<OutgoingCall> calls = orders.next();
            while (!calls.isEmpty() && (calls.peek().serviceId != 0 || calls.peek().state == OutgoingCall.State.DONE)) {
                OutgoingCall call = calls.poll();
                if (call.state != OutgoingCall.State.DONE) {
                    caller.enqueue(call, now);
                }
            }
            if (calls.isEmpty()) {
                orders.remove();
            }
        }
    }

    /** Forgets the ids that an error of the router's puts in doubt. */
    void onRouterError(OutgoingCall call, Failure failure) {
        if (failure.is(SoeException.NOT_FOUND) || failure.is(SoeException.NO_SERVICE) || failure.is(SoeException.NOT_AUTHORIZED)) {
            cache.remove(call.target.app());
            call.options.fallback().ifPresent(fallback -> cache.remove(fallback.app()));
        }
    }

    /** Forgets all ids and calls. */
    void reset() {
        cache.clear();
        ordered.clear();
        lookups.values().forEach(lookup -> control.cancel(lookup.request));
        lookups.clear();
        presenceChecks.values().forEach(control::cancel);
        presenceChecks.clear();
    }

    /** Gives a call its ids from the cache, or returns what must be looked up first. */
    private Query fillIds(OutgoingCall call) {
        call.serviceId = 0;
        AppIds app = cache.get(call.target.app());
        Integer serviceId = app == null ? null : app.services.get(call.service);
        if (serviceId == null) {
            return new Query(call.target.app(), call.service, call.waits());
        }
        CallOptions.Fallback fallback = call.options.fallback().orElse(null);
        if (fallback != null) {
            if (!isCached(fallback.app(), fallback.service())) {
                return new Query(fallback.app(), fallback.service(), true);
            }
            AppIds other = cache.get(fallback.app());
            call.encodeHeaders(other.id + " " + other.services.get(fallback.service()) + " " + fallback.after().toMillis());
        }
        call.appId = app.id;
        call.serviceId = serviceId;
        return null;
    }

    private boolean isCached(String app, String service) {
        return cache.containsKey(app) && cache.get(app).services.containsKey(service);
    }

    private void await(Query query, List<OutgoingCall> calls, long now) {
        if (lookups.containsKey(query)) {
            lookups.get(query).later.addAll(calls);
            return;
        }
        Lookup lookup = new Lookup();
        lookup.asked.addAll(calls);
        lookups.put(query, lookup);
        lookup.request = control.request(Wire.RELOAD, query::body, now + LOOKUP_TIME, now,
                (answer, failure, at) -> onLookup(query, answer, failure, at));
    }

    private void onLookup(Query query, JsonNode answer, Failure failure, long now) {
        Lookup lookup = lookups.remove(query);
        Failure verdict = answer != null ? store(query, answer) : failure.is(SoeException.DEADLINE) ? null : failure;
        if (verdict == null) {
            lookup.later.addAll(0, lookup.asked);
        } else {
            // An app's instances say nothing of its endpoints, so those calls need a second look.
            boolean onlyLacksService = answer != null && answer.path("denied").isEmpty() && cache.containsKey(query.app);
            for (OutgoingCall call : lookup.asked) {
                if (call.state != OutgoingCall.State.DONE && onlyLacksService && call.target.isNamed()) {
                    failForEndpoint(call, now);
                } else {
                    fail(call, verdict, now);
                }
            }
        }
        retry(lookup.later, now);
        releaseOrdered(now);
    }

    private void retry(List<OutgoingCall> calls, long now) {
        Map<Query, List<OutgoingCall>> again = new LinkedHashMap<>();
        for (OutgoingCall call : calls) {
            if (call.state == OutgoingCall.State.DONE) {
                continue;
            }
            Query missing = fillIds(call);
            if (missing != null) {
                again.computeIfAbsent(missing, query -> new ArrayList<>()).add(call);
            } else if (!call.isPost() && call.key.length == 0) {
                caller.enqueue(call, now);
            }
        }
        again.forEach((query, waiting) -> await(query, waiting, now));
    }

    /** Caches an answer, and returns why it does not have the service, or null if it does. */
    private Failure store(Query query, JsonNode answer) {
        if (!answer.path("denied").isEmpty()) {
            return Failure.notRun(SoeException.NOT_AUTHORIZED, "this client may not call " + query.app + "/" + query.service);
        }
        JsonNode app = answer.path("apps").path(0);
        if (app.isMissingNode()) {
            cache.remove(query.app);
            return Failure.notRun(SoeException.NOT_FOUND, "there is no app " + Names.quote(query.app));
        }
        Map<String, Integer> services = new HashMap<>();
        app.path("services").forEach(service -> services.put(service.path("name").asText(), service.path("id").asInt()));
        cache.put(query.app, new AppIds(app.path("id").asInt(), services));
        if (services.containsKey(query.service)) {
            return null;
        }
        return app.path("instances").isEmpty()
                ? Failure.notRun(SoeException.NOT_FOUND, "app " + Names.quote(query.app) + " has no instance")
                : noService(query.app, query.service);
    }

    /** Ends a call to a service that no endpoint of the app has ever offered. Its error depends on whether the endpoint is online. */
    private void failForEndpoint(OutgoingCall call, long now) {
        if (call.target.endpoint().equals(AppAddress.ALL)) {
            caller.answerUnsent(call, now);
            return;
        }
        ObjectNode body = Json.object().put("app", call.target.app());
        body.putArray("names").add(call.target.endpoint());
        presenceChecks.put(call, control.request(Wire.PRESENCE, () -> body, call.deadline, now, (answer, failure, at) -> {
            presenceChecks.remove(call);
            if (answer != null && answer.path("endpoints").path(0).path("online").asBoolean()) {
                fail(call, noService(call.target.toString(), call.service), at);
            } else if (failure != null && (failure.is(SoeException.UNSUPPORTED) || failure.is(SoeException.DEADLINE))) {
                fail(call, failure, at);
            } else {
                fail(call, Failure.notRun(SoeException.OFFLINE, "endpoint " + Names.quote(call.target.toString()) + " is offline"), at);
            }
        }));
    }

    private static Failure noService(String target, String service) {
        return Failure.notRun(SoeException.NO_SERVICE, Names.quote(target) + " has no service " + Names.quote(service));
    }

    private void fail(OutgoingCall call, Failure failure, long now) {
        if (call.state == OutgoingCall.State.RESOLVING) {
            caller.failUnsent(call, failure, now);
        }
    }
}
