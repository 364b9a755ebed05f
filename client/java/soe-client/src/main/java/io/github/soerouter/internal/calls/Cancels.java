package io.github.soerouter.internal.calls;

import io.github.soerouter.internal.wire.Envelope;
import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Header;
import io.github.soerouter.internal.wire.Wire;
import java.util.ArrayDeque;
import java.util.Deque;

/** The CANCELs that may not have reached the router. They are repeated after a resume, or it would go on counting their calls. */
final class Cancels {
    /** The router cannot have more calls of one session than this, with any number of slots that it grants. */
    private static final int MAX_KEPT = 65536;

    private final Deque<Cancel> unconfirmed = new ArrayDeque<>();

    /** One CANCEL, which was made when {@code after} was the sequence number of the latest call. */
    private record Cancel(Header header, int slot, int epoch, long after) {
        void write(FrameWriter out, byte[] payload) {
            out.call(header, new Envelope(0, slot, epoch, 0, Wire.EMPTY, Wire.EMPTY, null, payload));
        }
    }

    /** Cancels a call, at once unless {@code out} is null. */
    void add(OutgoingCall call, long latestSequence, byte[] payload, FrameWriter out) {
        Cancel cancel = new Cancel(call.header(Wire.CANCEL), call.slot, call.epoch, latestSequence);
        if (unconfirmed.size() == MAX_KEPT) {
            unconfirmed.poll();
        }
        unconfirmed.add(cancel);
        if (out != null) {
            cancel.write(out, payload);
        }
    }

    /** Forgets those that were written before a call which has been answered, since the router reads in order. */
    void confirmBefore(long answeredSequence) {
        while (!unconfirmed.isEmpty() && unconfirmed.peek().after < answeredSequence) {
            unconfirmed.poll();
        }
    }

    void repeat(FrameWriter out) {
        unconfirmed.forEach(cancel -> cancel.write(out, Wire.EMPTY));
    }

    void clear() {
        unconfirmed.clear();
    }
}
