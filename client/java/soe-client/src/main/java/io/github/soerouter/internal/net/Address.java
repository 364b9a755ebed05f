package io.github.soerouter.internal.net;

import io.github.soerouter.internal.wire.Names;
import java.net.URI;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Where a node or a gateway listens.
 *
 * @param host a name or an IP address, without brackets
 * @param path the path and query of a gateway's WebSocket, or null for a node's client port
 * @param tls whether the seed's scheme asks for TLS
 */
public record Address(String host, int port, String path, boolean tls) {
    private static final int DEFAULT_PORT = 7420;
    private static final Pattern FORM = Pattern.compile(
            "(?:(?<scheme>tls|wss?)://)?(?:\\[(?<ip6>[0-9A-Fa-f:.]+(?:%[\\w.-]+)?)]|(?<host>[\\w.-]{1,253}))"
            + "(?::(?<port>\\d{1,5}))?(?<path>/[!-~&&[^#]]*)?");

    /** Reads the seeds, or throws {@link IllegalArgumentException}. If one asks for TLS, all nodes' addresses get it. */
    public static List<Address> parseSeeds(String... texts) {
        List<Address> seeds = Arrays.stream(texts).flatMap(text -> Arrays.stream(text.split(","))).map(String::strip)
                .filter(text -> !text.isEmpty()).map(Address::parse).toList();
        if (seeds.stream().anyMatch(seed -> seed.isGateway() != seeds.get(0).isGateway())) {
            throw new IllegalArgumentException("the seeds must be all nodes or all gateways");
        }
        boolean anyTls = seeds.stream().anyMatch(Address::tls);
        if (anyTls && seeds.stream().anyMatch(seed -> seed.isGateway() && !seed.tls())) {
            throw new IllegalArgumentException("the gateways must be all wss:// or all ws://");
        }
        return seeds.stream().map(seed -> seed.withTls(anyTls)).distinct().toList();
    }

    /** Reads one address, or throws {@link IllegalArgumentException}. */
    public static Address parse(String text) {
        Matcher parts = FORM.matcher(text);
        if (!parts.matches()) {
            throw invalid(text);
        }
        String scheme = Objects.requireNonNullElse(parts.group("scheme"), "");
        String path = Objects.requireNonNullElse(parts.group("path"), "/");
        boolean gateway = scheme.startsWith("ws");
        boolean tls = scheme.equals("tls") || scheme.equals("wss");
        int port = parts.group("port") != null ? Integer.parseInt(parts.group("port")) : !gateway ? DEFAULT_PORT : tls ? 443 : 80;
        if (port < 1 || port > 65535 || !gateway && !path.equals("/")) {
            throw invalid(text);
        }
        Address address = new Address(Objects.requireNonNullElse(parts.group("ip6"), parts.group("host")), port,
                !gateway ? null : path.equals("/") ? "/ws" : path, tls);
        if (gateway && URI.create(address.toString()).getHost() == null) {
            throw invalid(text);
        }
        return address;
    }

    /** Tells whether it is a gateway's WebSocket. */
    public boolean isGateway() {
        return path != null;
    }

    /** Returns this address with or without TLS. */
    public Address withTls(boolean on) {
        return new Address(host, port, path, on);
    }

    @Override
    public String toString() {
        String authority = (host.contains(":") ? "[" + host + "]" : host) + ":" + port;
        return isGateway() ? (tls ? "wss://" : "ws://") + authority + path : tls ? "tls://" + authority : authority;
    }

    private static IllegalArgumentException invalid(String text) {
        // What comes before an @ may be a password.
        return new IllegalArgumentException(Names.quote(text.replaceFirst("[^/]*@", "...@"))
                + " is not a seed, which is HOST:PORT, tls://HOST:PORT, ws://HOST:PORT/PATH or wss://HOST:PORT/PATH");
    }
}
