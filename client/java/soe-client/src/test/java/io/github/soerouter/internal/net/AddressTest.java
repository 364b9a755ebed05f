package io.github.soerouter.internal.net;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Hello;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.junit.jupiter.api.Test;

class AddressTest {
    private static final AppAddress APP = AppAddress.parse("shop");

    private static Hello hello(String via) {
        return new Hello("c1", "n2", 7, new byte[32], "n2.test:1", via, List.of("n1.test:1", "n2.test:1", "not an address"), Set.of(),
                List.of(new Hello.Place("n1", "n1.test:1", 1e9), new Hello.Place("n2", "n2.test:1", 1)));
    }

    @Test
    void seedsGetTheirDefaults() {
        assertEquals("[a.test:7420, [::1]:9]", Address.parseSeeds("a.test, [::1]:9", "a.test:7420").toString());
        assertEquals("[tls://a.test:7420, tls://b.test:7420]", Address.parseSeeds("a.test", "tls://b.test").toString());
        assertEquals("[wss://a.test:443/ws, wss://b.test:443/x?y]", Address.parseSeeds("wss://a.test", "wss://b.test/x?y").toString());
    }

    @Test
    void aBadSeedIsRefusedWithoutItsPassword() {
        for (String seed : List.of("http://a.test", "a.test:0", "a.test:65536", "::1", "a.test/ws", "a b", "ws://a_b", "a.test,ws://b.test",
                "wss://a.test,ws://b.test", "wss://user:secret@a.test")) {
            assertFalse(assertThrows(IllegalArgumentException.class, () -> Address.parseSeeds(seed), seed).getMessage().contains("secret"));
        }
    }

    @Test
    void theLeaderComesFirstAndAnAddressThatFailedLast() {
        AddressPool pool = new AddressPool(Address.parseSeeds("tls://seed.test:1"));
        pool.learn(hello(""));
        assertEquals("[tls://n2.test:1, tls://seed.test:1, tls://n1.test:1]", pool.candidates(APP).toString());
        pool.demote(Address.parse("tls://n2.test:1"));
        assertEquals("[tls://seed.test:1, tls://n1.test:1, tls://n2.test:1]", pool.candidates(APP).toString());
    }

    @Test
    void aRelayIsPassedOverUnlessTheLeaderWasUnreachableLately() {
        AddressPool pool = new AddressPool(Address.parseSeeds("seed.test"));
        Address leader = Address.parse("n2.test:1");
        assertEquals(Optional.empty(), pool.better(hello(""), APP, true, 1));
        assertEquals(Optional.of(leader), pool.better(hello("n1"), APP, true, 1));
        pool.markUnreachable(leader, 1);
        assertEquals(Optional.empty(), pool.better(hello("n1"), APP, true, 2));
        assertEquals(Optional.of(leader), pool.better(hello("n1"), APP, true, 700_000));
    }

    @Test
    void anEndpointSeeksItsPlaceOnlyBeforeItsFirstLogin() {
        AddressPool pool = new AddressPool(Address.parseSeeds("seed.test"));
        AppAddress ann = AppAddress.parse("ann@chat");
        assertEquals(Optional.of(Address.parse("n1.test:1")), pool.better(hello(""), ann, true, 1));
        assertEquals(Optional.empty(), pool.better(hello("n1"), ann, true, 1));
        assertEquals(Optional.empty(), pool.better(hello(""), ann, false, 1));
    }

    @Test
    void aClientOfGatewaysDialsOnlyItsSeeds() {
        AddressPool pool = new AddressPool(Address.parseSeeds("ws://seed.test"));
        pool.learn(hello("n1"));
        assertEquals("[ws://seed.test:80/ws]", pool.candidates(APP).toString());
        assertEquals(Optional.empty(), pool.better(hello("n1"), APP, true, 1));
    }

    @Test
    void aHostKeepsItsLastIpsWhileItCannotBeResolved() throws UnknownHostException {
        InetAddress one = InetAddress.getByAddress(new byte[] {127, 0, 0, 1});
        InetAddress two = InetAddress.getByAddress(new byte[] {127, 0, 0, 2});
        Map<String, InetAddress[]> dns = new HashMap<>(Map.of("a.test", new InetAddress[] {one}));
        Transports transports = new Transports(null,
                host -> Optional.ofNullable(dns.remove(host)).orElseThrow(() -> new UnknownHostException(host)));
        assertEquals(List.of(one), transports.resolve("a.test"));
        assertEquals(List.of(one), transports.resolve("a.test"));
        dns.put("a.test", new InetAddress[] {two});
        assertEquals(List.of(two), transports.resolve("a.test"));
        assertEquals(List.of(two), transports.resolve("a.test"));
        assertThrows(UnknownHostException.class, () -> transports.resolve("b.test"));
    }
}
