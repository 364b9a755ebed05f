package bench;

import io.github.soerouter.Request;
import io.github.soerouter.SoeClient;
import io.github.soerouter.SoeClientBuilder;
import java.util.function.BiConsumer;

/** The SOE client with its default settings. */
final class SoeMessaging implements Messaging {
    private final SoeClient client;

    /** Connects, and echoes if it is the provider. */
    SoeMessaging(String address, String key, boolean provides) {
        SoeClientBuilder builder = SoeClient.builder().seeds(address).key(key).timeout(TIMEOUT);
        client = (provides ? builder.app(PROVIDER).handle(SERVICE, Request::body) : builder.app("caller")).connect();
    }

    @Override
    public void call(byte[] payload, BiConsumer<byte[], Throwable> done) {
        client.callAsync(PROVIDER, SERVICE, payload).whenComplete(done);
    }
}
