package io.github.soerouter.internal.net;

import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.net.ProtocolException;
import java.net.URI;
import java.net.http.WebSocket;
import java.net.http.WebSocketHandshakeException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicReference;

/** A WebSocket to a gateway, whose binary messages carry the same bytes as TCP would. */
final class WebSocketTransport extends InputStream implements Transport, WebSocket.Listener {
    private static final Duration CONNECT_TIMEOUT = Duration.ofSeconds(10);
    private static final ByteBuffer END = ByteBuffer.allocate(0);

    private final Address address;
    private final Transports shared;
    /** The parts of messages that have come. There are few, since another is asked for only when one has been read. */
    private final BlockingQueue<ByteBuffer> parts = new LinkedBlockingQueue<>();
    /** Completes when the WebSocket has opened. It fails if the connection ends before that. */
    private final CompletableFuture<WebSocket> opened = new CompletableFuture<>();
    private final AtomicReference<IOException> failure = new AtomicReference<>();
    private ByteBuffer part = ByteBuffer.allocate(0);
    private volatile CompletableFuture<WebSocket> sending;

    WebSocketTransport(Address address, Transports shared) {
        this.address = address;
        this.shared = shared;
    }

    @Override
    public void connect() throws IOException {
        shared.http().newWebSocketBuilder().connectTimeout(CONNECT_TIMEOUT).buildAsync(URI.create(address.toString()), this)
                .whenComplete((socket, error) -> {
                    if (error != null) {
                        opened.completeExceptionally(error);
                    } else if (!opened.complete(socket)) {
                        socket.abort();
                    }
                });
        await(opened);
    }

    @Override
    public InputStream input() {
        return this;
    }

    @Override
    public int read() throws IOException {
        byte[] one = new byte[1];
        return read(one, 0, 1) < 0 ? -1 : one[0] & 0xFF;
    }

    @Override
    public int read(byte[] target, int offset, int length) throws IOException {
        while (!part.hasRemaining()) {
            if (part == END) {
                throw failure.get();
            }
            try {
                part = parts.take();
            } catch (InterruptedException e) {
                throw new InterruptedIOException();
            }
            opened.join().request(1);
        }
        int count = Math.min(length, part.remaining());
        part.get(target, offset, count);
        return count;
    }

    @Override
    public void write(ByteBuffer bytes) throws IOException {
        sending = opened.join().sendBinary(bytes, true);
        if (failure.get() != null) {
            throw failure.get();
        }
        await(sending);
    }

    @Override
    public void close() {
        end(new IOException("the connection was closed"));
    }

    @Override
    public CompletionStage<?> onBinary(WebSocket socket, ByteBuffer data, boolean last) {
        parts.add(ByteBuffer.allocate(data.remaining()).put(data).flip());
        return null;
    }

    @Override
    public CompletionStage<?> onText(WebSocket socket, CharSequence data, boolean last) {
        end(new ProtocolException("the gateway sent a text message"));
        return null;
    }

    @Override
    public CompletionStage<?> onClose(WebSocket socket, int status, String reason) {
        endInput(new EOFException("the gateway closed the connection"));
        return null;
    }

    @Override
    public void onError(WebSocket socket, Throwable error) {
        endInput(asIoException(error));
    }

    /** Has reads fail after the parts that have come, the last of which may be a GOAWAY. */
    private void endInput(IOException reason) {
        if (failure.compareAndSet(null, reason)) {
            parts.add(END);
        }
    }

    private void end(IOException reason) {
        endInput(reason);
        opened.completeExceptionally(reason);
        opened.thenAccept(WebSocket::abort);
        if (sending != null) {
            sending.completeExceptionally(reason);
        }
    }

    private static void await(CompletableFuture<?> future) throws IOException {
        try {
            future.join();
        } catch (CompletionException e) {
            throw asIoException(e.getCause());
        }
    }

    private static IOException asIoException(Throwable error) {
        if (error instanceof WebSocketHandshakeException refusal) {
            return new IOException("the gateway answered with the HTTP status " + refusal.getResponse().statusCode(), error);
        }
        return error instanceof IOException io ? io : new IOException(error);
    }
}
