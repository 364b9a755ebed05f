package io.github.soerouter.internal.wire;

import io.github.soerouter.Delivery;
import java.net.ProtocolException;
import java.time.Instant;
import java.util.Optional;

/**
 * The header {@code soe-message} of a delivery.
 *
 * @param app the app that posted the message
 * @param endpoint the endpoint that posted it, or null
 */
public record MessageHeader(Delivery delivery, String app, String endpoint) {
    /** Reads the header's value. */
    public static MessageHeader parse(String value) throws ProtocolException {
        String[] fields = value.split(" ");
        if (fields.length < 4) {
            throw new ProtocolException("the header soe-message has too few fields");
        }
        try {
            Delivery delivery = new Delivery(Long.parseUnsignedLong(fields[0]), Integer.parseInt(fields[1]),
                    Instant.ofEpochMilli(Long.parseLong(fields[2])), fields.length > 5 ? Optional.of(fields[5]) : Optional.empty());
            return new MessageHeader(delivery, fields[3], fields.length > 4 && !fields[4].equals("*") ? fields[4] : null);
        } catch (NumberFormatException e) {
            throw new ProtocolException("the header soe-message has a bad number");
        }
    }
}
