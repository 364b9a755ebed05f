package io.github.soerouter.internal.client;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.github.soerouter.EndpointPage;
import io.github.soerouter.EndpointQuery;
import io.github.soerouter.Presence;
import io.github.soerouter.PresenceWatch;
import io.github.soerouter.SoeException;
import io.github.soerouter.internal.calls.ControlRequests;
import io.github.soerouter.internal.net.MonotonicClock;
import io.github.soerouter.internal.session.Session;
import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Json;
import io.github.soerouter.internal.wire.Names;
import io.github.soerouter.internal.wire.Wire;
import java.time.Duration;
import java.time.Instant;
import java.time.OffsetDateTime;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;
import java.util.function.Supplier;

/** The control requests that a user's thread waits for. */
final class Queries {
    /** The router cannot be told that a watch was given up, so each of its waits is short. */
    private static final long MAX_WATCH_WAIT = 10_000;
    /** How long the answer to a watch may take beyond its wait. */
    private static final long WATCH_MARGIN = 1000;

    private final Session session;
    private final long timeout;

    Queries(Session session, long timeout) {
        this.session = session;
        this.timeout = timeout;
    }

    Presence presence(AppAddress endpoint) {
        Settings.require(endpoint.isNamed(), "presence needs an endpoint's address, which is NAME@APP");
        ObjectNode body = Json.object().put("app", endpoint.app());
        body.putArray("names").add(endpoint.endpoint());
        JsonNode found = ask(Wire.PRESENCE, () -> body, timeout).path("endpoints").path(0);
        return found.isMissingNode() ? new Presence(endpoint.endpoint(), false, Optional.empty(), 0) : presenceOf(found);
    }

    EndpointPage list(String app, EndpointQuery query) {
        Settings.require(query.limit() >= 0, "a page's limit is negative");
        ObjectNode body = Json.object().put("app", app).put("prefix", query.prefix()).put("online_only", query.onlineOnly())
                .put("after", query.after()).put("limit", query.limit());
        JsonNode page = ask(Wire.PRESENCE, () -> body, timeout);
        List<Presence> endpoints = new ArrayList<>();
        page.path("endpoints").forEach(entry -> endpoints.add(presenceOf(entry)));
        Optional<EndpointQuery> next = Optional.of(page.path("after").asText()).filter(after -> !after.isEmpty())
                .map(query::withAfter);
        return new EndpointPage(List.copyOf(endpoints), page.path("revision").asLong(), next);
    }

    PresenceWatch watch(String app, long revision) {
        return new PresenceWatch() {
            private final Deque<Presence> changes = new ArrayDeque<>();
            private long after = revision;

            @Override
            public Optional<Presence> next(Duration time) {
                long until = MonotonicClock.now() + TimeUnit.NANOSECONDS.convert(time) / 1_000_000;
                for (boolean first = true; changes.isEmpty() && (first || MonotonicClock.now() < until); first = false) {
                    fetch(Math.min(until, MonotonicClock.now() + MAX_WATCH_WAIT));
                }
                return Optional.ofNullable(changes.poll());
            }

            private void fetch(long until) {
                LongSupplier left = () -> Math.max(0, until - MonotonicClock.now());
                try {
                    ask(Wire.WATCH, () -> Json.object().put("app", app).put("after", after).put("wait_ms", left.getAsLong()),
                            left.getAsLong() + WATCH_MARGIN).path("changes").forEach(change -> changes.add(presenceOf(change)));
                } catch (SoeException e) {
                    if (!e.code().equals(SoeException.DEADLINE)) {
                        throw e;
                    }
                }
                if (!changes.isEmpty()) {
                    after = changes.peekLast().revision();
                }
            }
        };
    }

    /** Returns the numbers of an app's instances, of which there is at least one. */
    List<Integer> instances(String app, String service, long timeoutMillis) {
        ObjectNode body = Json.object();
        body.putArray("apps").add(app);
        body.putArray("check").add(app + "/" + service);
        JsonNode answer = ask(Wire.RELOAD, () -> body, timeoutMillis);
        if (!answer.path("denied").isEmpty()) {
            throw Failure.notRun(SoeException.NOT_AUTHORIZED, "this client may not call " + app + "/" + service).toException();
        }
        List<Integer> numbers = new ArrayList<>();
        answer.path("apps").path(0).path("instances").forEach(number -> numbers.add(number.asInt()));
        if (numbers.isEmpty()) {
            throw Failure.notRun(SoeException.NOT_FOUND, "there is no instance of app " + Names.quote(app)).toException();
        }
        return numbers;
    }

    /** Makes a request, and waits for its answer. */
    JsonNode ask(int code, Supplier<JsonNode> body, long timeoutMillis) {
        CompletableFuture<JsonNode> result = new CompletableFuture<>();
        ControlRequests.Reply reply = (answer, failure, now) -> {
            if (failure == null) {
                result.complete(answer);
            } else {
                result.completeExceptionally(failure.toException());
            }
        };
        ControlRequests.Pending request = session.lock.get(now -> session.request(code, body, now + timeoutMillis, now, reply));
        try {
            return result.get();
        } catch (ExecutionException e) {
            throw Errors.rethrown(e);
        } catch (InterruptedException e) {
            session.lock.run(now -> session.control.cancel(request));
            throw Errors.interrupted(e, false);
        }
    }

    private static Presence presenceOf(JsonNode entry) {
        Optional<Instant> since = Optional.ofNullable(entry.path("since").textValue()).map(text -> OffsetDateTime.parse(text).toInstant());
        return new Presence(entry.path("name").asText(), entry.path("online").asBoolean(), since, entry.path("revision").asLong());
    }
}
