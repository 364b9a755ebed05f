package io.github.soerouter;

import java.time.Instant;
import java.util.List;
import java.util.Objects;
import java.util.Optional;

/** Whether an endpoint has a session. */
public final class Presence {
    private final String name;
    private final boolean online;
    private final Optional<Instant> since;
    private final long revision;

    /** Makes an entry, as a test may need to. */
    public Presence(String name, boolean online, Optional<Instant> since, long revision) {
        this.name = Objects.requireNonNull(name, "name");
        this.online = online;
        this.since = Objects.requireNonNull(since, "since");
        this.revision = revision;
    }

    /** Returns the endpoint's name, without its app. */
    public String name() {
        return name;
    }

    /** Tells whether it has a session, connected or not. */
    public boolean online() {
        return online;
    }

    /** Returns when it came online, or else when it was last seen. It is empty for a name that the cluster does not know. */
    public Optional<Instant> since() {
        return since;
    }

    /** Returns the number of this change among those of its app. */
    public long revision() {
        return revision;
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Presence that && fields().equals(that.fields());
    }

    @Override
    public int hashCode() {
        return fields().hashCode();
    }

    @Override
    public String toString() {
        return "Presence[name=%s, online=%s, since=%s, revision=%s]".formatted(fields().toArray());
    }

    private List<Object> fields() {
        return List.of(name, online, since, revision);
    }
}
