package io.github.soerouter.internal.wire;

import io.github.soerouter.BroadcastResult;
import java.net.ProtocolException;
import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;

/** The answer to a broadcast to endpoints. */
public final class BroadcastRows {
    private BroadcastRows() {}

    /** Reads the results, in order of arrival. */
    public static List<BroadcastResult> parse(byte[] payload) throws ProtocolException {
        List<BroadcastResult> results = new ArrayList<>();
        try {
            for (ByteBuffer in = ByteBuffer.wrap(payload); in.hasRemaining();) {
                int kind = in.get();
                String name = Bytes.text(in, in.get() & 0xFF);
                byte[] body = Bytes.take(in, in.getInt());
                results.add(switch (kind) {
                    case Wire.RESPONSE -> new BroadcastResult(0, name, body, Optional.empty());
                    case Wire.ERROR -> new BroadcastResult(0, name, Wire.EMPTY,
                            Optional.of(Failure.parse(ByteBuffer.wrap(body)).toException()));
                    default -> throw new ProtocolException("a broadcast's result has the kind " + kind);
                });
            }
        } catch (BufferUnderflowException e) {
            throw new ProtocolException("a broadcast's results are cut short");
        }
        return results;
    }
}
