package io.github.soerouter;

import java.time.Duration;
import java.util.Optional;

/** Gives each change of presence in an app once and in order, through any failover. It is for one thread, and needs no closing. */
public interface PresenceWatch {
    /**
     * Waits for the next change.
     *
     * @return the change, or nothing if none came in time
     * @throws SoeException with {@code revision_gone} if the watch has fallen too far behind. List the endpoints again then
     */
    Optional<Presence> next(Duration timeout);
}
