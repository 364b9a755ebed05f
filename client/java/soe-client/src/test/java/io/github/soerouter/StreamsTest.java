package io.github.soerouter;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class StreamsTest {
    private final Node.App app = Node.shared().addApp();
    private final BlockingQueue<Request> idle = new LinkedBlockingQueue<>();
    private final CompletableFuture<SoeStream> accepted = new CompletableFuture<>();
    private final CompletableFuture<Void> finished = new CompletableFuture<>();
    private final SoeClient soe = app.builder().maxStreams(2).handle("call", Request::body)
            .handleStream("echo", (request, stream) -> stream.input().transferTo(stream.output()))
            .handleStream("fail", (request, stream) -> {
                stream.output().write(Await.bytes("part"));
                throw new IOException("the disk is gone");
            })
            .handleStream("late", (request, stream) -> {
                accepted.complete(stream);
                finished.join();
            })
            .handleStream("idle", (request, stream) -> {
                CountDownLatch over = new CountDownLatch(1);
                request.onCancel(over::countDown);
                idle.add(request);
                over.await();
            }).connect();

    private SoeStream open(String service) {
        return soe.openStream(app.name(), service, CallOptions.DEFAULT);
    }

    @AfterEach
    void close() {
        finished.complete(null);
        soe.close();
    }

    @Test
    void megabytesGoBothWaysAtOnceAndAHalfCloseEndsThem() throws IOException {
        byte[] sent = new byte[5_000_001];
        new Random(1).nextBytes(sent);
        try (SoeStream stream = open("echo")) {
            CompletableFuture<Void> writing = CompletableFuture.runAsync(() -> {
                try (OutputStream out = stream.output()) {
                    out.write(sent);
                } catch (IOException e) {
                    throw new UncheckedIOException(e);
                }
            });
            assertArrayEquals(sent, stream.input().readAllBytes());
            Await.value(writing);
        }
    }

    @Test
    void aHandlersExceptionComesAfterItsBytes() throws IOException {
        try (SoeStream stream = open("fail")) {
            assertEquals("part", Await.text(stream.input().readNBytes(4)));
            assertEquals("the disk is gone", Await.failure(SoeException.HANDLER_ERROR, stream.input()::read).reason());
        }
    }

    @Test
    void aTimeoutOrAnInterruptEndsAWaitAndLeavesTheStreamOpen() throws IOException {
        try (SoeStream stream = open("echo")) {
            stream.setTimeout(Duration.ofMillis(5));
            assertThrows(SocketTimeoutException.class, stream.input()::read);
            stream.setTimeout(Duration.ZERO);
            Thread.currentThread().interrupt();
            assertThrows(InterruptedIOException.class, stream.input()::read);
            assertTrue(Thread.interrupted());
            stream.output().write(200);
            assertEquals(200, stream.input().read());
        }
    }

    @Test
    void closingAStreamEndsABlockedWriteAndCancelsItsHandler() {
        SoeStream stream = open("idle");
        CompletableFuture<SoeException> failure = new CompletableFuture<>();
        Thread writer = new Thread(() -> failure.complete(
                Await.failure(SoeException.CLOSED, () -> stream.output().write(new byte[99_999]))));
        writer.start();
        Await.until(() -> !idle.isEmpty() && writer.getState() == Thread.State.TIMED_WAITING);
        stream.close();
        Await.value(failure);
        Await.until(idle.remove()::isCancelled);
    }

    @Test
    void theWrongKindOfServiceAndTooManyStreamsAreRefused() {
        assertFalse(Await.failure(SoeException.UNSUPPORTED, () -> open("call")).maybeRan());
        assertFalse(Await.failure(SoeException.UNSUPPORTED, () -> soe.call(app.name(), "echo", new byte[0])).maybeRan());
        open("idle");
        open("idle");
        assertFalse(Await.failure(SoeException.OVERLOADED, () -> open("idle")).maybeRan());
    }

    /** Opens a stream that nobody reads yet, and has a write of 100,000 bytes time out after the first window. */
    private SoeStream cutAWrite() {
        SoeStream stream = open("late");
        stream.setTimeout(Duration.ofMillis(1));
        assertEquals(65_536, assertThrows(SocketTimeoutException.class, () -> stream.output().write(new byte[100_000])).bytesTransferred);
        stream.setTimeout(Duration.ZERO);
        return stream;
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aWriteThatWasCutShortIsNoCleanEnd(boolean onlyOutput) throws IOException {
        SoeStream stream = cutAWrite();
        if (onlyOutput) {
            stream.output().close();
        } else {
            stream.close();
        }
        Await.failure(SoeException.CANCELED, Await.value(accepted).input()::readAllBytes);
    }

    @Test
    void aWriteThatWasCutShortCanBeFinished() throws IOException {
        try (SoeStream stream = cutAWrite()) {
            Await.value(accepted).input().skipNBytes(65_536);
            stream.output().write(new byte[100_000 - 65_536]);
        }
        assertEquals(100_000 - 65_536, Await.value(accepted).input().readAllBytes().length);
    }
}
