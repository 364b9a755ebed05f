package io.github.soerouter;

import java.util.List;
import java.util.Optional;

/**
 * One page of an app's endpoints.
 *
 * @param endpoints the entries, in order of name. There may be none even though another page follows
 * @param revision the app's revision. To keep a copy of the list, watch from that of the first page
 * @param next the query for the next page, if there is one
 */
public record EndpointPage(List<Presence> endpoints, long revision, Optional<EndpointQuery> next) {}
