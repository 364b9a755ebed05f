package io.github.soerouter.internal.session;

import com.fasterxml.jackson.databind.node.ObjectNode;
import io.github.soerouter.Status;
import io.github.soerouter.internal.net.Address;
import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Credentials;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.function.Consumer;
import javax.net.ssl.SSLContext;

/**
 * The checked settings of a session.
 *
 * @param self who logs in, or null if the first key from {@code renewKey} is to say
 * @param key the first key, or null to ask {@code renewKey}
 * @param renewKey the source of further keys, or null
 * @param tls the user's TLS context, or null
 * @param login the fields of LOGIN_REQ that never change
 */
public record SessionConfig(List<Address> seeds, AppAddress self, Credentials key, Callable<String> renewKey, SSLContext tls,
        ObjectNode login, int window, int maxStreams, List<Consumer<Status>> listeners) {
    boolean provides() {
        return login.has("services");
    }

    boolean needsSteering() {
        return login.has("labels") || login.has("standby") || login.has("slow_start_ms");
    }

    /** Returns the grace that the user has set, or 0. */
    long graceMillis() {
        return login.path("grace_ms").asLong();
    }
}
