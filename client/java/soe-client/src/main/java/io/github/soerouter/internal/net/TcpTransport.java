package io.github.soerouter.internal.net;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.Iterator;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.SSLSocket;

/** A TCP connection to a node's client port, with or without TLS. */
final class TcpTransport implements Transport {
    private static final int CONNECT_TIMEOUT = 5000;

    private final Address address;
    private final Transports shared;
    /** The socket beneath any TLS. That is the one to close, since closing a TLS socket waits for a blocked write. */
    private volatile Socket socket;
    private volatile boolean closed;
    private InputStream input;
    private OutputStream output;

    TcpTransport(Address address, Transports shared) {
        this.address = address;
        this.shared = shared;
    }

    @Override
    public void connect() throws IOException {
        connectToAnyIp();
        socket.setTcpNoDelay(true);
        Socket top = socket;
        if (address.tls()) {
            SSLSocket secure = (SSLSocket) shared.tls().getSocketFactory().createSocket(socket, address.host(), address.port(), true);
            SSLParameters parameters = secure.getSSLParameters();
            parameters.setEndpointIdentificationAlgorithm("HTTPS");
            secure.setSSLParameters(parameters);
            secure.startHandshake();
            top = secure;
        }
        input = top.getInputStream();
        output = top.getOutputStream();
    }

    private void connectToAnyIp() throws IOException {
        for (Iterator<InetAddress> ips = shared.resolve(address.host()).iterator();;) {
            socket = new Socket();
            if (closed) {
                close();
            }
            try {
                socket.connect(new InetSocketAddress(ips.next(), address.port()), CONNECT_TIMEOUT);
                return;
            } catch (IOException e) {
                socket.close();
                if (!ips.hasNext()) {
                    throw e;
                }
            }
        }
    }

    @Override
    public InputStream input() {
        return input;
    }

    @Override
    public void write(ByteBuffer bytes) throws IOException {
        output.write(bytes.array(), bytes.arrayOffset() + bytes.position(), bytes.remaining());
    }

    @Override
    public void close() {
        closed = true;
        try {
            if (socket != null) {
                socket.close();
            }
        } catch (IOException e) {
            // The connection is being given up, so its failure is of no interest.
            return;
        }
    }
}
