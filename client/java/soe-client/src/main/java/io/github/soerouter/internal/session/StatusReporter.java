package io.github.soerouter.internal.session;

import io.github.soerouter.SoeException;
import io.github.soerouter.Status;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Login;
import java.lang.System.Logger.Level;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** Keeps the client's status, and tells the listeners of each change, in order. */
final class StatusReporter {
    private final List<Consumer<Status>> listeners;
    private final WorkerPool workers;
    private volatile Status status = new Status(Status.State.RECONNECTING, 0, 0, "", Optional.empty());
    /** Completes when the listeners have been told of the latest change. */
    private CompletableFuture<Void> told = CompletableFuture.completedFuture(null);

    StatusReporter(List<Consumer<Status>> listeners, WorkerPool workers) {
        this.listeners = listeners;
        this.workers = workers;
    }

    Status status() {
        return status;
    }

    /** Sets the status, with the lock held. The login and the reason may be null. A new message alone is no change. */
    void set(Status.State state, Login login, String leader, Failure reason) {
        Status before = status;
        Status next = new Status(state, login == null ? 0 : login.session(), login == null ? 0 : login.instance(), leader,
                Optional.ofNullable(reason).map(failure -> failure.withMaybeRan(false).toException()));
        status = next;
        if (before.state() != state || before.session() != next.session() || !before.leader().equals(leader)
                || !before.error().map(SoeException::code).equals(next.error().map(SoeException::code))) {
            told = told.handleAsync((done, error) -> tell(next), workers::execute);
        }
    }

    private Void tell(Status change) {
        Log.LOGGER.log(Level.DEBUG, "The SOE client has a new status: {0}", change);
        for (Consumer<Status> listener : listeners) {
            try {
                listener.accept(change);
            } catch (RuntimeException e) {
                Log.LOGGER.log(Level.WARNING, "A status listener of the SOE client failed", e);
            }
        }
        return null;
    }
}
