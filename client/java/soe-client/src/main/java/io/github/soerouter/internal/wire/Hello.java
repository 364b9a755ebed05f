package io.github.soerouter.internal.wire;

import com.fasterxml.jackson.databind.JsonNode;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Set;

/**
 * A leader's LOGIN_HELLO.
 *
 * @param node the leader's name
 * @param leader the leader's address
 * @param via the name of the node that relays the connection, or an empty one
 * @param placement the nodes that take new endpoints
 */
public record Hello(String cluster, String node, long term, byte[] nonce, String leader, String via,
        List<String> nodes, Set<String> features, List<Place> placement) {
    /** A node that takes new endpoints. */
    public record Place(String node, String address, double weight) {
        /** Returns how much an endpoint prefers this node. */
        public double score(AppAddress endpoint) {
            long hash = Integer.toUnsignedLong(ByteBuffer.wrap(Sha256.of(endpoint + "\n" + address)).getInt());
            return weight / -Math.log((hash + 0.5) / 0x1p32);
        }

        /** Reads a list of places, which may be missing. */
        public static List<Place> listOf(JsonNode array) {
            List<Place> places = new ArrayList<>();
            array.forEach(p -> places.add(new Place(p.path("node").asText(), p.path("address").asText(), p.path("weight").asDouble())));
            return places;
        }
    }

    /** Reads the body of the notice. */
    public static Hello of(JsonNode body) throws ProtocolException {
        byte[] nonce;
        try {
            nonce = Base64.getDecoder().decode(body.path("nonce").asText());
        } catch (IllegalArgumentException e) {
            throw new ProtocolException("the router's nonce is not base64");
        }
        // A renewal signs 8 bytes in the same way, so a shorter nonce could be used to obtain one.
        if (nonce.length != 32) {
            throw new ProtocolException("the router's nonce does not have 32 bytes");
        }
        return new Hello(body.path("cluster").asText(), body.path("node").asText(), body.path("term").asLong(), nonce,
                body.path("leader").asText(), body.path("via").asText(), Json.texts(body.path("nodes")),
                Set.copyOf(Json.texts(body.path("features"))), Place.listOf(body.path("placement")));
    }

    /** Returns the name of the node that the connection goes to. */
    public String holder() {
        return via.isEmpty() ? node : via;
    }
}
