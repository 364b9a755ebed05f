package io.github.soerouter;

import java.util.Objects;
import java.util.Optional;

/**
 * How everything in this library fails. A handler throws one to choose the code that its caller gets, and may use codes of
 * its own. Later releases may add codes.
 */
public final class SoeException extends RuntimeException {
    /** There is no such app, or no instance that could take the call. */
    public static final String NOT_FOUND = "not_found";
    /** The app has instances, and none provides the service. */
    public static final String NO_SERVICE = "no_service";
    /** The client may not make this call. */
    public static final String NOT_AUTHORIZED = "not_authorized";
    /** The endpoint is not online. */
    public static final String OFFLINE = "offline";
    /** A queue or a table of calls is full. */
    public static final String OVERLOADED = "overloaded";
    /** The payload or its answer is over the cluster's limit. */
    public static final String TOO_LARGE = "too_large";
    /** A name, an option or a payload is invalid. */
    public static final String BAD_REQUEST = "bad_request";
    /** The deadline has passed. */
    public static final String DEADLINE = "deadline";
    /** The caller gave up. */
    public static final String CANCELED = "canceled";
    /** A session ended while the call or the stream was in flight. */
    public static final String OUTCOME_UNKNOWN = "outcome_unknown";
    /** The call ran, and its answer was dropped before a failover ended. */
    public static final String REPLY_LOST = "reply_lost";
    /** The handler threw an exception without a code. */
    public static final String HANDLER_ERROR = "handler_error";
    /** The handler crashed. In Java, it threw an {@link Error}. */
    public static final String PANIC = "panic";
    /** The answer could not be decoded. */
    public static final String BAD_ANSWER = "bad_answer";
    /** The client or the stream was closed. */
    public static final String CLOSED = "closed";
    /** The other end has closed the stream, or does not know it. */
    public static final String RESET = "reset";
    /** The other end of the stream broke the protocol. */
    public static final String PROTOCOL = "protocol";
    /** The mailbox is full, and the post was not stored. */
    public static final String MAILBOX_FULL = "mailbox_full";
    /** No leader was reached. */
    public static final String UNAVAILABLE = "unavailable";
    /** There is no such app, or the key is wrong. */
    public static final String BAD_CREDENTIALS = "bad_credentials";
    /** The app, the endpoint or its address is banned. */
    public static final String BANNED = "banned";
    /** The app was removed, or its key no longer works. */
    public static final String REVOKED = "revoked";
    /** The endpoint's key has expired. */
    public static final String KEY_EXPIRED = "key_expired";
    /** A newer login has taken the endpoint's name. */
    public static final String REPLACED = "replaced";
    /** The cluster no longer has the next change of a watch. List the endpoints again. */
    public static final String REVISION_GONE = "revision_gone";
    /** The instance number is taken. */
    public static final String CONFLICT = "conflict";
    /** The app is at one of the cluster's limits. */
    public static final String LIMIT = "limit";
    /** The cluster or the provider lacks what the request needs. */
    public static final String UNSUPPORTED = "unsupported";

    private static final long serialVersionUID = 1;

    /** The kind of failure. */
    private final String code;
    /** The message without the code. */
    private final String reason;
    /** False only if no handler has run or will run the call. */
    private final boolean maybeRan;
    /** The call's id, or null. */
    private final String callId;

    /** Makes an error for a handler to throw. */
    public SoeException(String code, String reason) {
        this(code, reason, true, null, null);
    }

    /** Makes an error with every detail, as middleware or a test may need. The id and the cause may be null. */
    public SoeException(String code, String reason, boolean maybeRan, String callId, Throwable cause) {
        super(code + ": " + reason + (callId == null ? "" : " (call " + callId + ")"), cause);
        this.code = Objects.requireNonNull(code, "code");
        this.reason = Objects.requireNonNull(reason, "reason");
        this.maybeRan = maybeRan;
        this.callId = callId;
    }

    /** Returns the kind of failure: one of this class's constants, or a handler's own. */
    public String code() {
        return code;
    }

    /** Returns the message without the code and the call's id. */
    public String reason() {
        return reason;
    }

    /** Returns false only if no handler has run the call and none will, so it is safe to make again. Trust it over the code. */
    public boolean maybeRan() {
        return maybeRan;
    }

    /** Returns the id that {@code soe calls --id} explains. A call that failed while the client had no session has none. */
    public Optional<String> callId() {
        return Optional.ofNullable(callId);
    }
}
