package io.github.soerouter;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.logging.Logger;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;

class CallsTest {
    private static final byte[] HI = Await.bytes("hi");

    private final Node.App app = Node.shared().addApp();

    @Test
    void manyThreadsShareOneClientWithPayloadsOfEverySize() {
        try (SoeClient soe = app.builder().handle("echo", Request::body).connect()) {
            IntStream.of(0, 1, 65_400, 65_536, 65_537, 300_000, 1 << 20).mapToObj(size -> CompletableFuture.runAsync(() -> {
                byte[] body = new byte[size];
                for (int round = 0; round < 5; round++) {
                    ThreadLocalRandom.current().nextBytes(body);
                    assertArrayEquals(body, soe.call(app.name(), "echo", body));
                }
            }, task -> new Thread(task).start())).toList().forEach(Await::value);
        }
    }

    @Test
    void aPayloadOrAnAnswerOverTheLimitSaysWhetherItRan() {
        try (SoeClient soe = app.builder().handle("grow", request -> new byte[(1 << 20) + 1]).connect()) {
            assertFalse(Await.failure(SoeException.TOO_LARGE, () -> soe.call(app.name(), "grow", new byte[(1 << 20) + 1])).maybeRan());
            assertTrue(Await.failure(SoeException.TOO_LARGE, () -> soe.call(app.name(), "grow", HI)).maybeRan());
        }
    }

    @Test
    void badArgumentsAreBadRequestsThatHaveNotRun() {
        try (SoeClient soe = app.builder().connect()) {
            CallOptions none = CallOptions.DEFAULT;
            List<Executable> calls = List.of(
                    () -> soe.call("no/app", "a", HI), () -> soe.call("shop", "", HI), () -> soe.call("*@shop", "a", HI),
                    () -> soe.callAsync("shop", "a b", HI).join(), () -> soe.send("", "a", HI, none),
                    () -> soe.call("shop", "a", HI, none.withOrderKey("é".repeat(128))),
                    () -> soe.call("shop", "a", HI, none.withHeader("big", "x".repeat(65_536))),
                    () -> soe.call("shop", "a", HI, none.withInstance(256)),
                    () -> soe.call("ann@shop", "a", HI, none.withSelect("zone", "a")),
                    () -> soe.post("shop", "a", HI, none.withFallback("push", "a", Duration.ofSeconds(1))),
                    () -> soe.broadcast("*@shop", "a", HI, none.withOrderKey("k")),
                    () -> soe.presence("shop"), () -> soe.setWindow(-1));
            calls.forEach(call -> assertFalse(Await.failure(SoeException.BAD_REQUEST, call).maybeRan()));
            Await.failure(SoeException.DEADLINE, () -> soe.call("shop", "a", HI, none.withTimeout(Duration.ZERO)));
        }
    }

    @Test
    void aCallThatFailsInTheClientIsInTheRoutersLog() {
        try (SoeClient soe = app.builder().handle("echo", Request::body).connect()) {
            String id = Await.failure(SoeException.NO_SERVICE, () -> soe.call(app.name(), "missing", HI)).callId().orElseThrow();
            String late = Await.failure(SoeException.DEADLINE,
                    () -> soe.call(app.name(), "echo", HI, CallOptions.DEFAULT.withTimeout(Duration.ZERO))).callId().orElseThrow();
            soe.call(app.name(), "echo", HI);
            for (String wanted : List.of(id, late)) {
                Await.until(() -> Node.shared().admin("calls", "--app", app.name(), "--failed", "-o", "json").contains(wanted));
            }
        }
    }

    @Test
    void whatAHandlerThrowsChoosesTheCode() {
        Map<String, Handler> handlers = Map.of(
                "no_funds", request -> {
                    throw new CompletionException(new SoeException("no_funds", "why"));
                },
                SoeException.HANDLER_ERROR, request -> {
                    throw new IOException("why");
                },
                SoeException.PANIC, request -> {
                    throw new StackOverflowError("why");
                });
        SoeClientBuilder builder = app.builder();
        handlers.forEach(builder::handle);
        try (SoeClient soe = builder.connect()) {
            for (String code : handlers.keySet()) {
                SoeException failure = Await.failure(code, () -> soe.call(app.name(), code, HI));
                assertEquals("why", failure.reason());
                assertEquals(code + ": why (call " + failure.callId().orElseThrow() + ")", failure.getMessage());
                assertTrue(failure.maybeRan());
            }
        }
    }

