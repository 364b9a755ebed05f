package io.github.soerouter;

import io.github.soerouter.internal.typed.CurrentRequest;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;

/** An incoming call, a delivery from the mailbox, or the opening of a stream. A handler may keep it. */
public interface Request {
    /**
     * Returns the request that this thread is handling, for the methods of a provided interface.
     *
     * @throws IllegalStateException if the thread is in no such method
     */
    static Request current() {
        return CurrentRequest.get();
    }

    /** Returns the name of the service that was called. */
    String service();

    /** Returns the payload. */
    byte[] body();

    /** Returns the caller's headers. Of several with one name, it has the first. */
    Map<String, String> headers();

    /** Returns a map in which middleware leaves values for the handler, such as the user. It is safe for concurrent use. */
    Map<String, Object> attributes();

    /** Returns the order key, which is empty if there is none. */
    String orderKey();

    /** Returns the calling app, as the router verified it. */
    String callerApp();

    /** Returns the verified name of the calling endpoint, if an endpoint calls. Names are unique only within an app. */
    Optional<String> callerEndpoint();

    /** Returns the caller's whole address: its app, or {@code NAME@APP}. */
    default String caller() {
        return callerEndpoint().map(name -> name + "@" + callerApp()).orElse(callerApp());
    }

    /** Returns the caller's instance number, or 0 if it provides nothing. */
    int callerInstance();

    /** Returns the id that {@code soe calls --id} explains. */
    String callId();

    /** Returns the details of a message that comes from the mailbox. */
    Optional<Delivery> delivery();

    /** Tells whether this opens a stream. */
    boolean isStream();

    /** Returns the time until the deadline, or zero after it. For a stream that is the deadline of its opening. */
    Duration timeLeft();

    /** Tells whether the deadline has passed, the caller has given up, or the session or the stream has ended. */
    boolean isCancelled();

    /**
     * Runs an action on the client's pool once the request is cancelled, or at once on this thread if it already is.
     * The client never interrupts a handler.
     */
    void onCancel(Runnable action);
}
