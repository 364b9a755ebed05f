package io.github.soerouter;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

class EndpointsTest {
    private static final byte[] HI = Await.bytes("hi");

    private final Node.App app = Node.shared().addApp();
    private final String ann = "ann@" + app.name();

    @Test
    void theFirstKeyMayComeFromTheSourceAndNamesTheEndpoint() {
        SoeClientBuilder builder = SoeClient.builder().seeds(Node.shared().address).handle("who", request -> Await.bytes(request.caller()));
        assertThrows(IllegalArgumentException.class, () -> EndpointKey.of(ann, Instant.MAX).sign(app.key()));
        EndpointKey lasting = EndpointKey.of(ann, Instant.parse("9999-01-01T00:00:00Z")).list(true);
        try (SoeClient soe = builder.renewKey(() -> lasting.sign(app.key())).connect()) {
            assertEquals(ann, Await.text(soe.call(ann, "who", HI)));
            assertTrue(soe.presence(ann).since().isPresent());
            assertEquals(Optional.empty(), soe.presence("nobody@" + app.name()).since());
        }
        SoeException failure = Await.failure(SoeException.BAD_CREDENTIALS, builder.renewKey(() -> {
            throw new IOException("signed out");
        })::connect);
        assertTrue(failure.reason().contains("signed out"), failure.reason());
    }

    @Test
    void aServiceThatWasNeverOfferedFailsByWhetherTheEndpointIsOnline() {
        try (SoeClient soe = app.builder().app(ann).handle("other", Request::body).connect()) {
            Await.failure(SoeException.NO_SERVICE, () -> soe.call(ann, "never", HI));
            Await.failure(SoeException.OFFLINE, () -> soe.call("bob@" + app.name(), "never", HI));
            assertEquals(List.of(), soe.broadcast("*@" + app.name(), "never", HI, CallOptions.DEFAULT));
        }
    }

    @Test
    void aPostThatIsNotTakenGoesToItsFallbackWithItsHeaders() {
        CompletableFuture<Request> pushed = new CompletableFuture<>();
        try (SoeClient soe = app.builder().handle("push", request -> {
            pushed.complete(request);
            return null;
        }).connect()) {
            Await.value(soe.postAsync(ann, "message", HI,
                    CallOptions.DEFAULT.withHeader("soe-fallback", "mine").withFallback(app.name(), "push", Duration.ofMillis(100))));
            assertEquals(Optional.of(ann), Await.value(pushed).delivery().orElseThrow().fallbackFor());
            assertEquals(Map.of("soe-fallback", "mine"), Await.value(pushed).headers());
        }
    }

    @Test
    void aWatchWithoutAChangeEndsEmptyAndGoesOn() {
        try (SoeClient watcher = app.builder().connect()) {
            PresenceWatch watch = watcher.watchEndpoints(app.name(), watcher.listEndpoints(app.name(), EndpointQuery.ALL).revision());
            assertEquals(Optional.empty(), watch.next(Duration.ofMillis(10)));
            app.builder().app(ann).connect().close();
            assertTrue(watch.next(Duration.ofSeconds(Long.MAX_VALUE)).orElseThrow().online());
            assertFalse(watch.next(Duration.ofSeconds(30)).orElseThrow().online());
        }
    }
}