    @Test
    void everyWayOfGivingUpCancelsTheHandler() {
        BlockingQueue<Request> started = new LinkedBlockingQueue<>();
        AsyncHandler hang = request -> {
            CompletableFuture<byte[]> answer = new CompletableFuture<>();
            request.onCancel(() -> answer.complete(null));
            started.add(request);
            return answer;
        };
        CallMiddleware derive = (call, next) -> next.apply(call).thenApply(answer -> answer);
        try (SoeClient plain = app.builder().handleAsync("hang", hang).connect();
                SoeClient wrapped = app.builder().callMiddleware(derive).connect()) {
            CallOptions anHour = CallOptions.DEFAULT.withTimeout(Duration.ofHours(1));
            for (SoeClient soe : List.of(plain, wrapped)) {
                for (Consumer<CompletableFuture<byte[]>> giveUp : List.<Consumer<CompletableFuture<byte[]>>>of(
                        future -> future.cancel(false), future -> future.orTimeout(1, TimeUnit.MILLISECONDS))) {
                    CompletableFuture<byte[]> future = soe.callAsync(app.name(), "hang", HI, anHour);
                    Await.until(() -> !started.isEmpty());
                    giveUp.accept(future);
                    Await.until(started.remove()::isCancelled);
                }
                CompletableFuture<Boolean> stillInterrupted = new CompletableFuture<>();
                Thread caller = new Thread(() -> stillInterrupted.complete(
                        Await.failure(SoeException.CANCELED, () -> soe.call(app.name(), "hang", HI, anHour)).maybeRan()
                                && Thread.currentThread().isInterrupted()));
                caller.start();
                Await.until(() -> !started.isEmpty());
                caller.interrupt();
                assertTrue(Await.value(stillInterrupted));
                Await.until(started.remove()::isCancelled);
            }
        }
    }

    @Test
    void middlewareWrapsBothEndsInOrderAndMayRefuse() {
        SoeClientBuilder builder = app.builder().handle("echo", request -> Await.bytes(request.headers().get("path")))
                .handleStream("pipe", (request, stream) -> stream.output().write(Await.bytes(request.headers().get("path"))));
        for (String name : List.of("a", "b")) {
            builder.callMiddleware((call, next) -> next.apply(call.withHeader("path", call.options().headers().get("path") + name)));
            builder.handlerMiddleware((request, next) -> {
                if (request.headers().get("path").startsWith("forbidden")) {
                    throw new SoeException(SoeException.NOT_AUTHORIZED, "refused by " + name);
                }
                return next.get().thenApply(answer -> Await.bytes(Await.text(answer) + name));
            });
        }
        try (SoeClient soe = builder.connect()) {
            assertEquals(">abba", Await.text(soe.call(app.name(), "echo", HI, CallOptions.DEFAULT.withHeader("path", ">"))));
            CallOptions forbidden = CallOptions.DEFAULT.withHeader("path", "forbidden");
            assertEquals("refused by a", Await.failure(SoeException.NOT_AUTHORIZED, () -> soe.openStream(app.name(), "pipe", forbidden))
                    .reason());
        }
    }

    @Test
    void flushCountsTheMessagesThatFailedOnce() {
        try (SoeClient soe = app.builder().handle("echo", Request::body).connect()) {
            for (int i = 0; i < 1200; i++) {
                soe.send(app.name(), i % 400 == 0 ? "missing" : "echo", HI, CallOptions.DEFAULT);
            }
            assertTrue(Await.failure(SoeException.NO_SERVICE, soe::flush).reason().startsWith("3 one-way messages failed"));
            soe.flush();
        }
    }

    @Test
    void aBroadcastReachesEveryInstanceAndAPausedOneGetsNoCall() {
        try (SoeClient one = app.builder().handle("who", request -> Await.bytes("one")).connect();
                SoeClient two = app.builder().handle("who", request -> Await.bytes("two")).connect()) {
            assertEquals(Set.of("1 one", "2 two"), two.broadcast(app.name(), "who", HI, CallOptions.DEFAULT).stream()
                    .map(result -> result.instance() + " " + Await.text(result.body())).collect(Collectors.toSet()));
            one.setWindow(0);
            for (int i = 0; i < 10; i++) {
                assertEquals("two", Await.text(one.call(app.name(), "who", HI)));
            }
        }
    }

    @Test
    void aShutdownThatRunsOutOfTimeClosesTheClient() {
        CompletableFuture<Request> started = new CompletableFuture<>();
        SoeClient soe = app.builder().handleAsync("hang", request -> {
            started.complete(request);
            return new CompletableFuture<>();
        }).connect();
        CompletableFuture<byte[]> call = soe.callAsync(app.name(), "hang", HI);
        Request request = Await.value(started);
        Await.failure(SoeException.DEADLINE, () -> soe.shutdown(Duration.ofMillis(20)));
        assertTrue(Await.failure(SoeException.CLOSED, () -> Await.value(call)).maybeRan());
        assertTrue(request.isCancelled());
        assertFalse(Await.failure(SoeException.CLOSED, () -> soe.call(app.name(), "hang", HI)).maybeRan());
        assertEquals(Status.State.CLOSED, soe.status().state());
    }

