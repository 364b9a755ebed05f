package io.github.soerouter.spring;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/**
 * The settings under {@code soe}. {@link io.github.soerouter.SoeClientBuilder} has their ranges.
 *
 * @param enabled Whether to make a client. Without one, a reference is an ordinary bean of its type, such as a mock.
 * @param seeds Addresses of nodes (host:port, tls://host:port) or of gateways (wss://host:port). Required.
 * @param app App to log in as, or NAME@APP for an endpoint. Required unless the key is an endpoint's.
 * @param key Key of the app or endpoint. Either this or the key file is required.
 * @param keyFile File that holds the key, or the table that "soe app add" prints. It is preferred to the key.
 * @param renewKey Whether an endpoint reads the key file again before its key expires.
 * @param sslBundle Name of the SSL bundle with the trust and the client certificate. Turns TLS on.
 * @param name Description of the session for operators.
 * @param labels Labels of the session, such as its zone.
 * @param window Number of handlers that run at once.
 * @param executor Name of the Executor bean that runs handlers. By default they run on virtual threads if Spring's are
 *     enabled, and otherwise in a pool that grows as they block.
 * @param instance Instance number to ask for, from 1 to 255. By default the lowest free one.
 * @param standby Whether the instance gets calls only while no other is well.
 * @param slowStart Time from the login over which the instance's share of the calls grows to the whole.
 * @param several Whether an endpoint stands beside other logins of its name, instead of replacing them.
 * @param callOnly Whether an endpoint only makes calls.
 * @param timeout Timeout of the calls that have none of their own. By default 30s.
 * @param connectTimeout Time for which the start keeps trying to log in. By default 30s.
 * @param shutdownTimeout Time for which the shutdown waits for incoming calls and streams, and then for outgoing ones.
 * @param heartbeat Interval between checks of the connection. By default the cluster's.
 * @param grace Time by which the session outlives its connection. By default the cluster's.
 * @param maxStreams Number of streams that the client may open, and that it accepts from one app. By default 16384.
 */
@ConfigurationProperties(prefix = "soe", ignoreUnknownFields = false)
record SoeProperties(
        @DefaultValue("true") boolean enabled,
        @DefaultValue List<String> seeds,
        String app,
        String key,
        String keyFile,
        boolean renewKey,
        String sslBundle,
        String name,
        @DefaultValue Map<String, String> labels,
        @DefaultValue("256") int window,
        String executor,
        Integer instance,
        boolean standby,
        Duration slowStart,
        boolean several,
        boolean callOnly,
        Duration timeout,
        Duration connectTimeout,
        @DefaultValue("30s") Duration shutdownTimeout,
        Duration heartbeat,
        Duration grace,
        Integer maxStreams) {

    /** Leaves out the key, so that the settings are safe to log. */
    @Override
    public String toString() {
        return "SoeProperties[app=" + app + "]";
    }
}
