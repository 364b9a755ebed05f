package io.github.soerouter.internal.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.node.ObjectNode;
import io.github.soerouter.CallMiddleware;
import io.github.soerouter.Codec;
import io.github.soerouter.HandlerMiddleware;
import io.github.soerouter.Status;
import io.github.soerouter.internal.net.Address;
import io.github.soerouter.internal.session.SessionConfig;
import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Credentials;
import io.github.soerouter.internal.wire.Json;
import io.github.soerouter.internal.wire.Wire;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import javax.net.ssl.SSLContext;

/** What a builder has been given. A field that is null or 0 has not been set. */
public final class Settings {
    public static final int MAX_WINDOW = 65535;

    private static final String SDK = "java/0.1.0";
    private static final List<String> FEATURES = List.of("pacing", "receipts", "trunks", Wire.STREAMS, Wire.ENDPOINTS);

    public final Services services = new Services();
    public final Map<String, String> labels = new TreeMap<>();
    public final List<CallMiddleware> callMiddleware = new ArrayList<>();
    public final List<HandlerMiddleware> handlerMiddleware = new ArrayList<>();
    public final List<Consumer<Status>> statusListeners = new ArrayList<>();
    public List<Address> seeds = List.of();
    public String address;
    public Credentials key;
    public Callable<String> renewKey;
    public boolean several;
    public boolean callOnly;
    public boolean standby;
    public String name;
    public int instance;
    public int window = 256;
    public int maxStreams = 16_384;
    public long timeoutMillis = 30_000;
    public long connectTimeoutMillis = 30_000;
    public long slowStartMillis;
    public long heartbeatMillis;
    public long graceMillis;
    public Executor executor;
    public SSLContext tls;
    public Codec codec;

    /** Returns a setting's value, or throws {@link IllegalArgumentException} if it is out of range. */
    public static int inRange(String setting, int value, int min, int max) {
        require(value >= min && value <= max, setting + " must be from " + min + " to " + max + ", and is " + value);
        return value;
    }

    /** Returns a setting's time in milliseconds, or throws {@link IllegalArgumentException} if it is out of range. */
    public static long millis(String setting, Duration value, Duration min, Duration max) {
        require(value.compareTo(min) >= 0 && value.compareTo(max) <= 0,
                setting + " must be from " + min.toMillis() + " ms to " + max.toMillis() + " ms, and is " + value);
        return value.toMillis();
    }

    /** Checks that the settings fit together, and returns those of the session. */
    SessionConfig sessionConfig() {
        require(!seeds.isEmpty(), "seeds are required");
        require(key != null || renewKey != null, "a key is required");
        require(labels.size() <= 16, "a client may have at most 16 labels");
        require(name == null || name.getBytes(UTF_8).length <= 256, "name may have at most 256 bytes");
        AppAddress self = self();
        checkRole(self == null || self.isNamed());
        require(tls == null || seeds.stream().allMatch(seed -> seed.tls() || !seed.isGateway()), "with tls, a gateway's seed is wss://");
        List<Address> addresses = tls == null ? seeds : seeds.stream().map(seed -> seed.withTls(true)).toList();
        return new SessionConfig(addresses, self, key, renewKey, tls, loginFields(), window, maxStreams, List.copyOf(statusListeners));
    }

    private AppAddress self() {
        AppAddress stated = address == null || address.isEmpty() ? null : AppAddress.parse(address);
        if (key == null || key.certificate() == null) {
            require(stated != null || key == null, "app is required with an app's key");
            return stated;
        }
        AppAddress keyed = key.certificate().address();
        require(stated == null || stated.equals(keyed), "the key is for " + keyed + ", not for " + stated);
        return keyed;
    }

    private void checkRole(boolean endpoint) {
        boolean provides = !services.isEmpty();
        require(endpoint || !several && !callOnly && renewKey == null,
                "several, callOnly and renewKey are for an endpoint, whose address is NAME@APP");
        require(!callOnly || !provides, "a client with callOnly cannot provide services");
        require(provides && !endpoint || instance == 0 && !standby && slowStartMillis == 0,
                "instance, standby and slowStart are for an instance, which has services and is no endpoint");
    }

    private ObjectNode loginFields() {
        ObjectNode login = Json.object().put("version", 1).put("sdk", SDK);
        FEATURES.forEach(login.putArray("features")::add);
        services.describe(login);
        labels.forEach((label, value) -> login.withObject("/labels").put(label, value));
        if (name != null) {
            login.put("name", name);
        }
        Map.of("several", several, "call_only", callOnly, "standby", standby).forEach((field, set) -> {
            if (set) {
                login.put(field, true);
            }
        });
        Map.of("sn", (long) instance, "heartbeat_ms", heartbeatMillis, "grace_ms", graceMillis, "slow_start_ms", slowStartMillis)
                .forEach((field, value) -> {
                    if (value != 0) {
                        login.put(field, value);
                    }
                });
        return login;
    }

    static void require(boolean valid, String message) {
        if (!valid) {
            throw new IllegalArgumentException(message);
        }
    }
}
