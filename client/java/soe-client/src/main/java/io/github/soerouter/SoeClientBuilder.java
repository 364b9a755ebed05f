package io.github.soerouter;

import io.github.soerouter.internal.client.DefaultClient;
import io.github.soerouter.internal.client.Settings;
import io.github.soerouter.internal.net.Address;
import io.github.soerouter.internal.wire.Credentials;
import io.github.soerouter.internal.wire.Names;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import javax.net.ssl.SSLContext;

/**
 * The settings of a client. Seeds, an app and a key are required. A bad setting throws {@link IllegalArgumentException},
 * at the latest from {@link #connect}. A builder is not safe for concurrent use.
 */
public final class SoeClientBuilder {
    private final Settings settings = new Settings();

    SoeClientBuilder() {}

    /**
     * Sets the addresses of nodes, or of a proxy in front of them, as {@code host:port} or {@code tls://host:port}. The port
     * is 7420 by default. Or they are all gateways, as {@code wss://host:port} or {@code ws://host:port}. One that works
     * is enough, and one string may have several with commas between them.
     */
    public SoeClientBuilder seeds(String... seeds) {
        Arrays.stream(seeds).forEach(seed -> given("a seed", seed));
        settings.seeds = Address.parseSeeds(seeds);
        return this;
    }

    /** Sets what the client logs in as: an app, or {@code NAME@APP}. An endpoint's key makes it unnecessary. */
    public SoeClientBuilder app(String app) {
        settings.address = given("app", app);
        return this;
    }

    /** Sets the app's key, or an endpoint's. White space around it is ignored. */
    public SoeClientBuilder key(String key) {
        settings.key = Credentials.parse(given("key", key));
        return this;
    }

    /**
     * Sets the source of an endpoint's next key. It is called when about a third of the key's time is left, when the
     * cluster has refused the key, and by {@link #connect} if no key is set. The session goes on, and no call fails.
     * Without it, the client closes when its key expires. The source needs a timeout of its own, since it is not asked
     * again until it has returned.
     */
    public SoeClientBuilder renewKey(Callable<String> source) {
        settings.renewKey = Objects.requireNonNull(source, "source");
        return this;
    }

    /** Lets an endpoint that has its app's key stand beside other such logins of its name, and not replace them. */
    public SoeClientBuilder several(boolean several) {
        settings.several = several;
        return this;
    }

    /** Has an endpoint only make calls. It is then not online, and neither replaces a login nor is replaced. */
    public SoeClientBuilder callOnly(boolean callOnly) {
        settings.callOnly = callOnly;
        return this;
    }

    /** Provides each method of an interface as a service. {@link SoeMethod} says how methods map to services. */
    public <T> SoeClientBuilder provide(Class<T> contract, T implementation) {
        settings.services.addContract(contract, implementation);
        return this;
    }

    /** Provides a service that takes calls, one-way messages and posts, as bytes. */
    public SoeClientBuilder handle(String service, Handler handler) {
        Objects.requireNonNull(handler, "handler");
        return handleAsync(service, request -> CompletableFuture.completedFuture(handler.handle(request)));
    }

    /** Provides a service whose handler answers later, and holds no thread meanwhile. */
    public SoeClientBuilder handleAsync(String service, AsyncHandler handler) {
        settings.services.addHandler(service, handler);
        return this;
    }

    /** Provides a service that takes streams. The same name may also take calls. */
    public SoeClientBuilder handleStream(String service, StreamHandler handler) {
        settings.services.addStreamHandler(service, handler);
        return this;
    }

    /** Declares that these services are safe to run twice, so the router may move their calls when an instance dies. */
    public SoeClientBuilder idempotent(String... services) {
        settings.services.markIdempotent(List.of(services));
        return this;
    }

    /**
     * Sets how many handlers run at once, up to 65535. The default is 256. With 0 the client logs in paused, and takes no call
     * until {@link SoeClient#setWindow}.
     */
    public SoeClientBuilder window(int window) {
        settings.window = Settings.inRange("window", window, 0, Settings.MAX_WINDOW);
        return this;
    }

    /**
     * Sets where handlers run, such as {@code Executors.newVirtualThreadPerTaskExecutor()}. The default is a pool that grows
     * as handlers block. A call that the executor rejects fails with {@code overloaded}. The client never shuts it down.
     */
    public SoeClientBuilder executor(Executor executor) {
        settings.executor = Objects.requireNonNull(executor, "executor");
        return this;
    }

    /** Asks for an instance number from 1 to 255. The default is the lowest free one. */
    public SoeClientBuilder instance(int number) {
        settings.instance = Settings.inRange("instance", number, 1, 255);
        return this;
    }

