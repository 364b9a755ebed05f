package io.github.soerouter.internal.net;

import com.fasterxml.jackson.databind.JsonNode;
import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Frame;
import io.github.soerouter.internal.wire.FrameReader;
import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Hello;
import io.github.soerouter.internal.wire.Json;
import io.github.soerouter.internal.wire.Wire;
import java.io.IOException;
import java.net.UnknownHostException;
import java.nio.ByteBuffer;
import java.util.function.Consumer;

/** One attempt to reach a leader at an address. Once it has a LOGIN_HELLO, a session may take its connection over. */
public final class Dial {
    final long startedAt;

    private final Address address;
    private final Transport transport;
    private final FrameReader reader = new FrameReader();
    // The thread that dials sets one of these before it reports.
    private Hello hello;
    private Failure failure;

    Dial(Address address, Transport transport, long now) {
        this.address = address;
        this.transport = transport;
        this.startedAt = now;
    }

    /** Returns the address that was dialled. */
    public Address address() {
        return address;
    }

    /** Returns the leader's greeting, or null if the dial has failed. */
    public Hello hello() {
        return hello;
    }

    /** Returns the connection's frames. Some may have been read with the greeting. */
    public FrameReader reader() {
        return reader;
    }

    /** Waits for more bytes, and gives them to the reader. */
    public void fill() throws IOException {
        reader.fill(transport.input());
    }

    /** Writes the remaining bytes of a buffer. */
    public void write(ByteBuffer bytes) throws IOException {
        transport.write(bytes);
    }

    /** Cuts the connection, without blocking. */
    public void close() {
        transport.close();
    }

    /** Describes why a connection failed. */
    public static Failure describe(Exception e) {
        return Failure.notRun(SoeException.UNAVAILABLE, e.getMessage() != null && !(e instanceof UnknownHostException)
                ? e.getMessage() : e.toString());
    }

    Failure failure() {
        return failure;
    }

    /** Connects and waits for the greeting, and then reports. */
    void run(Consumer<Dial> report) {
        try {
            transport.connect();
            while (hello == null && failure == null) {
                Frame frame = reader.next();
                if (frame == null) {
                    fill();
                } else {
                    onFrame(frame);
                }
            }
        } catch (IOException | RuntimeException e) {
            failure = describe(e);
        }
        report.accept(this);
    }

    private void onFrame(Frame frame) throws IOException {
        if (frame.header().serviceId() == Wire.HELLO) {
            hello = Hello.of(Json.parse(frame.body()));
        } else if (frame.header().serviceId() == Wire.GOAWAY) {
            JsonNode body = Json.parse(frame.body());
            Failure reason = Failure.of(body);
            if (!reason.is(Wire.NO_LEADER)) {
                failure = reason;
            } else if (body.hasNonNull("leader")) {
                // The node waits for a sign from the client before it relays, or a balancer does before it sends its header.
                FrameWriter notice = new FrameWriter(() -> {});
                notice.control(Wire.HELLO, Wire.NOTICE, 0, Wire.EMPTY);
                write(notice.poll());
            }
        }
    }
}
