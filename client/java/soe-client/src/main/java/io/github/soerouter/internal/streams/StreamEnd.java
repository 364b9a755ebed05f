package io.github.soerouter.internal.streams;

import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.OpenPayload;
import io.github.soerouter.internal.wire.Segment;
import io.github.soerouter.internal.wire.Wire;
import java.nio.ByteBuffer;

/** One end of a stream. It keeps what it has sent until the other end has it, and what it has received until that is read. */
public final class StreamEnd {
    /** How long the report of new bytes waits for a segment that would carry it anyway. The protocol allows 100 ms. */
    private static final long ACK_DELAY = 40;
    private static final Failure CLOSED_HERE = new Failure(SoeException.CLOSED, "the stream is closed", true);
    private static final Failure CLOSED_THERE = new Failure(SoeException.RESET, "the other end has closed the stream", true);
    private static final Failure RESET = new Failure(SoeException.RESET, "the other end does not have the stream", true);

    /** The stream's name. It is null at a caller until the provider is known. */
    StreamTable.Key key;
    /** When {@link #tick} is due, or 0. */
    long tickAt;

    private final StreamTable table;
    private Listener listener = Listener.NONE;

    // The sending direction.
    private final ByteRing unconfirmed = new ByteRing();
    private long written;
    private long peerLimit = ReceiveWindow.INITIAL;
    /** How much of the table's budget the unconfirmed bytes take. */
    private int borrowed;
    private boolean finished;
    /** Whether an ASK has been sent that no progress has followed yet. */
    private boolean asked;
    /** The data of this end's CLOSE, or null while it is open. */
    private byte[] closing;

    // The receiving direction.
    private final ByteRing unread = new ByteRing();
    private final ReceiveWindow window;
    private long received;
    private long reported;
    private boolean peerFinished;

    /** Why the stream takes no more writes, or null. */
    private Failure failure;
    /** Whether the table has forgotten the stream. */
    private boolean ended;

    /** Is told of changes, with the session's lock held. */
    public interface Listener {
        /** A listener that does nothing. */
        Listener NONE = failure -> {};

        /** Tells that a read or a write may now get further. The failure is null until the stream has ended or been closed. */
        void onChange(Failure failure);
    }

    StreamEnd(StreamTable table, long now) {
        this.table = table;
        this.window = new ReceiveWindow(table.receiveBudget, now);
    }

    /** Sets who is told of changes. */
    public void listen(Listener changes) {
        listener = changes;
    }

    /**
     * Reads what has come.
     *
     * @return the count of bytes, 0 if the reader must wait, or -1 at a clean end
     * @throws SoeException if the stream has failed or been closed, once the bytes before that have been read
     */
    public int read(byte[] target, int offset, int length, long now) {
        if (closing != null) {
            throw failure.toException();
        }
        int count = unread.take(target, offset, length);
        if (count == 0) {
            if (!peerFinished && failure != null) {
                throw failure.toException();
            }
            return peerFinished ? -1 : 0;
        }
        if (ended) {
            window.release(unread.size());
            unread.trim();
        } else if (!peerFinished) {
            long limit = window.limit();
            window.onConsumed(received - unread.size(), now);
            if (window.limit() != limit) {
                sendState(0);
            }
        }
        return count;
    }

    /** Returns how many bytes can be read without waiting. */
    public int available() {
        return unread.size();
    }

    /**
     * Sends as many bytes as the other end and the budget allow, and returns their count.
     *
     * @throws SoeException if the stream has failed, or this direction has been closed
     */
    public int write(byte[] source, int offset, int length) {
        if (failure != null || finished) {
            throw (failure != null ? failure : CLOSED_HERE).toException();
        }
        int wanted = (int) Math.min(length, peerLimit - written);
        int needed = Math.min(unconfirmed.size() + wanted, ReceiveWindow.MAX) - ReceiveWindow.INITIAL - borrowed;
        borrowed += table.sendBudget.take(Math.max(0, needed));
        int count = Math.min(wanted, ReceiveWindow.INITIAL + borrowed - unconfirmed.size());
        unconfirmed.add(ByteBuffer.wrap(source, offset, count));
        written += count;
        sendLast(count);
        if (count < wanted && !asked) {
            asked = true;
            sendState(Segment.ASK);
        }
        return count;
    }

    /** Ends this direction cleanly. */
    public void closeWrite() {
        if (!finished && failure == null) {
            finished = true;
            sendState(0);
            listener.onChange(null);
        }
    }

