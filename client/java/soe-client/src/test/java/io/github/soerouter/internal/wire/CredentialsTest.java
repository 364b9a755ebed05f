package io.github.soerouter.internal.wire;

import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.security.KeyPair;
import java.security.KeyPairGenerator;
import java.security.KeyPairGeneratorSpi;
import java.security.Provider;
import java.security.SecureRandom;
import java.security.Security;
import java.security.spec.AlgorithmParameterSpec;
import java.util.List;
import org.junit.jupiter.api.Test;

class CredentialsTest {
    /** A generator that has its own source of randomness, as a native one may. */
    public static final class OwnRandomness extends KeyPairGeneratorSpi {
        @Override
        public void initialize(int size, SecureRandom random) {}

        @Override
        public void initialize(AlgorithmParameterSpec parameters, SecureRandom random) {}

        @Override
        public KeyPair generateKeyPair() {
            return assertDoesNotThrow(() -> KeyPairGenerator.getInstance("Ed25519", "SunEC")).generateKeyPair();
        }
    }

    @Test
    void theFirstSecurityProviderDoesNotChangeAKey() {
        String expected = Credentials.parse("key").publicKey();
        @SuppressWarnings("serial")
        Provider other = new Provider("other", "1", "") {};
        other.put("KeyPairGenerator.Ed25519", OwnRandomness.class.getName());
        Security.insertProviderAt(other, 1);
        try {
            assertEquals(expected, Credentials.parse("key").publicKey());
        } finally {
            Security.removeProvider("other");
        }
    }

    @Test
    void anEndpointsKeyThatIsCutBeforeItsFirstDotIsNoAppsKey() {
        assertThrows(IllegalArgumentException.class, () -> Credentials.parse("soe_ep_eyJhZGRy"));
    }

    @Test
    void whiteSpaceBeyondAsciiIsPartOfAKey() {
        for (String key : List.of("\u00a0key", "key\u0085")) {
            assertNotEquals(Credentials.parse("key").publicKey(), Credentials.parse(key).publicKey());
        }
    }
}
