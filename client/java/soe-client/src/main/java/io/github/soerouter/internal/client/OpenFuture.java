package io.github.soerouter.internal.client;

import io.github.soerouter.Call;
import io.github.soerouter.internal.calls.OutgoingCall;
import io.github.soerouter.internal.session.Session;
import io.github.soerouter.internal.streams.StreamEnd;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.OpenPayload;
import io.github.soerouter.internal.wire.Wire;
import java.util.function.Consumer;

/** The result of the call that opens a stream. */
final class OpenFuture extends CallFuture {
    private final Consumer<StreamEnd> onOpen;
    private long number;
    private StreamEnd end;

    /** Makes a future that passes the stream's end to {@code onOpen}, with the lock held, before it completes. */
    OpenFuture(Session session, boolean direct, Consumer<StreamEnd> onOpen) {
        super(session, direct);
        this.onOpen = onOpen;
    }

    @Override
    OutgoingCall prepare(Call request, byte[] body, long timeout, long now) {
        number = session.streams.nextNumber();
        OutgoingCall call = super.prepare(request, new OpenPayload(number, false, Wire.EMPTY).encode(), timeout, now);
        end = session.streams.open(number, call, now);
        return call;
    }

    @Override
    public void onAnswer(byte[] payload, long now) {
        Failure failure = session.streams.onAccepted(number, payload);
        if (failure == null) {
            onOpen.accept(end);
            super.onAnswer(Wire.EMPTY, now);
        } else {
            super.onFailure(failure, null, now);
        }
    }

    @Override
    public void onFailure(Failure failure, String callId, long now) {
        session.streams.onRefused(number, failure);
        super.onFailure(failure, callId, now);
    }
}
