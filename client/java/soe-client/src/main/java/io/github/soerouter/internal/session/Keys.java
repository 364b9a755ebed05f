package io.github.soerouter.internal.session;

import com.fasterxml.jackson.databind.JsonNode;
import io.github.soerouter.SoeException;
import io.github.soerouter.internal.calls.ControlRequests;
import io.github.soerouter.internal.net.Backoff;
import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Credentials;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Json;
import io.github.soerouter.internal.wire.Wire;
import java.lang.System.Logger.Level;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.function.LongConsumer;
import java.util.function.Supplier;

/** The client's key. It renews an endpoint's before it expires, and replaces one that the cluster has refused. */
final class Keys {
    private static final long MIN_RETRY = 250;
    private static final long MAX_RETRY = TimeUnit.HOURS.toMillis(1);
    private static final long MAX_REFUSED_RETRY = 20_000;
    /** A longer life is scheduled as this, so that no sum of times overflows. */
    private static final long MAX_LIFE = TimeUnit.DAYS.toSeconds(3650);

    private final Callable<String> source;
    private final Session session;
    private final LongConsumer alarm;
    private final Owner owner;
    private AppAddress self;
    private Credentials key;
    /** When the key stops working, and when the source is to be asked next. */
    private long validUntil = Long.MAX_VALUE;
    private long askAt = Long.MAX_VALUE;
    private boolean asking;
    /** The RENEW that is under way, or null. */
    private ControlRequests.Pending renewal;
    /** How often the cluster has refused a key since the last login. */
    private int refusals;
    /** Whether the next login waits for the source's answer. */
    private boolean awaited;

    /** The owner of the session. */
    interface Owner {
        long sessionId();

        /** Tells that the source has been asked for a key to log in with. The failure is null if it gave a new one. */
        void onKeyForLogin(Failure failure, long now);
    }

    Keys(SessionConfig config, Session session, LongConsumer alarm, Owner owner, long now) {
        this.source = config.renewKey();
        this.self = config.self();
        this.session = session;
        this.alarm = alarm;
        this.owner = owner;
        if (config.key() == null) {
            awaited = true;
            askAt = now;
        } else {
            adopt(config.key(), now);
        }
    }

    AppAddress self() {
        return self;
    }

    /** Returns the key, which is null until the source has given the first. */
    Credentials current() {
        return key;
    }

    boolean canRenew() {
        return source != null;
    }

    boolean isAwaited() {
        return awaited;
    }

    void onLogin(long now) {
        refusals = 0;
        // The cluster may take a key after all, for which the source has had no replacement.
        if (askAt == Long.MAX_VALUE && key.certificate() != null && validUntil > now) {
            askAt = now + timeToRenew(validUntil - now);
        }
    }

    /** Has the source asked for another key. It returns whether this is the first refusal, whose login waits for that. */
    boolean onRefused(long now) {
        if (renewal != null) {
            session.control.cancel(renewal);
            renewal = null;
        }
        awaited = refusals == 0;
        askAt = Math.min(askAt, awaited ? now : now + Backoff.pause(1000, MAX_REFUSED_RETRY, refusals - 1));
        refusals++;
        alarm.accept(askAt);
        return awaited;
    }

    /** Takes the notice that the app's key is being rotated. It may have crossed a renewal, so its key is checked. */
    void onRotation(JsonNode notice, long now) {
        if (key.certificate() != null && key.certificate().isSignedBy(notice.path("app_key").asText())) {
            long left = notice.path("within_ms").asLong();
            validUntil = Math.min(validUntil, now + left);
            askAt = Math.min(askAt, now + timeToRenew(left));
            alarm.accept(askAt);
        }
    }

    void tick(long now) {
        if (source == null || asking || renewal != null) {
            return;
        }
        if (now < askAt) {
            alarm.accept(askAt);
            return;
        }
        asking = true;
        AppAddress expected = self;
        session.lock.workers().defer(() -> ask(expected));
    }

    /** Runs without the lock, since the source is the user's code. */
    private void ask(AppAddress expected) {
        Credentials next = null;
        String problem = null;
        try {
            next = Credentials.parse(Objects.requireNonNull(source.call(), "it returned null"));
            if (next.certificate() == null || expected != null && !expected.equals(next.certificate().address())) {
                problem = "it gave a key that is not this endpoint's";
            }
        } catch (Exception | Error e) {
            problem = e.toString();
        }
        Credentials given = next;
        String failure = problem;
        session.lock.run(now -> onAnswer(given, failure, now));
    }

    private void onAnswer(Credentials next, String problem, long now) {
        asking = false;
        boolean forLogin = key == null || refusals > 0;
        boolean same = problem == null && key != null && key.certificate() != null
                && key.certificate().text().equals(next.certificate().text());
        if (problem != null || same) {
            Failure failure = Failure.notRun(SoeException.BAD_CREDENTIALS, "renewKey failed: " + (same ? "it gave the same key" : problem));
            onNotRenewed(failure, now);
            if (forLogin) {
                awaited = false;
                askAt = Long.MAX_VALUE;
                owner.onKeyForLogin(failure, now);
            }
        } else if (forLogin) {
            awaited = false;
            adopt(next, now);
            owner.onKeyForLogin(null, now);
        } else {
            renew(next, now);
        }
    }

    private void renew(Credentials next, long now) {
        Supplier<JsonNode> body = () -> Json.object().put("certificate", next.certificate().text())
                .put("signature", next.signLogin(self, ByteBuffer.allocate(Long.BYTES).putLong(owner.sessionId()).array()));
        renewal = session.control.request(Wire.RENEW, body, Long.MAX_VALUE, now, (answer, failure, at) -> {
            renewal = null;
            if (failure == null) {
                adopt(next, at);
            } else if (!failure.is(SoeException.CLOSED)) {
                onNotRenewed(failure, at);
            }
        });
    }

    private void onNotRenewed(Failure failure, long now) {
        askAt = now + Math.max(MIN_RETRY, Math.min(MAX_RETRY, (validUntil - now) / 4));
        alarm.accept(askAt);
        session.lock.workers().defer(() -> Log.LOGGER.log(Level.WARNING, "The endpoint's key was not renewed: " + failure.message()));
    }

    private void adopt(Credentials next, long now) {
        key = next;
        if (next.certificate() != null) {
            self = next.certificate().address();
            Duration life = Duration.between(Instant.now(), next.certificate().expires());
            long left = life.isNegative() ? 0 : life.toSeconds() > MAX_LIFE ? MAX_LIFE * 1000 : life.toMillis();
            validUntil = now + left;
            // A key that is over already is replaced when the cluster refuses it, which paces the source.
            askAt = left == 0 ? Long.MAX_VALUE : now + Math.max(MIN_RETRY, timeToRenew(left));
            alarm.accept(askAt);
        }
    }

    private static long timeToRenew(long left) {
        return left <= 0 ? 0 : Backoff.between(left * 6 / 10, left * 7 / 10);
    }
}