    /** Describes the session to operators, in up to 256 bytes. */
    public SoeClientBuilder name(String name) {
        settings.name = Objects.requireNonNull(name, "name");
        return this;
    }

    /**
     * Adds one of up to 16 labels, for the app's split and for {@link CallOptions#withSelect}. A client with the label
     * {@code zone} prefers the instances in that zone.
     */
    public SoeClientBuilder label(String name, String value) {
        if (!Names.isLabel(name, value)) {
            throw new IllegalArgumentException(Names.badLabel(name, value));
        }
        settings.labels.put(name, value);
        return this;
    }

    /** Has the instance get calls only while no other is connected and well. */
    public SoeClientBuilder standby(boolean standby) {
        settings.standby = standby;
        return this;
    }

    /** Sets the time, from 1 s to 1 h, over which a new instance's share of the calls grows from a tenth to the whole. */
    public SoeClientBuilder slowStart(Duration time) {
        settings.slowStartMillis = Settings.millis("slowStart", time, Duration.ofSeconds(1), Duration.ofHours(1));
        return this;
    }

    /** Sets the timeout of the calls that have none of their own, up to 1 h. The default is 30 s. */
    public SoeClientBuilder timeout(Duration timeout) {
        settings.timeoutMillis = Settings.millis("timeout", timeout, Duration.ofMillis(1), Duration.ofHours(1));
        return this;
    }

    /** Sets how long {@link #connect} keeps trying, up to 365 days. The default is 30 s. */
    public SoeClientBuilder connectTimeout(Duration timeout) {
        settings.connectTimeoutMillis = Settings.millis("connectTimeout", timeout, Duration.ofMillis(1), Duration.ofDays(365));
        return this;
    }

    /** Sets how often the connection is checked, from 100 ms to 1 min. The default is the cluster's, 1 s. */
    public SoeClientBuilder heartbeat(Duration interval) {
        settings.heartbeatMillis = Settings.millis("heartbeat", interval, Duration.ofMillis(100), Duration.ofMinutes(1));
        return this;
    }

    /** Sets how long the session outlives its connection, from 1 s to 1 min. The default is the cluster's, 5 s. */
    public SoeClientBuilder grace(Duration grace) {
        settings.graceMillis = Settings.millis("grace", grace, Duration.ofSeconds(1), Duration.ofMinutes(1));
        return this;
    }

    /**
     * Sets how many streams the client may have opened, and how many it accepts from one app. It accepts twice as many in
     * all. The default is 16,384.
     */
    public SoeClientBuilder maxStreams(int count) {
        settings.maxStreams = Settings.inRange("maxStreams", count, 1, 1 << 24);
        return this;
    }

    /**
     * Turns TLS on for every connection, with this context's trust and client certificate. Without it, a {@code tls://} or
     * {@code wss://} seed does so with the JVM's default context. Host names are always verified. It cannot go with a
     * {@code ws://} seed.
     */
    public SoeClientBuilder tls(SSLContext context) {
        settings.tls = Objects.requireNonNull(context, "context");
        return this;
    }

    /** Sets how the values of proxies and provided interfaces are encoded. The default is {@link Codec#json()}. */
    public SoeClientBuilder codec(Codec codec) {
        settings.codec = Objects.requireNonNull(codec, "codec");
        return this;
    }

    /** Wraps every call, message, post, broadcast and opening of a stream that the client makes. The first is outermost. */
    public SoeClientBuilder callMiddleware(CallMiddleware middleware) {
        settings.callMiddleware.add(Objects.requireNonNull(middleware, "middleware"));
        return this;
    }

    /** Wraps every handler, and the acceptance of every stream. The first is outermost. */
    public SoeClientBuilder handlerMiddleware(HandlerMiddleware middleware) {
        settings.handlerMiddleware.add(Objects.requireNonNull(middleware, "middleware"));
        return this;
    }

    /** Adds a listener that is told of each change of {@link Status}, in order, on a thread of the client's pool. */
    public SoeClientBuilder onStatus(Consumer<Status> listener) {
        settings.statusListeners.add(Objects.requireNonNull(listener, "listener"));
        return this;
    }

    /**
     * Logs in. It keeps trying until the connect timeout, so programs can start in any order. Later changes to the builder
     * do not affect the client.
     *
     * @throws SoeException at once for wrong credentials, a ban, a taken instance number or a limit; with
     *     {@code unavailable} and what happened at each address if no leader was reached
     */
    public SoeClient connect() {
        return DefaultClient.connect(settings);
    }

    /** Checks a setting that often comes from an environment variable. */
    private static String given(String setting, String value) {
        if (value == null) {
            throw new IllegalArgumentException(setting + " is null: if it comes from an environment variable, that is not set");
        }
        return value;
    }
}
