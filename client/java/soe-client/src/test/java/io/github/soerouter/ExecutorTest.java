package io.github.soerouter;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledForJreRange;
import org.junit.jupiter.api.condition.JRE;

class ExecutorTest {
    private static final byte[] HI = Await.bytes("hi");

    private final Node.App app = Node.shared().addApp();

    @Test
    void blockedUserCodeCostsNeitherTheConnectionNorOtherCalls() throws InterruptedException {
        CompletableFuture<byte[]> release = new CompletableFuture<>();
        CountDownLatch blocked = new CountDownLatch(3);
        Supplier<byte[]> block = () -> {
            blocked.countDown();
            return release.join();
        };
        List<Status> changes = new CopyOnWriteArrayList<>();
        CompletableFuture<byte[]> gate = new CompletableFuture<>();
        // An executor that runs tasks on the calling thread would stop the reader, if the reader called it.
        try (SoeClient soe = app.builder().executor(Runnable::run).onStatus(changes::add)
                .onStatus(status -> block.get()).handle("block", request -> block.get()).handleAsync("gate", request -> gate)
                .handle("echo", Request::body).connect()) {
            Status connected = soe.status();
            CompletableFuture<byte[]> handled = soe.callAsync(app.name(), "block", HI);
            CompletableFuture<byte[]> continued = soe.callAsync(app.name(), "gate", HI).thenApply(answer -> block.get());
            gate.complete(HI);
            blocked.await();
            // A deadline needs the timer, which also sends the heartbeats. An answer needs the reader and the writer.
            CallOptions brief = CallOptions.DEFAULT.withWait(true).withTimeout(Duration.ofMillis(20));
            Await.failure(SoeException.DEADLINE, () -> soe.call(app.name(), "nobody", HI, brief));
            assertArrayEquals(HI, Await.value(soe.callAsync(app.name(), "echo", HI)));
            assertSame(connected, soe.status());
            release.complete(HI);
            assertArrayEquals(HI, Await.value(handled));
            assertArrayEquals(HI, Await.value(continued));
            assertEquals(List.of(connected), changes);
        }
    }

    @Test
    void theDefaultPoolRunsAWholeWindowOfBlockingHandlers() {
        CountDownLatch all = new CountDownLatch(100);
        try (SoeClient soe = app.builder().window(100).handle("meet", request -> {
            all.countDown();
            all.await();
            return HI;
        }).connect()) {
            IntStream.range(0, 100).mapToObj(i -> soe.callAsync(app.name(), "meet", HI)).toList()
                    .forEach(call -> assertArrayEquals(HI, Await.value(call)));
        }
    }

    @Test
    void handlersRunOnTheChosenExecutorAndItsRefusalIsOverloaded() {
        ExecutorService executor = Executors.newSingleThreadExecutor(task -> new Thread(task, "chosen"));
        try (SoeClient soe = app.builder().executor(executor).handle("where", request -> Await.bytes(Thread.currentThread().getName()))
                .connect()) {
            assertEquals("chosen", Await.text(soe.call(app.name(), "where", HI)));
            executor.shutdown();
            assertFalse(Await.failure(SoeException.OVERLOADED, () -> soe.call(app.name(), "where", HI)).maybeRan());
        }
    }

    @Test
    void aCallThatIsGivenUpInTheExecutorsQueueDoesNotRun() {
        BlockingQueue<Runnable> queued = new LinkedBlockingQueue<>();
        AtomicInteger runs = new AtomicInteger();
        SoeClient soe = app.builder().executor(queued::add).handle("count", request -> {
            runs.incrementAndGet();
            return null;
        }).connect();
        soe.callAsync(app.name(), "count", HI);
        Await.until(() -> !queued.isEmpty());
        soe.close();
        queued.remove().run();
        assertEquals(0, runs.get());
    }

    @Test
    @EnabledForJreRange(min = JRE.JAVA_21)
    void virtualThreadsServeAndMakeThousandsOfBlockingCalls() throws ReflectiveOperationException {
        // The tests are compiled for Java 17.
        ExecutorService virtual = (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
        CountDownLatch all = new CountDownLatch(1000);
        try (SoeClient soe = app.builder().executor(virtual).window(1000).handle("meet", request -> {
            all.countDown();
            all.await();
            return Await.bytes(Thread.class.getMethod("isVirtual").invoke(Thread.currentThread()).toString());
        }).connect()) {
            IntStream.range(0, 2000).mapToObj(i -> CompletableFuture.supplyAsync(() -> soe.call(app.name(), "meet", HI), virtual)).toList()
                    .forEach(call -> assertEquals("true", Await.text(Await.value(call))));
        } finally {
            virtual.shutdown();
        }
    }

    @Test
    void aTaskThatTheExecutorDropsFreesItsKeyOnceItIsGivenUp() {
        AtomicInteger tasks = new AtomicInteger();
        try (SoeClient soe = app.builder().handle("echo", Request::body).executor(task -> {
            if (tasks.incrementAndGet() > 1) {
                task.run();
            }
        }).connect()) {
            CallOptions keyed = CallOptions.DEFAULT.withOrderKey("k");
            CompletableFuture<byte[]> dropped = soe.callAsync(app.name(), "echo", HI, keyed);
            Await.until(() -> tasks.get() == 1);
            dropped.cancel(false);
            assertArrayEquals(HI, soe.call(app.name(), "echo", HI, keyed));
        }
    }
}
