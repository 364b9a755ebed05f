package io.github.soerouter.internal.session;

import io.github.soerouter.internal.net.Dial;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Frame;
import io.github.soerouter.internal.wire.FrameWriter;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.util.concurrent.locks.Condition;

/** A connection that a session has taken over, with the threads that read and write it. */
final class Connection {
    final Dial dial;
    final FrameWriter out;

    private final SessionLock lock;
    private final Listener listener;
    private final Condition writable;
    /** Once this is set, under the lock, no further frame is passed on (failover rule 1). */
    private boolean closed;

    /** Is told what happens on the connection, with the lock held, until it is closed. */
    interface Listener {
        /** Tells that bytes have come, before their frames are passed on. */
        void onBytes(long now);

        void onFrame(Frame frame, long now) throws ProtocolException;

        /** Tells that the frames of one read have all been passed on. */
        void afterFrames(long now);

        void onLost(Failure reason, long now);
    }

    Connection(Dial dial, SessionLock lock, Listener listener) {
        this.dial = dial;
        this.lock = lock;
        this.listener = listener;
        this.writable = lock.newCondition();
        this.out = new FrameWriter(writable::signal);
    }

    void start() {
        startThread("soe-reader", this::readLoop);
        startThread("soe-writer", this::writeLoop);
    }

    /** Cuts the connection, and drops what has not been written. The lock must be held. */
    void close() {
        closed = true;
        writable.signal();
        dial.close();
    }

    private static void startThread(String name, Runnable loop) {
        Thread thread = new Thread(loop, name);
        thread.setDaemon(true);
        thread.start();
    }

    private void readLoop() {
        try {
            while (passFramesOn()) {
                dial.fill();
            }
        } catch (IOException e) {
            fail(e);
        } catch (RuntimeException | OutOfMemoryError e) {
            fail(new IOException(e));
            Log.LOGGER.log(Level.ERROR, "The SOE client could not process a frame, and reconnects", e);
        }
    }

    private boolean passFramesOn() throws ProtocolException {
        long now = lock.lock();
        try {
            if (closed) {
                return false;
            }
            listener.onBytes(now);
            for (Frame frame = dial.reader().next(); frame != null; frame = closed ? null : dial.reader().next()) {
                listener.onFrame(frame, now);
            }
            listener.afterFrames(now);
            return !closed;
        } finally {
            lock.unlock();
        }
    }

    private void writeLoop() {
        try {
            for (ByteBuffer chunk = nextChunk(null); chunk != null; chunk = nextChunk(chunk)) {
                dial.write(chunk);
            }
        } catch (IOException e) {
            // The reader fails too, but first gets what the router said before it closed, such as why.
            Log.LOGGER.log(Level.DEBUG, "A write to the router failed", e);
        }
    }

    /** Waits for output, and returns null once the connection is closed. */
    private ByteBuffer nextChunk(ByteBuffer written) {
        lock.lock();
        try {
            if (written != null) {
                out.recycle(written);
            }
            while (!closed && out.pending() == 0) {
                writable.awaitUninterruptibly();
            }
            return closed ? null : out.poll();
        } finally {
            lock.unlock();
        }
    }

    private void fail(IOException cause) {
        lock.run(now -> {
            if (!closed) {
                listener.onLost(Dial.describe(cause), now);
            }
        });
    }
}
