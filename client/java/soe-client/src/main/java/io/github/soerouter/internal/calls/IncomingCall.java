package io.github.soerouter.internal.calls;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import io.github.soerouter.Delivery;
import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.Envelope;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Header;
import io.github.soerouter.internal.wire.Headers;
import io.github.soerouter.internal.wire.MessageHeader;
import io.github.soerouter.internal.wire.Wire;
import java.net.ProtocolException;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/** A call that this client has read. It stays as the record of that call after it has been answered (failover rule 3). */
public final class IncomingCall extends IntrusiveList.Link<IncomingCall> {
    /** The stages of a call. A READY one waits only for a place in the window. */
    enum State { WAITING, READY, RUNNING, DONE }

    final Header header;
    final RemoteCaller caller;
    final int slot;
    final long deadline;
    /** The order key with one character for each byte, or null. */
    final String key;
    State state = State.WAITING;
    long forgetAt;
    /** Whether any copy was a RETRY, so that an earlier one may have gone to another instance. */
    boolean retried;
    /** The number of the connection on which copies wait for the answer, and how many do. */
    int connection;
    int copies;

    // These are needed until the call is done, and are then dropped.
    Envelope envelope;
    List<Map.Entry<String, String>> headers = List.of();
    /** The calling app, which is null until it has been looked up. */
    String app;
    MessageHeader message;
    /** Tells the running handler that the call is cancelled. It is null once it has been used. */
    Consumer<Failure> canceller;

    // One of these is set once the call is done.
    byte[] answer;
    Failure failure;
    /** How many bytes of the result count against the cap. The call is in the list of kept results while that is not 0. */
    int keptBytes;

    IncomingCall(Header header, Envelope envelope, RemoteCaller caller, long now) {
        this.header = header;
        this.envelope = envelope;
        this.caller = caller;
        this.slot = envelope.slot();
        this.deadline = now + Math.min(envelope.timeout(), Wire.MAX_TIMEOUT_MILLIS);
        this.key = envelope.key().length == 0 ? null : new String(envelope.key(), ISO_8859_1);
    }

    /**
     * What a handler needs to know of a call. It does not change, so any thread may read it.
     *
     * @param headers the caller's headers, without those of the protocol
     * @param endpoint the calling endpoint, or null
     * @param delivery null unless it comes from the mailbox
     */
    public record Details(String service, Header header, Envelope envelope, List<Map.Entry<String, String>> headers,
            String app, String endpoint, Delivery delivery, long deadline) {}

    Details details(String service) {
        return message == null ? new Details(service, header, envelope, headers, app, envelope.name(), null, deadline)
                : new Details(service, header, envelope, headers, app, message.endpoint(), message.delivery(), deadline);
    }

    boolean isDelivery() {
        return header.has(Wire.DURABLE);
    }

    /** Reads the headers, and takes off those of the protocol. It returns why the call cannot run, or null. */
    Failure readHeaders() {
        if (envelope.headers().length > 0) {
            headers = Headers.decode(envelope.headers());
        }
        boolean open = header.kind() == Wire.OPEN;
        if (isDelivery()) {
            try {
                boolean marked = !headers.isEmpty() && headers.get(0).getKey().equals(Headers.MESSAGE);
                message = MessageHeader.parse(marked ? headers.remove(0).getValue() : "");
                app = message.app();
            } catch (ProtocolException e) {
                return new Failure(SoeException.BAD_REQUEST, e.getMessage(), true);
            }
        } else if (!headers.isEmpty() && Headers.isLargeCallMark(headers.get(0), open)) {
            headers.remove(0);
            if (open) {
                return Failure.notRun(SoeException.UNSUPPORTED, "the service takes no large calls");
            }
        }
        return null;
    }
}
