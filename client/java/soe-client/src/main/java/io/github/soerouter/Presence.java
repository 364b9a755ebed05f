package io.github.soerouter;

import java.time.Instant;
import java.util.Optional;

/**
 * Whether an endpoint has a session.
 *
 * @param name the endpoint's name, without its app
 * @param online whether it has a session, connected or not
 * @param since when it came online, or else when it was last seen. It is empty for a name that the cluster does not know
 * @param revision the number of this change among those of its app
 */
public record Presence(String name, boolean online, Optional<Instant> since, long revision) {}
