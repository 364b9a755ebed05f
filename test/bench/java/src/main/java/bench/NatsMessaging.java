package bench;

import io.nats.client.Connection;
import io.nats.client.Nats;
import java.io.IOException;
import java.util.concurrent.TimeoutException;
import java.util.function.BiConsumer;

/** The official NATS client. Handlers and continuations run on its dispatcher's thread, which is its fastest ordinary way. */
final class NatsMessaging implements Messaging {
    private final Connection connection;

    /** Connects, and echoes if it is the provider. */
    NatsMessaging(String url, boolean provides) throws IOException, InterruptedException, TimeoutException {
        connection = Nats.connect(url);
        if (provides) {
            connection.createDispatcher(request -> connection.publish(request.getReplyTo(), request.getData()))
                    .subscribe(SERVICE, PROVIDER);
            connection.flush(TIMEOUT);
        }
    }

    @Override
    public void call(byte[] payload, BiConsumer<byte[], Throwable> done) {
        connection.requestWithTimeout(SERVICE, payload, TIMEOUT)
                .whenComplete((answer, error) -> done.accept(answer == null ? null : answer.getData(), error));
    }
}
