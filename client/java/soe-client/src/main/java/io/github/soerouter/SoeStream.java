package io.github.soerouter;

import java.io.InputStream;
import java.io.OutputStream;
import java.time.Duration;

/**
 * A two-way connection between a caller and a provider. Every byte arrives once and in order, or the stream ends with an
 * error that says why. The failure of a router only pauses it.
 *
 * <p>A read or a write that fails throws an {@link java.io.IOException} whose cause is a {@link SoeException}. One that is
 * interrupted throws {@code InterruptedIOException}. One thread may read while another writes.
 *
 * <p>A write that is interrupted or times out says in {@code bytesTransferred} how far it got. Until as many bytes as it left
 * over have been written, closing the stream or its output aborts the stream with {@code canceled}.
 */
public interface SoeStream extends AutoCloseable {
    /** Returns the other end's bytes. It ends only if that end has finished cleanly. Closing it does nothing. */
    InputStream input();

    /**
     * Returns the way to the other end. Each write is sent at once, and waits while the other end does not read.
     * Closing it ends only this direction: the other end reads to the end, and can still write.
     */
    OutputStream output();

    /** Bounds each later wait of a read or a write, which then throws {@link java.net.SocketTimeoutException}. Zero is no bound. */
    void setTimeout(Duration timeout);

    /**
     * Closes the stream so that the other end reads the bytes written so far, and then this error in place of a clean end.
     * Use it when the source of those bytes fails, so that a part is not taken for the whole.
     */
    void abort(Throwable reason);

    /**
     * Closes both directions, without waiting. The other end reads the bytes written so far and a clean end, and its
     * writes fail with {@code reset}. {@link SoeClient#shutdown} waits until those bytes have arrived.
     */
    @Override
    void close();
}