    @Test
    void aBannedClientIsRefusedAndItsListenerIsTold() {
        List<Status.State> states = new CopyOnWriteArrayList<>();
        try (SoeClient soe = app.builder().onStatus(status -> states.add(status.state())).connect()) {
            Node.shared().admin("ban", "add", "--app", app.name());
            Await.until(() -> states.contains(Status.State.REFUSED));
            assertEquals(Status.State.CONNECTED, states.get(0));
            assertFalse(Await.failure(SoeException.BANNED, () -> soe.call(app.name(), "a", HI)).maybeRan());
        }
    }

    @Test
    void aStreamOpensOnlyThroughAllOfItsMiddlewareWhichCanHandItValues() throws IOException {
        try (SoeClient soe = app.builder()
                .handleStream("pipe", (request, stream) -> stream.output().write(Await.bytes((String) request.attributes().get("user"))))
                .handlerMiddleware((request, next) -> next.get().exceptionally(error -> HI))
                .handlerMiddleware((request, next) -> {
                    request.attributes().put("user", Optional.ofNullable(request.headers().get("user")).orElseThrow());
                    return next.get();
                }).connect()) {
            assertFalse(Await.failure(SoeException.NOT_AUTHORIZED, () -> soe.openStream(app.name(), "pipe")).maybeRan());
            try (SoeStream stream = soe.openStream(app.name(), "pipe", CallOptions.DEFAULT.withHeader("user", "ann"))) {
                assertEquals("ann", Await.text(stream.input().readAllBytes()));
            }
        }
    }

    @Test
    void onlyARefusalBeforeTheHandlerCanSayThatTheCallHasNotRun() {
        SoeException refusal = new SoeException("busy", "later", false, null, null);
        Handler refuse = request -> {
            throw refusal;
        };
        try (SoeClient soe = app.builder().handle("early", refuse).handle("late", refuse).handlerMiddleware((request, next) ->
                request.service().equals("early") ? CompletableFuture.failedFuture(refusal) : next.get()).connect()) {
            assertFalse(Await.failure("busy", () -> soe.call(app.name(), "early", HI)).maybeRan());
            assertTrue(Await.failure("busy", () -> soe.call(app.name(), "late", HI)).maybeRan());
        }
    }

    @Test
    void aCallThatIsGivenUpInMiddlewareDoesNotReachItsHandler() {
        CompletableFuture<Void> entered = new CompletableFuture<>();
        CompletableFuture<CompletableFuture<byte[]>> inner = new CompletableFuture<>();
        try (SoeClient soe = app.builder().handle("echo", Request::body).handlerMiddleware((request, next) -> {
            entered.complete(null);
            Await.until(request::isCancelled);
            inner.complete(next.get());
            return inner.join();
        }).connect()) {
            CompletableFuture<byte[]> call = soe.callAsync(app.name(), "echo", HI);
            Await.value(entered);
            call.cancel(false);
            Await.failure(SoeException.CANCELED, () -> Await.value(Await.value(inner)));
        }
    }

    @Test
    void aClientCanLogInPausedAndADrainWaitsForEveryCallThatItHasTaken() {
        CompletableFuture<byte[]> answer = new CompletableFuture<>();
        CompletableFuture<Void> started = new CompletableFuture<>();
        try (SoeClient soe = app.builder().window(0).handleAsync("work", request -> {
            started.complete(null);
            return answer;
        }).connect()) {
            CallOptions brief = CallOptions.DEFAULT.withTimeout(Duration.ofMillis(50));
            Await.failure(SoeException.DEADLINE, () -> soe.call(app.name(), "work", HI, brief));
            assertFalse(started.isDone());
            soe.setWindow(1);
            CompletableFuture<byte[]> call = soe.callAsync(app.name(), "work", HI);
            Await.value(started);
            Await.failure(SoeException.DEADLINE, () -> soe.drain(Duration.ofMillis(50)));
            answer.complete(HI);
            soe.drain(Duration.ofMinutes(1));
            assertArrayEquals(HI, Await.value(call));
            Await.failure(SoeException.DEADLINE, () -> soe.call(app.name(), "work", HI, brief));
        }
    }

    @Test
    void aMessageThatIsNeverAnsweredBoundsTheShutdownAndIsLoggedAtTheClose() {
        List<String> logged = new CopyOnWriteArrayList<>();
        Logger logger = Logger.getLogger("io.github.soerouter");
        logger.setFilter(entry -> !logged.add(entry.getMessage()));
        try (SoeClient soe = app.builder().callMiddleware((call, next) -> new CompletableFuture<>()).connect()) {
            soe.send(app.name(), "echo", HI);
            Await.failure(SoeException.DEADLINE, () -> soe.shutdown(Duration.ofMillis(100)));
        } finally {
            logger.setFilter(null);
        }
        assertTrue(logged.stream().anyMatch(line -> line.contains("unanswered or had failed: 1")), logged::toString);
    }
}
