package io.github.soerouter.internal.session;

import java.lang.System.Logger.Level;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * Runs the tasks that may reach a user's code, on a pool that grows as they block.
 *
 * <p>Waking a thread for each task would cost more than a short handler does. So a worker runs task after task, and before
 * each it makes sure that one more worker is on its way if others wait. A task that blocks therefore holds up no other.
 */
public final class WorkerPool {
    private static final long IDLE_SECONDS = 30;

    private final Queue<Runnable> tasks = new ConcurrentLinkedQueue<>();
    /** Whether a worker has been started that has not yet looked at the queue. */
    private final AtomicBoolean starting = new AtomicBoolean();
    private final ClassLoader loader = Thread.currentThread().getContextClassLoader();
    private final ThreadPoolExecutor pool = new ThreadPoolExecutor(0, Integer.MAX_VALUE, IDLE_SECONDS, TimeUnit.SECONDS,
            new SynchronousQueue<>(), this::newWorker);

    /** Queues a task, which runs after the next {@link #wake}. Releasing the session's lock does that. */
    public void defer(Runnable task) {
        tasks.add(task);
    }

    /** Runs a task soon. */
    public void execute(Runnable task) {
        defer(task);
        wake();
    }

    void wake() {
        if (!starting.get() && !tasks.isEmpty() && starting.compareAndSet(false, true)) {
            try {
                pool.execute(this::work);
            } catch (OutOfMemoryError e) {
                // The system has no thread to give. The tasks wait for a running worker, or for the next wake.
                starting.set(false);
            }
        }
    }

    /** Lets the threads end as soon as they are idle. Tasks that come later still run. */
    void retire() {
        pool.setKeepAliveTime(1, TimeUnit.MILLISECONDS);
    }

    /** Any thread may happen to start a worker, which must not inherit its thread-local values or its class loader. */
    private Thread newWorker(Runnable task) {
        Thread thread = new Thread(null, task, "soe-worker", 0, false);
        thread.setContextClassLoader(loader);
        thread.setDaemon(true);
        return thread;
    }

    private void work() {
        starting.set(false);
        for (Runnable task = tasks.poll(); task != null; task = tasks.poll()) {
            wake();
            try {
                task.run();
            } catch (RuntimeException e) {
                Log.LOGGER.log(Level.WARNING, "A callback of the SOE client failed", e);
            }
            // An interrupt that was meant for one task must not reach the next.
            Thread.interrupted();
        }
    }
}
