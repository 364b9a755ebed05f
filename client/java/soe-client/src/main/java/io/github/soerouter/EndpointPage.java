package io.github.soerouter;

import java.util.List;
import java.util.Objects;
import java.util.Optional;

/** One page of an app's endpoints. */
public final class EndpointPage {
    private final List<Presence> endpoints;
    private final long revision;
    private final Optional<EndpointQuery> next;

    /** Makes a page, as a test may need to. */
    public EndpointPage(List<Presence> endpoints, long revision, Optional<EndpointQuery> next) {
        this.endpoints = Objects.requireNonNull(endpoints, "endpoints");
        this.revision = revision;
        this.next = Objects.requireNonNull(next, "next");
    }

    /** Returns the entries, in order of name. There may be none even though another page follows. */
    public List<Presence> endpoints() {
        return endpoints;
    }

    /** Returns the app's revision. To keep a copy of the list, watch from that of the first page. */
    public long revision() {
        return revision;
    }

    /** Returns the query for the next page, if there is one. */
    public Optional<EndpointQuery> next() {
        return next;
    }
}