    /** Closes both directions, cleanly if the error is null. The end stays in the table until the other has heard. */
    public void close(Failure error) {
        if (closing != null) {
            return;
        }
        closing = error == null ? Wire.EMPTY : error.encode(Segment.MAX_DATA);
        finished |= error == null;
        failure = error == null ? CLOSED_HERE : error;
        unread.drop(unread.size());
        unread.trim();
        if (ended) {
            window.release(0);
            table.release(this);
        } else {
            sendState(0);
        }
        listener.onChange(failure);
    }

    boolean isClosed() {
        return closing != null;
    }

    /** Takes the bytes of an OPEN. */
    void takeOpening(OpenPayload opening) {
        unread.add(ByteBuffer.wrap(opening.data()));
        received = opening.data().length;
        peerFinished = opening.fin();
    }

    void onSegment(Segment segment, long now) {
        if (segment.op() == Segment.RESET) {
            end(segment.data().hasRemaining() ? Failure.parse(segment.data()) : RESET);
        } else if (segment.op() == Segment.REPLAY) {
            replay();
        } else if (breaksRules(segment)) {
            reset(new Failure(SoeException.PROTOCOL, "one end of the stream sent bytes, or confirmed some, that it must not", true));
        } else {
            takeProgress(segment);
            boolean inOrder = segment.offset() <= received;
            if (inOrder) {
                takeBytes(segment, now);
            }
            // An end that has closed needs none of the bytes before the other's CLOSE.
            if (segment.op() == Segment.CLOSE && (inOrder || closing != null)) {
                table.sendReset(key, null);
                end(segment.data().hasRemaining() ? Failure.parse(segment.data()) : CLOSED_THERE);
                return;
            }
            if (segment.has(Segment.ASK)) {
                sendState(0);
            }
            table.scheduleTick(this, now + ACK_DELAY);
            listener.onChange(failure);
        }
    }

    /** Sends again all that the other end may lack (stream rule 3). */
    void replay() {
        sendLast(unconfirmed.size());
        sendState(asked ? Segment.ASK : 0);
    }

    /** Reports new bytes if no other segment has, and frees the buffers that are empty. */
    void tick() {
        if (reported < received) {
            sendState(0);
        }
        unread.trim();
        unconfirmed.trim();
    }

    /** Ends the stream here, and tells the other end. */
    void reset(Failure reason) {
        table.sendReset(key, reason);
        end(reason);
    }

    /** Ends the stream here. The program can still read the bytes that came. */
    void end(Failure reason) {
        if (ended) {
            return;
        }
        ended = true;
        if (failure == null) {
            failure = reason.withMaybeRan(true);
        }
        unconfirmed.drop(unconfirmed.size());
        unconfirmed.trim();
        table.sendBudget.giveBack(borrowed);
        window.release(unread.size());
        table.remove(this);
        listener.onChange(failure);
    }

    /** Sends a segment without new bytes: this end's CLOSE, its FIN, or else an empty DATA. */
    void sendState(int flags) {
        send(closing != null ? Segment.CLOSE : Segment.DATA, flags | (finished ? Segment.FIN : 0), written,
                ByteBuffer.wrap(closing != null ? closing : Wire.EMPTY));
    }

    private boolean breaksRules(Segment segment) {
        long end = segment.offset() + (segment.op() == Segment.DATA ? segment.data().remaining() : 0);
        return segment.received() > written || end > window.limit() || peerFinished && end > received
                || segment.has(Segment.FIN) && end < received;
    }

    private void takeProgress(Segment segment) {
        peerLimit = Math.max(peerLimit, segment.limit());
        long confirmed = segment.received() - (written - unconfirmed.size());
        if (confirmed > 0) {
            unconfirmed.drop((int) confirmed);
            int stillNeeded = Math.max(0, unconfirmed.size() - ReceiveWindow.INITIAL);
            table.sendBudget.giveBack(borrowed - stillNeeded);
            borrowed = stillNeeded;
            asked = false;
        }
    }

    /** Takes those bytes of a segment that are new, and its FIN (stream rule 2). */
    private void takeBytes(Segment segment, long now) {
        ByteBuffer data = segment.data();
        long fresh = segment.op() == Segment.DATA ? segment.offset() + data.remaining() - received : 0;
        if (fresh > 0) {
            if (closing == null) {
                unread.add(data.position(data.limit() - (int) fresh));
            }
            received += fresh;
            window.onReceived(received, now);
        }
        peerFinished |= segment.has(Segment.FIN);
    }

    /** Sends the last so many of the bytes that have been written. */
    private void sendLast(int count) {
        for (int left = count; left > 0;) {
            ByteBuffer data = unconfirmed.view(unconfirmed.size() - left, Segment.MAX_DATA);
            send(Segment.DATA, 0, written - left, data);
            left -= data.remaining();
        }
    }

    private void send(int op, int flags, long offset, ByteBuffer data) {
        reported = received;
        table.send(key, op, flags, offset, received, window.limit(), data);
    }
}
