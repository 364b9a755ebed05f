package io.github.soerouter;

import java.util.List;
import java.util.Objects;
import java.util.Optional;

/** The state of a client's connection. */
public final class Status {
    private final State state;
    private final long session;
    private final int instance;
    private final String leader;
    private final Optional<SoeException> error;

    /** The states of a client. */
    public enum State {
        /** The client is logged in at a leader. */
        CONNECTED,
        /** Calls wait, until their deadlines. If the session has ended, the client starts a new one. */
        RECONNECTING,
        /** The client is banned, or its key no longer works. Calls fail at once, and it keeps trying to log in. */
        REFUSED,
        /** The client was closed. An endpoint also closes when it is replaced, or its key expires and cannot be renewed. */
        CLOSED
    }

    /** Makes a status, as a test may need to. */
    public Status(State state, long session, int instance, String leader, Optional<SoeException> error) {
        this.state = Objects.requireNonNull(state, "state");
        this.session = session;
        this.instance = instance;
        this.leader = Objects.requireNonNull(leader, "leader");
        this.error = Objects.requireNonNull(error, "error");
    }

    /** Tells whether the client is logged in. */
    public State state() {
        return state;
    }

    /** Returns the id of its session, or 0 if it has none. */
    public long session() {
        return session;
    }

    /** Returns its instance number, or 0 if it has none. */
    public int instance() {
        return instance;
    }

    /** Returns the name of the node that led when the client last heard. */
    public String leader() {
        return leader;
    }

    /** Returns why it is not connected. It is empty after {@code shutdown} or {@code close}. */
    public Optional<SoeException> error() {
        return error;
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Status that && fields().equals(that.fields());
    }

    @Override
    public int hashCode() {
        return fields().hashCode();
    }

    @Override
    public String toString() {
        return "Status[state=%s, session=%s, instance=%s, leader=%s, error=%s]".formatted(fields().toArray());
    }

    private List<Object> fields() {
        return List.of(state, session, instance, leader, error);
    }
}
