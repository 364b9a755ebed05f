package io.github.soerouter;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.github.soerouter.internal.net.Address;
import io.github.soerouter.internal.net.AddressPool;
import io.github.soerouter.internal.net.LeaderSearch;
import io.github.soerouter.internal.net.Transports;
import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Failure;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Random;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class TransportTest {
    private static final char[] PASSWORD = "password".toCharArray();

    private static void assertEchoes(SoeClientBuilder builder, String app) {
        byte[] body = new byte[300_000];
        new Random(1).nextBytes(body);
        try (SoeClient soe = builder.handle("echo", Request::body).connect()) {
            assertArrayEquals(body, soe.call(app, "echo", body));
        }
    }

    @Test
    void aGatewayCarriesFramesThatAreLargerThanItsMessages() {
        Node.App app = Node.shared().addApp();
        assertEchoes(app.builder().seeds("ws://" + Node.shared().gateway), app.name());
    }

    @Test
    void tlsWorksAtBothPortsAndVerifiesBothCertificatesAndTheName(@TempDir Path folder)
            throws IOException, GeneralSecurityException, InterruptedException {
        KeyStore store = makeCertificate(folder.resolve("store.p12"));
        String certificate = writePem(folder.resolve("cert.pem"), "CERTIFICATE", store.getCertificate("node").getEncoded());
        String key = writePem(folder.resolve("key.pem"), "PRIVATE KEY", store.getKey("node", PASSWORD).getEncoded());
        TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(store);
        SSLContext trusting = SSLContext.getInstance("TLS");
        trusting.init(null, trust.getTrustManagers(), null);
        KeyManagerFactory identity = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
        identity.init(store, PASSWORD);
        SSLContext mutual = SSLContext.getInstance("TLS");
        mutual.init(identity.getKeyManagers(), trust.getTrustManagers(), null);

        try (Node node = new Node(List.of("--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", certificate),
                List.of("--tls-ca", certificate, "--tls-client-cert", certificate, "--tls-client-key", key))) {
            Node.App app = node.addApp();
            assertEchoes(app.builder().tls(mutual), app.name());
            try (Link link = new Link(app); SoeClient soe = app.builder().seeds("wss://" + link.address()).tls(mutual)
                    .handle("echo", Request::body).connect()) {
                link.cut();
                assertArrayEquals(new byte[] {7}, soe.call(app.name(), "echo", new byte[] {7}));
            }
            // The node's alert races with its closing of the connection, so the message varies.
            assertDialFails("tls://" + node.address, trusting, "");

            // The certificate names only the IP address, and the JVM's own roots do not have it.
            assertDialFails("tls://" + node.address.replace("127.0.0.1", "localhost"), trusting, "localhost");
            assertDialFails("wss://" + node.gateway.replace("127.0.0.1", "localhost"), trusting, "localhost");
            assertDialFails("tls://" + node.address, null, "PKIX");
        }
    }

    /** A client would keep trying until its timeout, so this runs only the search, up to its first failure. */
    private static void assertDialFails(String seed, SSLContext context, String reason) throws InterruptedException {
        List<Failure> failures = new ArrayList<>();
        assertNull(new LeaderSearch(new AddressPool(Address.parseSeeds(seed)), new Transports(context), new LeaderSearch.Client() {
            @Override
            public LeaderSearch.Goal goal() {
                return failures.isEmpty() ? new LeaderSearch.Goal(AppAddress.parse("shop"), true, null, 0, 0) : null;
            }

            @Override
            public void onDialFailed(Address address, Failure failure, boolean atSeed, boolean everywhere) {
                failures.add(failure);
            }
        }).run());
        assertTrue(failures.get(0).message().contains(reason), failures.get(0).message());
    }

    private static KeyStore makeCertificate(Path file) throws IOException, GeneralSecurityException {
        Node.run(new ProcessBuilder(Path.of(System.getProperty("java.home"), "bin", "keytool").toString(), "-J-XX:TieredStopAtLevel=1",
                "-genkeypair", "-alias", "node", "-keyalg", "EC", "-dname", "CN=node", "-ext", "san=ip:127.0.0.1",
                "-keystore", file.toString(), "-storepass", new String(PASSWORD)));
        return KeyStore.getInstance(file.toFile(), PASSWORD);
    }

    private static String writePem(Path file, String type, byte[] der) throws IOException {
        String base64 = Base64.getMimeEncoder().encodeToString(der);
        return Files.writeString(file, "-----BEGIN " + type + "-----\n" + base64 + "\n-----END " + type + "-----\n").toString();
    }
}
