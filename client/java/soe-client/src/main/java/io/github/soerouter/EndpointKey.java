package io.github.soerouter;

import io.github.soerouter.internal.wire.Credentials;
import java.time.Instant;
import java.util.List;
import java.util.Objects;

/**
 * Makes the key of one endpoint from its app's key. That needs no cluster.
 *
 * <pre>{@code String key = EndpointKey.of("ann@chat", Instant.now().plusSeconds(900)).mayCall("rooms").sign(chatKey);}</pre>
 */
public final class EndpointKey {
    private final String address;
    private final Instant expires;
    private List<String> mayCall;
    private boolean several;
    private boolean list;

    private EndpointKey(String address, Instant expires) {
        this.address = Objects.requireNonNull(address, "address");
        this.expires = Objects.requireNonNull(expires, "expires");
    }

    /** Starts a key that works only as {@code NAME@APP}, and only until that time. */
    public static EndpointKey of(String address, Instant expires) {
        return new EndpointKey(address, expires);
    }

    /** Narrows the app's permissions to these entries, such as {@code "orders/public.*"}. With none, it may call nothing. */
    public EndpointKey mayCall(String... entries) {
        mayCall = List.of(entries);
        return this;
    }

    /** Allows several logins of the name at once. */
    public EndpointKey several(boolean allowed) {
        several = allowed;
        return this;
    }

    /** Allows looking up, listing and watching endpoints, and a broadcast to all of them. */
    public EndpointKey list(boolean allowed) {
        list = allowed;
        return this;
    }

    /**
     * Returns a new key, which has a secret of its own.
     *
     * @throws IllegalArgumentException if the address, the expiry or an entry is invalid, or {@code appKey} is not an app's key
     */
    public String sign(String appKey) {
        return Credentials.parse(appKey).mint(address, expires, mayCall, several, list, Credentials.randomText());
    }
}
