package io.github.soerouter.internal.wire;

import com.fasterxml.jackson.databind.JsonNode;
import io.github.soerouter.SoeException;
import java.net.ProtocolException;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;

/**
 * What a login has granted on one connection.
 *
 * @param slots how many calls may be unanswered
 * @param bytes how much payload those calls may have together
 * @param services the names of the client's own services, by id
 * @param features those of the leader
 */
public record Login(long session, int instance, int epoch, int slots, long bytes, int maxPayload, long heartbeatMillis,
        Map<Integer, String> services, Set<String> features) {
    /** Reads the body of LOGIN_RESP. */
    public static Login of(JsonNode body, Set<String> features) throws ProtocolException {
        Map<Integer, String> services = new HashMap<>();
        body.path("services").forEach(service -> services.put(service.path("id").asInt(), service.path("name").asText()));
        Login login = new Login(body.path("session").asLong(), body.path("sn").asInt(), (int) body.path("epoch").asLong(),
                Math.min(body.path("slots").asInt(), 65536), body.path("bytes").asLong(), body.path("max_payload").asInt(),
                body.path("heartbeat_ms").asLong(), services, features);
        if (login.session <= 0 || login.slots <= 0 || login.maxPayload <= 0 || login.maxPayload > 1 << 30 || login.heartbeatMillis <= 0) {
            throw new ProtocolException("the answer to the login has a field that is out of range");
        }
        return login;
    }

    /** Tells whether the leader has a feature. */
    public boolean has(String feature) {
        return features.contains(feature);
    }

    /** Returns the failure of something that needs a feature which the leader lacks. */
    public static Failure lacks(String feature) {
        return Failure.notRun(SoeException.UNSUPPORTED, "the leader runs a release without " + feature);
    }
}
