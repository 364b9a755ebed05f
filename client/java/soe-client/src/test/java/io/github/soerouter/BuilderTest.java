package io.github.soerouter;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.time.Duration;
import java.time.Instant;
import java.util.Set;
import javax.net.ssl.SSLContext;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledForJreRange;
import org.junit.jupiter.api.condition.JRE;
import org.junit.jupiter.api.function.Executable;

class BuilderTest {
    private static SoeClientBuilder valid() {
        return SoeClient.builder().seeds(Node.shared().address).app("shop").key("key");
    }

    private static void assertRefused(String reason, Executable action) {
        String message = assertThrows(IllegalArgumentException.class, action).getMessage();
        assertTrue(message.contains(reason), message);
    }

    @Test
    void aBadSettingIsRefusedBeforeAnyDial() {
        assertRefused("seeds are required", () -> SoeClient.builder().app("shop").key("key").connect());
        assertRefused("a key is required", () -> SoeClient.builder().seeds(Node.shared().address).app("shop").connect());
        assertRefused("app is required", () -> valid().app("").connect());
        assertRefused("a seed is null", () -> valid().seeds((String) null));
        assertRefused("key is null", () -> valid().key(null));
        assertRefused("the key is empty", () -> valid().key(" \n"));
        assertRefused("not the name of an app", () -> valid().app("my shop").connect());
        assertRefused("window must be", () -> valid().window(-1));
        assertRefused("is wss://", () -> valid().seeds("ws://" + Node.shared().gateway).tls(SSLContext.getDefault()).connect());
        assertRefused("heartbeat must be", () -> valid().heartbeat(Duration.ofMillis(99)));
        assertRefused("timeout must be", () -> valid().timeout(Duration.ofSeconds(Long.MAX_VALUE)));
        assertRefused("not a label", () -> valid().label("zone", "a,b"));
        assertRefused("for an instance", () -> valid().standby(true).connect());
        assertRefused("for an endpoint", () -> valid().several(true).connect());
        assertRefused("cannot provide", () -> valid().app("ann@shop").callOnly(true).handle("a", Request::body).connect());
        assertRefused("has no handler", () -> valid().idempotent("missing").connect());
        assertRefused("has a handler already", () -> valid().handle("a", Request::body).handle("a", Request::body));
        assertRefused("the key is for ann@shop", () -> valid().key(EndpointKey.of("ann@shop", Instant.now()).sign("key")).connect());
    }

    @Test
    void aWrongKeyAndATakenInstanceNumberFailTheLogin() {
        Node.App app = Node.shared().addApp();
        Await.failure(SoeException.BAD_CREDENTIALS, () -> app.builder().key("wrong").connect());
        try (SoeClient first = app.builder().handle("a", Request::body).instance(7).connect()) {
            assertEquals(7, first.status().instance());
            Await.failure(SoeException.CONFLICT, () -> app.builder().handle("a", Request::body).instance(7).connect());
        }
    }

    @Test
    void aSeedThatIsNoNodeIsNamedInTheError() throws IOException {
        try (ServerSocket server = new ServerSocket(0, 50, InetAddress.getByName("127.0.0.1"))) {
            String seed = "127.0.0.1:" + server.getLocalPort();
            SoeException failure = Await.failure(SoeException.UNAVAILABLE,
                    () -> valid().seeds(seed).connectTimeout(Duration.ofMillis(100)).connect());
            assertTrue(failure.reason().contains(seed + ": no leader has answered"), failure.reason());
            assertFalse(failure.maybeRan());
        }
    }

    @Test
    void aSeedThatNeverAnswersDoesNotHideTheNext() throws IOException {
        try (ServerSocket silent = new ServerSocket(0, 50, InetAddress.getByName("127.0.0.1"));
                SoeClient soe = Node.shared().addApp().builder()
                        .seeds("127.0.0.1:" + silent.getLocalPort(), Node.shared().address).connect()) {
            assertEquals(Status.State.CONNECTED, soe.status().state());
        }
    }

    @Test
    void aClosedClientLeavesNoThreadOfItsOwn() {
        Node.App app = Node.shared().addApp();
        Set<Thread> before = Thread.getAllStackTraces().keySet();
        try (SoeClient soe = app.builder().handle("echo", Request::body).connect()) {
            Await.value(soe.callAsync(app.name(), "echo", Await.bytes("hi")));
        }
        Await.until(() -> Thread.getAllStackTraces().keySet().stream()
                .noneMatch(thread -> !before.contains(thread) && thread.getName().startsWith("soe-")));
    }

    @Test
    @EnabledForJreRange(min = JRE.JAVA_21)
    void aClosedClientOfAGatewayLeavesNoHttpThread() {
        Set<Thread> before = Thread.getAllStackTraces().keySet();
        Node.shared().addApp().builder().seeds("ws://" + Node.shared().gateway).connect().close();
        Await.until(() -> Thread.getAllStackTraces().keySet().stream()
                .noneMatch(thread -> !before.contains(thread) && thread.getName().matches("soe-.*|HttpClient.*")));
    }
}
