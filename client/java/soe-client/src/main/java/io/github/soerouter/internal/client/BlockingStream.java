package io.github.soerouter.internal.client;

import io.github.soerouter.SoeException;
import io.github.soerouter.SoeStream;
import io.github.soerouter.internal.net.MonotonicClock;
import io.github.soerouter.internal.session.SessionLock;
import io.github.soerouter.internal.streams.StreamEnd;
import io.github.soerouter.internal.wire.Failure;
import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.io.OutputStream;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.function.Consumer;
import java.util.function.IntSupplier;

/** Gives the end of a stream the blocking interface of {@code java.io}. */
final class BlockingStream implements SoeStream {
    /** A long write lets go of the session's lock after each piece of this size. */
    private static final int MAX_PIECE = 128 * 1024;
    private static final Failure CUT_SHORT = new Failure(SoeException.CANCELED, "the stream was closed after an unfinished write", true);

    private final SessionLock lock;
    private final StreamEnd end;
    private final Condition changed;
    private volatile long timeoutNanos;
    /** How many bytes a write that was cut short has left over, less those written since. Only the writing thread sets it. */
    private volatile int missing;

    private final InputStream input = new InputStream() {
        @Override
        public int read() throws IOException {
            byte[] one = new byte[1];
            return read(one, 0, 1) < 0 ? -1 : one[0] & 0xFF;
        }

        @Override
        public int read(byte[] target, int offset, int length) throws IOException {
            Objects.checkFromIndexSize(offset, length, target.length);
            return length == 0 ? 0 : transfer(() -> end.read(target, offset, Math.min(length, MAX_PIECE), MonotonicClock.now()));
        }

        @Override
        public int available() {
            return lock.get(now -> end.available());
        }
    };

    private final OutputStream output = new OutputStream() {
        @Override
        public void write(int value) throws IOException {
            write(new byte[] {(byte) value}, 0, 1);
        }

        @Override
        public void write(byte[] source, int offset, int length) throws IOException {
            Objects.checkFromIndexSize(offset, length, source.length);
            for (int done = 0; done < length;) {
                int from = offset + done;
                int count = Math.min(length - done, MAX_PIECE);
                try {
                    done += transfer(() -> end.write(source, from, count));
                } catch (InterruptedIOException e) {
                    missing = Math.max(missing - done, length - done);
                    e.bytesTransferred = done;
                    throw e;
                }
            }
            missing = Math.max(0, missing - length);
        }

        @Override
        public void close() {
            lock.run(now -> {
                if (missing > 0) {
                    end.close(CUT_SHORT);
                } else {
                    end.closeWrite();
                }
            });
        }
    };

    /** Wraps an end, with the lock held. {@code onEnd} is told, under the lock, once the stream has failed or been closed. */
    BlockingStream(SessionLock lock, StreamEnd end, Consumer<Failure> onEnd) {
        this.lock = lock;
        this.end = end;
        this.changed = lock.newCondition();
        end.listen(failure -> {
            changed.signalAll();
            if (failure != null) {
                onEnd.accept(failure);
            }
        });
    }

    @Override
    public InputStream input() {
        return input;
    }

    @Override
    public OutputStream output() {
        return output;
    }

    @Override
    public void setTimeout(Duration timeout) {
        Settings.require(!timeout.isNegative(), "the timeout is negative");
        timeoutNanos = TimeUnit.NANOSECONDS.convert(timeout);
    }

    @Override
    public void abort(Throwable reason) {
        Failure failure = Errors.toFailure(reason);
        lock.run(now -> end.close(failure));
    }

    @Override
    public void close() {
        lock.run(now -> end.close(missing > 0 ? CUT_SHORT : null));
    }

    /** Repeats a read or a write until it does not return 0. */
    private int transfer(IntSupplier attempt) throws IOException {
        long left = timeoutNanos == 0 ? Long.MAX_VALUE : timeoutNanos;
        lock.lock();
        try {
            int count = attempt.getAsInt();
            while (count == 0) {
                if (left <= 0) {
                    throw new SocketTimeoutException("the stream's timeout has passed");
                }
                left = changed.awaitNanos(left);
                count = attempt.getAsInt();
            }
            return count;
        } catch (SoeException e) {
            throw new IOException(e.getMessage(), e);
        } catch (InterruptedException e) {
            SoeException cause = Errors.interrupted(e, true);
            throw (IOException) new InterruptedIOException(cause.getMessage()).initCause(cause);
        } finally {
            lock.unlock();
        }
    }
}
