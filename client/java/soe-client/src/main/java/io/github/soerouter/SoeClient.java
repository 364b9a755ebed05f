package io.github.soerouter;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * One session with an SOE cluster, which makes calls and may provide services. It is safe for concurrent use, and one
 * for each process is enough. It reconnects by itself, and keeps the JVM running until it is closed.
 *
 * <pre>{@code
 * try (SoeClient soe = SoeClient.builder().seeds("10.0.0.1:7420").app("shop").key(key).connect()) {
 *     Receipt receipt = soe.proxy(Billing.class).charge(new Charge(500));
 * }
 * }</pre>
 *
 * <p>A {@code target} is the name of an app, or {@code NAME@APP} for one of its endpoints. A call fails with a
 * {@link SoeException}, unless middleware throws something else or its future is cancelled. A thread that is interrupted while
 * it waits gives its call up, keeps its interrupt status, and gets the code {@code canceled}.
 */
public interface SoeClient extends AutoCloseable {
    /** Returns a builder with the default settings. */
    static SoeClientBuilder builder() {
        return new SoeClientBuilder();
    }

    /**
     * Returns an implementation of an interface whose methods call services. The app is the one in {@link SoeApp}, or
     * else the interface's simple name in lower case. {@link SoeMethod} says how methods map to services.
     *
     * @throws IllegalArgumentException if the interface cannot be a contract
     */
    <T> T proxy(Class<T> contract);

    /** Returns a proxy whose calls have these options. It is cheap enough to make for one call. */
    <T> T proxy(Class<T> contract, CallOptions options);

    /** Returns a proxy whose calls go to this target, with these options. */
    <T> T proxy(Class<T> contract, String target, CallOptions options);

    /** Calls a service with the default options, and waits for its answer. */
    default byte[] call(String target, String service, byte[] body) {
        return call(target, service, body, CallOptions.DEFAULT);
    }

    /** Calls a service, and waits for its answer. */
    byte[] call(String target, String service, byte[] body, CallOptions options);

    /** Starts a call with the default options. */
    default CompletableFuture<byte[]> callAsync(String target, String service, byte[] body) {
        return callAsync(target, service, body, CallOptions.DEFAULT);
    }

    /**
     * Starts a call, and never blocks. Cancelling the future, or completing it as {@code orTimeout} does, gives the call
     * up, and that call may have run. The answer completes the future on a thread of the client's pool, where a dependent
     * action may block. The future of a call that is invalid has failed already when it is returned.
     */
    CompletableFuture<byte[]> callAsync(String target, String service, byte[] body, CallOptions options);

    /** Queues a one-way message with the default options. */
    default void send(String target, String service, byte[] body) {
        send(target, service, body, CallOptions.DEFAULT);
    }

    /**
     * Queues a one-way message, which is a call whose answer the client awaits in the background. It blocks while 512
     * messages or 32 MiB are unanswered. {@link #flush} and {@link #shutdown} report the messages that failed.
     */
    void send(String target, String service, byte[] body, CallOptions options);

    /**
     * Waits for the one-way messages that have been queued so far.
     *
     * @throws SoeException if any has failed since the last flush. It counts them, and has the code of the first
     */
    void flush();

    /** Posts a message with the default options. */
    default void post(String target, String service, byte[] body) {
        post(target, service, body, CallOptions.DEFAULT);
    }

    /** Puts a message in the target's mailbox, and returns once a majority of the nodes has it on disk. */
    void post(String target, String service, byte[] body, CallOptions options);

    /** Starts a post with the default options. */
    default CompletableFuture<Void> postAsync(String target, String service, byte[] body) {
        return postAsync(target, service, body, CallOptions.DEFAULT);
    }

    /** Starts a post, and never blocks. Posts to one app are stored in the order made. Cancelling does not withdraw one. */
    CompletableFuture<Void> postAsync(String target, String service, byte[] body, CallOptions options);

    /** Broadcasts with the default options. */
    default List<BroadcastResult> broadcast(String target, String service, byte[] body) {
        return broadcast(target, service, body, CallOptions.DEFAULT);
    }

    /**
     * Calls every instance of an app, every login of {@code NAME@APP}, or with the name {@code *} every endpoint of the
     * app that is online. It returns once all have a result, or at the deadline.
     */
    List<BroadcastResult> broadcast(String target, String service, byte[] body, CallOptions options);

    /** Opens a stream with the default options. */
    default SoeStream openStream(String target, String service) {
        return openStream(target, service, CallOptions.DEFAULT);
    }

    /** Opens a stream to one instance or endpoint. The timeout bounds only the opening. */
    SoeStream openStream(String target, String service, CallOptions options);

    /** Tells whether the endpoint {@code NAME@APP} is online, and since when. */
    Presence presence(String address);

    /** Returns one page of an app's endpoints, in order of name. */
    EndpointPage listEndpoints(String app, EndpointQuery query);

    /** Follows the changes of presence in an app that come after a revision, such as that of a list's first page. */
    PresenceWatch watchEndpoints(String app, long revision);

    /** Changes how many calls this instance takes at once, up to 65535, and waits until that holds. 0 pauses it. */
    void setWindow(int window);

    /**
     * Sets the window to 0, and waits until the calls and streams that this client has taken are finished. It can still make
     * calls afterwards, and {@link #setWindow} has it take them again.
     *
     * @throws SoeException with {@code deadline} if the time ran out first
     */
    void drain(Duration timeout);

    /** Returns the present state of the connection. */
    Status status();

    /**
     * Stops without failing a call. It has the router send no more calls, and waits for handlers and open streams. Then it
     * refuses new calls, waits for those under way, and logs out. The client is closed afterwards in any case.
     * A handler must call it from another thread, since it would wait for itself.
     *
     * @throws SoeException with {@code deadline} if the time ran out first, or as {@link #flush} does
     */
    void shutdown(Duration timeout);

    /**
     * Ends the session at once. Calls under way fail with {@code closed}, and handlers are cancelled. One-way messages that are
     * unanswered are given up with a warning in the log, so call {@link #flush} or {@link #shutdown} first.
     */
    @Override
    void close();
}
