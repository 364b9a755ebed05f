package io.github.soerouter;

import io.github.soerouter.internal.net.Address;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;

/** A TCP relay to a gateway, whose connections a test can break. A client of gateways dials only its seeds, so it has no other way. */
public final class Link implements AutoCloseable {
    /** The name and the key of a new app. */
    public final String app;
    public final String key;

    private final ServerSocket listener = new ServerSocket(0, 50, InetAddress.getByName("127.0.0.1"));
    private final List<Socket> sockets = new CopyOnWriteArrayList<>();
    private final Set<Socket> silenced = ConcurrentHashMap.newKeySet();
    private final Node.App registered;

    /** Relays to the shared node. */
    public Link() throws IOException {
        this(Node.shared().addApp());
    }

    Link(Node.App registered) throws IOException {
        this.registered = registered;
        app = registered.name();
        key = registered.key();
        start(this::acceptAll);
    }

    /** Returns the relay's host and port. */
    public String address() {
        return "127.0.0.1:" + listener.getLocalPort();
    }

    /** Returns a builder for a client of the app that does not use the relay. */
    public SoeClientBuilder direct() {
        return registered.builder();
    }

    /** Has the present connections drop all bytes, and stay open. New ones work. */
    public void silence() {
        silenced.addAll(sockets);
    }

    /** Closes the present connections. */
    public void cut() throws IOException {
        for (Socket socket : sockets) {
            socket.close();
        }
    }

    /** Closes the present connections, and refuses new ones. */
    public void fail() throws IOException {
        listener.close();
        cut();
    }

    @Override
    public void close() throws IOException {
        fail();
    }

    private Void acceptAll() throws IOException {
        Address gateway = Address.parse(registered.node().gateway);
        while (true) {
            Socket client = listener.accept();
            Socket node = new Socket(gateway.host(), gateway.port());
            sockets.addAll(List.of(client, node));
            start(() -> copy(client, node));
            start(() -> copy(node, client));
        }
    }

    private Void copy(Socket from, Socket to) throws IOException {
        try (from; to) {
            byte[] buffer = new byte[16_384];
            for (int count = 0; count >= 0; count = from.getInputStream().read(buffer)) {
                if (!silenced.contains(from)) {
                    to.getOutputStream().write(buffer, 0, count);
                }
            }
        }
        return null;
    }

    /** Runs a loop until its socket is closed. The task keeps the exception that ends it. */
    private static void start(Callable<Void> loop) {
        Thread thread = new Thread(new FutureTask<>(loop), "link");
        thread.setDaemon(true);
        thread.start();
    }
}
