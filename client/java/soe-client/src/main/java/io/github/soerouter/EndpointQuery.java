package io.github.soerouter;

/**
 * Which endpoints a page lists.
 *
 * @param prefix what their names start with
 * @param onlineOnly whether to leave out those that are offline
 * @param after the name that the page follows, or an empty one for the first page
 * @param limit the most entries, up to 5,000, or 0 for the cluster's default
 */
public record EndpointQuery(String prefix, boolean onlineOnly, String after, int limit) {
    /** The first page of all endpoints. */
    public static final EndpointQuery ALL = new EndpointQuery("", false, "", 0);
}
