package io.github.soerouter;

import java.util.List;
import java.util.Objects;

/**
 * Which endpoints a page lists. It is immutable, so start from {@link #ALL}.
 *
 * <pre>{@code EndpointQuery.ALL.withPrefix("eu-").withOnlineOnly(true)}</pre>
 */
public final class EndpointQuery {
    /** The first page of all endpoints. */
    public static final EndpointQuery ALL = new EndpointQuery("", false, "", 0);

    private final String prefix;
    private final boolean onlineOnly;
    private final String after;
    private final int limit;

    private EndpointQuery(String prefix, boolean onlineOnly, String after, int limit) {
        this.prefix = Objects.requireNonNull(prefix, "prefix");
        this.onlineOnly = onlineOnly;
        this.after = Objects.requireNonNull(after, "after");
        this.limit = limit;
    }

    /** Lists only the names that start with this. */
    public EndpointQuery withPrefix(String start) {
        return new EndpointQuery(start, onlineOnly, after, limit);
    }

    /** Leaves out the endpoints that are offline. */
    public EndpointQuery withOnlineOnly(boolean only) {
        return new EndpointQuery(prefix, only, after, limit);
    }

    /** Starts the page after this name. */
    public EndpointQuery withAfter(String name) {
        return new EndpointQuery(prefix, onlineOnly, name, limit);
    }

    /** Sets the most entries of a page. */
    public EndpointQuery withLimit(int entries) {
        return new EndpointQuery(prefix, onlineOnly, after, entries);
    }

    /** Returns what the names start with. */
    public String prefix() {
        return prefix;
    }

    /** Tells whether to leave out those that are offline. */
    public boolean onlineOnly() {
        return onlineOnly;
    }

    /** Returns the name that the page follows, or an empty one for the first page. */
    public String after() {
        return after;
    }

    /** Returns the most entries, up to 5,000, or 0 for the cluster's default. */
    public int limit() {
        return limit;
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof EndpointQuery that && fields().equals(that.fields());
    }

    @Override
    public int hashCode() {
        return fields().hashCode();
    }

    @Override
    public String toString() {
        return "EndpointQuery[prefix=%s, onlineOnly=%s, after=%s, limit=%s]".formatted(fields().toArray());
    }

    private List<Object> fields() {
        return List.of(prefix, onlineOnly, after, limit);
    }
}
