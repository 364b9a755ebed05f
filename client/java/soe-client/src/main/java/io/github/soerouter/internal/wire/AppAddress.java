package io.github.soerouter.internal.wire;

/**
 * An app, or one of its endpoints.
 *
 * @param endpoint the endpoint's name, {@code *} for all of them, or null for the app's instances
 */
public record AppAddress(String app, String endpoint) {
    /** The name that stands for every endpoint that is online. */
    public static final String ALL = "*";

    /** Reads {@code APP} or {@code NAME@APP}, or throws {@link IllegalArgumentException}. */
    public static AppAddress parse(String address) {
        int at = address.lastIndexOf('@');
        return new AppAddress(Names.app(address.substring(at + 1)), at < 0 ? null : Names.endpoint(address.substring(0, at)));
    }

    /** Reads the target of a broadcast, whose name may also be {@link #ALL}. */
    public static AppAddress parseGroup(String address) {
        return address.lastIndexOf('@') == 1 && address.startsWith(ALL)
                ? new AppAddress(Names.app(address.substring(2)), ALL) : parse(address);
    }

    /** Tells whether it names endpoints. */
    public boolean isNamed() {
        return endpoint != null;
    }

    @Override
    public String toString() {
        return endpoint == null ? app : endpoint + "@" + app;
    }
}
