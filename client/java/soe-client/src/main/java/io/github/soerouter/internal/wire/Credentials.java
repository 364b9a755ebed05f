package io.github.soerouter.internal.wire;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.security.SecureRandom;
import java.time.DateTimeException;
import java.time.Instant;
import java.util.Base64;
import java.util.List;
import java.util.regex.Pattern;

/** An app's key or an endpoint's. No message of this class quotes a key. */
public final class Credentials {
    private static final String ENDPOINT_PREFIX = "soe_ep_";
    /** The claims are a JSON object, whose start is always this in base64. An app's key may have the prefix alone by chance. */
    private static final String ENDPOINT_MARK = ENDPOINT_PREFIX + "eyJ";
    private static final String CLAIMS_CONTEXT = "soe-endpoint-1\n";
    private static final int MAX_CERTIFICATE = 4096;
    private static final Instant LAST_EXPIRY = Instant.parse("9999-12-31T23:59:59Z");
    private static final Pattern PADDING = Pattern.compile("\\A[\\s\\uFEFF]+|[\\s\\uFEFF]+\\z");
    private static final Base64.Encoder BASE64URL = Base64.getUrlEncoder().withoutPadding();
    private static final SecureRandom RANDOM = new SecureRandom();

    private final Ed25519 secret;
    /** The public part of an endpoint's key, or null for an app's. */
    private final Certificate certificate;

    /** The public part of an endpoint's key, as text and decoded. */
    public record Certificate(String text, AppAddress address, Instant expires, byte[] claims, byte[] signature) {
        /** Tells whether the app key with this public key, in base64, has signed it. */
        public boolean isSignedBy(String publicKey) {
            try {
                return Ed25519.verify(Base64.getDecoder().decode(publicKey), CLAIMS_CONTEXT, claims, signature);
            } catch (IllegalArgumentException e) {
                return false;
            }
        }
    }

    private Credentials(String secret, Certificate certificate) {
        this.secret = new Ed25519(secret);
        this.certificate = certificate;
    }

    /** Reads a key, or throws {@link IllegalArgumentException}. */
    public static Credentials parse(String text) {
        String key = PADDING.matcher(text).replaceAll("");
        if (key.isEmpty()) {
            throw new IllegalArgumentException("the key is empty");
        }
        if (!key.startsWith(ENDPOINT_MARK)) {
            return new Credentials(key, null);
        }
        String[] parts = key.substring(ENDPOINT_PREFIX.length()).split("\\.", -1);
        if (parts.length != 3 || parts[2].isEmpty() || key.lastIndexOf('.') > MAX_CERTIFICATE) {
            throw new IllegalArgumentException("the endpoint's key is damaged: it is not three parts of the right sizes");
        }
        JsonNode fields;
        Credentials credentials;
        try {
            byte[] claims = Base64.getUrlDecoder().decode(parts[0]);
            fields = Json.parse(ByteBuffer.wrap(claims));
            credentials = new Credentials(parts[2], new Certificate(key.substring(0, key.lastIndexOf('.')),
                    endpointAddress(fields.path("address").asText()), Instant.ofEpochSecond(fields.path("expires").asLong()),
                    claims, Base64.getUrlDecoder().decode(parts[1])));
        } catch (ProtocolException | IllegalArgumentException | DateTimeException e) {
            throw new IllegalArgumentException("the endpoint's key is damaged: its claims cannot be read", e);
        }
        if (!fields.path("expires").isIntegralNumber() || !fields.path("public_key").asText().equals(credentials.publicKey())) {
            throw new IllegalArgumentException("the endpoint's key is damaged: it has no expiry, or its secret is not its own");
        }
        return credentials;
    }

    /** Returns random text for a token or a secret. */
    public static String randomText() {
        byte[] bytes = new byte[32];
        RANDOM.nextBytes(bytes);
        return BASE64URL.encodeToString(bytes);
    }

    /** Returns the public part of an endpoint's key, or null for an app's key. */
    public Certificate certificate() {
        return certificate;
    }

    /** Returns the public key, in base64. */
    public String publicKey() {
        return Base64.getEncoder().encodeToString(secret.publicKey());
    }

    /** Returns the signature of a login or a renewal, in base64. */
    public String signLogin(AppAddress as, byte[] nonce) {
        return Base64.getEncoder().encodeToString(secret.sign("soe-login-1\n" + as + "\n", nonce));
    }

    /** Makes an endpoint's key with this app's key. A null {@code mayCall} leaves the app's permissions as they are. */
    public String mint(String address, Instant expires, List<String> mayCall, boolean several, boolean list, String newSecret) {
        if (certificate != null) {
            throw new IllegalArgumentException("an endpoint's key cannot make other keys: use the app's");
        }
        if (expires.getEpochSecond() <= 0 || expires.isAfter(LAST_EXPIRY)) {
            throw new IllegalArgumentException("a key's expiry must be between the years 1970 and 9999");
        }
        ObjectNode fields = Json.object().put("address", endpointAddress(address).toString())
                .put("public_key", new Credentials(newSecret, null).publicKey()).put("expires", expires.getEpochSecond());
        if (mayCall != null) {
            ArrayNode entries = fields.putArray("may_call");
            mayCall.forEach(entry -> entries.add(Names.permission(entry)));
        }
        if (several) {
            fields.put("several", true);
        }
        if (list) {
            fields.put("list", true);
        }
        byte[] claims = Json.encode(fields);
        String text = ENDPOINT_PREFIX + BASE64URL.encodeToString(claims) + "."
                + BASE64URL.encodeToString(secret.sign(CLAIMS_CONTEXT, claims));
        if (text.length() > MAX_CERTIFICATE) {
            throw new IllegalArgumentException("the key's certificate would have over 4,096 bytes: give it fewer permissions");
        }
        return text + "." + newSecret;
    }

    private static AppAddress endpointAddress(String address) {
        AppAddress parsed = AppAddress.parse(address);
        if (!parsed.isNamed()) {
            throw new IllegalArgumentException(Names.quote(address) + " is not an endpoint's address, which is NAME@APP");
        }
        return parsed;
    }
}
