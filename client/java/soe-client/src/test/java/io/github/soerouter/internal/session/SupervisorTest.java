package io.github.soerouter.internal.session;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.github.soerouter.Await;
import io.github.soerouter.Link;
import io.github.soerouter.Request;
import io.github.soerouter.SoeClient;
import io.github.soerouter.Status;
import io.github.soerouter.internal.calls.IncomingCall;
import io.github.soerouter.internal.net.Address;
import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Credentials;
import io.github.soerouter.internal.wire.Json;
import io.github.soerouter.internal.wire.Wire;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A real session, which a test can give a later time than the clock's. */
class SupervisorTest {
    private final CompletableFuture<IncomingCall> started = new CompletableFuture<>();

    private Supervisor connect(Link link, ObjectNode login) throws ExecutionException, InterruptedException {
        login.put("version", 1).withArray("/services").addObject().put("name", "work");
        SessionConfig config = new SessionConfig(Address.parseSeeds("ws://" + link.address()), AppAddress.parse(link.app),
                Credentials.parse(link.key), null, null, login, 1, 1, List.of());
        Supervisor supervisor = new Supervisor(config, session -> (call, details) -> {
            started.complete(call);
            return reason -> {};
        });
        supervisor.start().get();
        return supervisor;
    }

    private static void close(Supervisor supervisor) {
        supervisor.session().lock.run(supervisor.departure()::abort);
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aShutdownWithoutAClusterGivesUpOnlyIfItOwesNoAnswer(boolean owes) throws Exception {
        try (Link link = new Link(); SoeClient caller = link.direct().connect()) {
            Supervisor supervisor = connect(link, Json.object());
            Session session = supervisor.session();
            if (owes) {
                caller.callAsync(link.app, "work", Wire.EMPTY);
                Await.value(started);
            }
            link.fail();
            Await.until(() -> supervisor.status().state() == Status.State.RECONNECTING);
            session.lock.run(now -> {
                started.thenAccept(call -> session.provider.finish(call, Wire.EMPTY, null, now + 1));
                supervisor.departure().begin(now);
                supervisor.departure().tick(now + 60_000);
            });
            boolean ended = supervisor.departure().await(0);
            close(supervisor);
            assertEquals(!owes, ended);
        }
    }

    @Test
    @Timeout(30)
    void anUnexpectedFailureOfALoginDoesNotEndTheAttempts() throws Exception {
        AtomicInteger attempts = new AtomicInteger();
        @SuppressWarnings({"serial", "unchecked"})
        class FailsOnce extends ObjectNode {
            FailsOnce() {
                super(JsonNodeFactory.instance);
            }

            @Override
            public ObjectNode deepCopy() {
                if (attempts.incrementAndGet() == 1) {
                    throw new IllegalStateException("a failure that the test has planted");
                }
                return super.deepCopy();
            }
        }
        try (Link link = new Link()) {
            close(connect(link, new FailsOnce()));
            assertEquals(2, attempts.get());
        }
    }

    @Test
    void aSilentConnectionIsReplacedAtTheSameLeaderAndTheSessionGoesOn() throws IOException {
        List<String> reasons = new CopyOnWriteArrayList<>();
        try (Link link = new Link(); SoeClient soe = link.direct().seeds("ws://" + link.address()).handle("echo", Request::body)
                // With this interval the old connection would be given up only after 6 s.
                .heartbeat(Duration.ofSeconds(2)).grace(Duration.ofSeconds(30))
                .onStatus(status -> status.error().ifPresent(error -> reasons.add(error.reason()))).connect()) {
            long session = soe.status().session();
            link.silence();
            assertArrayEquals(new byte[] {7}, soe.call(link.app, "echo", new byte[] {7}));
            Await.until(() -> !reasons.isEmpty());
            assertEquals("the connection has gone silent", reasons.get(0));
            assertEquals(session, soe.status().session());
        }
    }
}
