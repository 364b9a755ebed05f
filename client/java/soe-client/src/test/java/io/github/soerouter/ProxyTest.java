package io.github.soerouter;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.annotation.JsonProperty;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class ProxyTest {
    record User(String name, int age) {}

    interface Store<T> {
        List<T> all(Map<String, T> extra);

        CompletableFuture<T> first(List<T> values);
    }

    interface Users extends Store<User> {
        @SoeMethod(name = "users.rename", idempotent = true)
        User rename(User user, @JsonProperty("to") String name);

        String whoCalls();

        @SoeMethod(kind = SoeMethod.Kind.POST)
        void welcome(User user);

        @SoeMethod(kind = SoeMethod.Kind.SEND)
        void touch(String name);

        CompletionStage<Void> hang();

        default String twice() {
            return whoCalls() + whoCalls();
        }
    }

    private static final User ADA = new User("Ada", 36);

    private final Node.App app = Node.shared().addApp();
    private final BlockingQueue<Request> requests = new LinkedBlockingQueue<>();
    private final SoeClient soe = app.builder().provide(Users.class, new Implementation()).connect();
    private final Users users = soe.proxy(Users.class, app.name(), CallOptions.DEFAULT.withHeader("tenant", "t1"));

    private final class Implementation implements Users {
        @Override
        public List<User> all(Map<String, User> extra) {
            return List.of(ADA, new User(extra.get("x").name(), 1));
        }

        @Override
        public CompletableFuture<User> first(List<User> values) {
            return CompletableFuture.supplyAsync(() -> values.stream().findFirst().orElseThrow(() -> new SoeException("empty", "none")));
        }

        @Override
        public User rename(User user, String name) {
            return new User(name, user.age());
        }

        @Override
        public String whoCalls() {
            return Request.current().caller() + "/" + Request.current().headers().get("tenant");
        }

        @Override
        public void welcome(User user) {
            requests.add(Request.current());
        }

        @Override
        public void touch(String name) {
            requests.add(Request.current());
        }

        @Override
        public CompletionStage<Void> hang() {
            requests.add(Request.current());
            return new CompletableFuture<>();
        }
    }

    @AfterEach
    void close() {
        soe.close();
    }

    @Test
    void typeArgumentsOfAnInheritedInterfaceAreDecoded() {
        assertEquals(List.of(ADA, new User("Bob", 1)), users.all(Map.of("x", new User("Bob", 2))));
        assertEquals(ADA, Await.value(users.first(List.of(ADA))));
        Await.failure("empty", () -> Await.value(users.first(List.of())));
    }

    @Test
    void severalParametersAreOneObject() {
        assertEquals(new User("Eve", 36), users.rename(ADA, "Eve"));
        assertEquals("{\"name\":\"Eve\",\"age\":3}",
                Await.text(soe.call(app.name(), "users.rename", Await.bytes("{\"to\":\"Eve\",\"user\":{\"age\":3}}"))));
    }

    @Test
    void defaultAndObjectMethodsRunInTheCaller() {
        assertEquals((app.name() + "/t1").repeat(2), users.twice());
        assertEquals(Set.of(users), new HashSet<>(List.of(users, users)));
        assertTrue(users.toString().contains(app.name()));
        assertThrows(IllegalStateException.class, Request::current);
    }

    @Test
    void aMethodMayBeAPostOrAOneWayMessage() {
        users.touch("Ada");
        soe.flush();
        assertTrue(requests.remove().delivery().isEmpty());
        users.welcome(ADA);
        Await.until(() -> !requests.isEmpty());
        assertEquals(1, requests.remove().delivery().orElseThrow().attempt());
    }

    @Test
    void cancellingAProxysFutureCancelsTheHandler() {
        CompletableFuture<Void> call = soe.proxy(Users.class, app.name(), CallOptions.DEFAULT.withTimeout(Duration.ofHours(1)))
                .hang().toCompletableFuture();
        Await.until(() -> !requests.isEmpty());
        call.cancel(false);
        Await.until(requests.remove()::isCancelled);
    }

    @Test
    void aPayloadOrAnAnswerThatDoesNotDecodeHasItsCode() {
        interface Mistaken {
            int whoCalls();
        }

        Await.failure(SoeException.BAD_REQUEST, () -> soe.call(app.name(), "first", Await.bytes("{")));
        assertTrue(Await.failure(SoeException.BAD_ANSWER, soe.proxy(Mistaken.class, app.name(), CallOptions.DEFAULT)::whoCalls).maybeRan());
    }

    @Test
    void anInterfaceThatCannotBeAContractIsRefused() {
        interface Overloaded {
            void run();

            void run(String name);
        }

        interface Untyped {
            <T> T get();
        }

        interface PostWithResult {
            @SoeMethod(kind = SoeMethod.Kind.POST)
            String get();
        }

        interface PlainFuture {
            Future<String> get();
        }

        for (Class<?> type : List.of(Overloaded.class, Untyped.class, PostWithResult.class, PlainFuture.class, User.class)) {
            String message = assertThrows(IllegalArgumentException.class, () -> soe.proxy(type)).getMessage();
            assertTrue(message.contains(type.getSimpleName()), message);
        }
    }
}
