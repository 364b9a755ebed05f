package io.github.soerouter.internal.net;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.github.soerouter.internal.wire.Hello;
import io.github.soerouter.internal.wire.Party;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import org.junit.jupiter.api.Test;

class AddressTest {
    private static final Party APP = Party.parse("shop");

    private static Hello hello(String via) {
        return new Hello("c1", "n2", 7, new byte[32], "n2.test:1", via, List.of("n1.test:1", "n2.test:1", "not an address"), Set.of(),
                List.of(new Hello.Place("n1", "n1.test:1", 1e9), new Hello.Place("n2", "n2.test:1", 1)));
    }

    @Test
    void seedsGetTheirDefaults() {
        assertEquals("[a.test:7420, [::1]:9]", Address.parseSeeds("a.test, [::1]:9", "a.test:7420").toString());
        assertEquals("[tls://a.test:7420, tls://b.test:7420]", Address.parseSeeds("a.test", "tls://b.test").toString());
        assertEquals("[wss://a.test:443/ws, ws://b.test:80/x?y]", Address.parseSeeds("wss://a.test", "ws://b.test/x?y").toString());
    }

    @Test
    void aBadSeedIsRefusedWithoutItsPassword() {
        for (String seed : List.of("http://a.test", "a.test:0", "a.test:65536", "::1", "a.test/ws", "a b", "ws://a_b", "a.test,ws://b.test",
                "wss://user:secret@a.test")) {
            assertFalse(assertThrows(IllegalArgumentException.class, () -> Address.parseSeeds(seed), seed).getMessage().contains("secret"));
        }
    }

    @Test
    void theLeaderComesFirstAndAnAddressThatFailedLast() {
        AddressBook book = new AddressBook(Address.parseSeeds("tls://seed.test:1"));
        book.learn(hello(""));
        assertEquals("[tls://n2.test:1, tls://seed.test:1, tls://n1.test:1]", book.candidates(APP).toString());
        book.demote(Address.parse("tls://n2.test:1"));
        assertEquals("[tls://seed.test:1, tls://n1.test:1, tls://n2.test:1]", book.candidates(APP).toString());
    }

    @Test
    void aRelayIsPassedOverUnlessTheLeaderWasUnreachableLately() {
        AddressBook book = new AddressBook(Address.parseSeeds("seed.test"));
        Address leader = Address.parse("n2.test:1");
        assertEquals(Optional.empty(), book.better(hello(""), APP, true, 1));
        assertEquals(Optional.of(leader), book.better(hello("n1"), APP, true, 1));
        book.markUnreachable(leader, 1);
        assertEquals(Optional.empty(), book.better(hello("n1"), APP, true, 2));
        assertEquals(Optional.of(leader), book.better(hello("n1"), APP, true, 700_000));
    }

    @Test
    void anEndpointSeeksItsPlaceOnlyBeforeItsFirstLogin() {
        AddressBook book = new AddressBook(Address.parseSeeds("seed.test"));
        Party ann = Party.parse("ann@chat");
        assertEquals(Optional.of(Address.parse("n1.test:1")), book.better(hello(""), ann, true, 1));
        assertEquals(Optional.empty(), book.better(hello("n1"), ann, true, 1));
        assertEquals(Optional.empty(), book.better(hello(""), ann, false, 1));
    }

    @Test
    void aClientOfGatewaysDialsOnlyItsSeeds() {
        AddressBook book = new AddressBook(Address.parseSeeds("ws://seed.test"));
        book.learn(hello("n1"));
        assertEquals("[ws://seed.test:80/ws]", book.candidates(APP).toString());
        assertEquals(Optional.empty(), book.better(hello("n1"), APP, true, 1));
    }
}
