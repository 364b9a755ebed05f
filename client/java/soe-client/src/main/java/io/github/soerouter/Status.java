package io.github.soerouter;

import java.util.Optional;

/**
 * The state of a client's connection.
 *
 * @param state whether the client is logged in
 * @param session the id of its session, or 0 if it has none
 * @param instance its instance number, or 0 if it has none
 * @param leader the name of the node that led when the client last heard
 * @param error why it is not connected. It is empty after {@code shutdown} or {@code close}
 */
public record Status(State state, long session, int instance, String leader, Optional<SoeException> error) {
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
}
