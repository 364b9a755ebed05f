package io.github.soerouter.internal.net;

import java.io.IOException;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.net.http.HttpClient;
import java.security.NoSuchAlgorithmException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import javax.net.ssl.SSLContext;

/** Makes a client's transports, and keeps what they share. */
public final class Transports {
    private static final int MAX_HOSTS = 128;

    /** The user's TLS context, or null for the JVM's. */
    private final SSLContext tls;
    private final HostResolver resolver;
    /** The IPs that each host last had, so that a failover does not need DNS to work. */
    private final Map<String, List<InetAddress>> lastKnown = new ConcurrentHashMap<>();
    private final AtomicInteger dials = new AtomicInteger();
    private HttpClient http;

    /** Finds the IPs of a host. */
    interface HostResolver {
        InetAddress[] resolve(String host) throws UnknownHostException;
    }

    public Transports(SSLContext tls) {
        this(tls, InetAddress::getAllByName);
    }

    Transports(SSLContext tls, HostResolver resolver) {
        this.tls = tls;
        this.resolver = resolver;
    }

    /** Ends the HTTP client's threads, and waits for that. Before Java 21 only the garbage collector can end them. */
    public void close() {
        HttpClient used;
        synchronized (this) {
            used = http;
        }
        try {
            if (used instanceof AutoCloseable closeable) {
                closeable.close();
            }
        } catch (Exception e) {
            throw new IllegalStateException("the HTTP client could not be closed", e);
        }
    }

    Transport create(Address address) {
        return address.isGateway() ? new WebSocketTransport(address, this) : new TcpTransport(address, this);
    }

    SSLContext tls() throws IOException {
        try {
            return tls != null ? tls : SSLContext.getDefault();
        } catch (NoSuchAlgorithmException e) {
            throw new IOException("the JVM has no default TLS context", e);
        }
    }

    /** Returns a host's IPs. Each dial starts at another, so that one which never answers does not hide the rest. */
    List<InetAddress> resolve(String host) throws UnknownHostException {
        List<InetAddress> found;
        try {
            found = List.of(resolver.resolve(host));
            if (lastKnown.size() < MAX_HOSTS || lastKnown.containsKey(host)) {
                lastKnown.put(host, found);
            }
        } catch (UnknownHostException e) {
            found = lastKnown.get(host);
            if (found == null) {
                throw e;
            }
        }
        List<InetAddress> rotated = new ArrayList<>(found);
        Collections.rotate(rotated, dials.getAndIncrement());
        return rotated;
    }

    /** Returns the HTTP client, which is made at first use because it starts a thread. */
    synchronized HttpClient http() throws IOException {
        if (http == null) {
            http = HttpClient.newBuilder().sslContext(tls()).build();
        }
        return http;
    }
}
