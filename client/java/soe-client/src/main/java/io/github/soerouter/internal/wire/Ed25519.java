package io.github.soerouter.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.KeyPair;
import java.security.KeyPairGenerator;
import java.security.SecureRandom;
import java.security.Security;
import java.security.Signature;
import java.security.interfaces.EdECPrivateKey;
import java.security.spec.NamedParameterSpec;
import java.security.spec.X509EncodedKeySpec;
import java.util.Arrays;
import java.util.HexFormat;

/** Ed25519 with raw keys. */
public final class Ed25519 {
    private static final String ALGORITHM = "Ed25519";
    private static final String JDK_PROVIDER = "SunEC";
    /** What X.509 puts in front of the 32 bytes of a public key. */
    private static final byte[] X509_PREFIX = HexFormat.of().parseHex("302a300506032b6570032100");

    private final KeyPair pair;

    /** The JDK derives a public key only while it generates a pair, so the seed is given to it as its randomness. */
    private static final class FixedSeed extends SecureRandom {
        private static final long serialVersionUID = 1;
        private final byte[] seed;

        FixedSeed(byte[] seed) {
            this.seed = seed;
        }

        @Override
        public void nextBytes(byte[] bytes) {
            System.arraycopy(seed, 0, bytes, 0, bytes.length);
        }
    }

    /** Derives the pair that belongs to the text of a key. */
    Ed25519(String secret) {
        byte[] seed = Sha256.of(secret);
        try {
            // Another provider may have its own source of randomness, and would make an unrelated pair.
            KeyPairGenerator generator = Security.getProvider(JDK_PROVIDER) != null ? KeyPairGenerator.getInstance(ALGORITHM, JDK_PROVIDER)
                    : KeyPairGenerator.getInstance(ALGORITHM);
            generator.initialize(NamedParameterSpec.ED25519, new FixedSeed(seed));
            pair = generator.generateKeyPair();
        } catch (GeneralSecurityException e) {
            throw new IllegalStateException("this JVM has no Ed25519", e);
        }
        if (!(pair.getPrivate() instanceof EdECPrivateKey key && Arrays.equals(key.getBytes().orElse(null), seed))) {
            throw new IllegalStateException("this JVM's Ed25519 cannot derive a key from a seed: enable the provider " + JDK_PROVIDER);
        }
    }

    /** Tells whether a public key has signed the prefix followed by the message. A malformed key has not. */
    static boolean verify(byte[] publicKey, String prefix, byte[] message, byte[] signature) {
        byte[] encoded = ByteBuffer.allocate(X509_PREFIX.length + publicKey.length).put(X509_PREFIX).put(publicKey).array();
        try {
            Signature verifier = Signature.getInstance(ALGORITHM);
            verifier.initVerify(KeyFactory.getInstance(ALGORITHM).generatePublic(new X509EncodedKeySpec(encoded)));
            verifier.update(prefix.getBytes(UTF_8));
            verifier.update(message);
            return verifier.verify(signature);
        } catch (GeneralSecurityException e) {
            return false;
        }
    }

    byte[] publicKey() {
        byte[] encoded = pair.getPublic().getEncoded();
        return Arrays.copyOfRange(encoded, X509_PREFIX.length, encoded.length);
    }

    /** Signs the prefix followed by the message. */
    byte[] sign(String prefix, byte[] message) {
        try {
            Signature signer = Signature.getInstance(ALGORITHM);
            signer.initSign(pair.getPrivate());
            signer.update(prefix.getBytes(UTF_8));
            signer.update(message);
            return signer.sign();
        } catch (GeneralSecurityException e) {
            throw new IllegalStateException("this JVM cannot sign with Ed25519", e);
        }
    }
}
