package io.github.soerouter.spring;

import io.github.soerouter.SoeClient;
import io.github.soerouter.SoeClientBuilder;
import io.github.soerouter.SoeException;
import io.github.soerouter.Status;
import java.time.Duration;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.boot.context.event.ApplicationReadyEvent;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ApplicationEvent;
import org.springframework.context.SmartLifecycle;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.context.event.ContextRefreshedEvent;
import org.springframework.context.event.SmartApplicationListener;
import org.springframework.util.StringUtils;

/**
 * Ties the client to the application's life, in four steps.
 *
 * <ol>
 * <li>It logs in, paused, before the web server and other lifecycle beans start, so that they can make calls.
 * <li>It takes calls once the application is ready.
 * <li>It drains when the context begins to close, while every bean that a handler may use still runs.
 * <li>It logs out after the web server has finished its requests, and before any bean is destroyed.
 * </ol>
 */
final class ClientLifecycle implements SmartLifecycle, SmartApplicationListener {
    private static final Log LOG = LogFactory.getLog(ClientLifecycle.class);
    /** How long the logout may take after a drain that has used up its time. */
    private static final Duration LAST_WAIT = Duration.ofSeconds(1);

    private final SoeProperties properties;
    private final ApplicationContext context;
    private final DeferredClient deferred;
    /** The client while it runs, and otherwise null. */
    private volatile SoeClient client;
    private volatile boolean ready;
    /** Whether the drain has begun. A signal during the start can bring that about before the application is ready. */
    private volatile boolean closing;
    private volatile boolean drainTimedOut;

    ClientLifecycle(SoeProperties properties, ApplicationContext context, DeferredClient deferred) {
        this.properties = properties;
        this.context = context;
        this.deferred = deferred;
    }

    @Override
    public int getPhase() {
        return Integer.MIN_VALUE + 1000;
    }

    @Override
    public boolean isRunning() {
        return client != null;
    }

    @Override
    public void start() {
        SoeClientBuilder builder = new BuilderFactory(properties, context).create().window(0).onStatus(this::publish);
        SoeClient connected = connect(builder);
        try {
            deferred.attach(connected);
        } catch (RuntimeException e) {
            connected.close();
            throw e;
        }
        client = connected;
        // A context that is stopped and started again does not say a second time that it is ready.
        if (ready) {
            open();
        }
    }

    @Override
    public void stop() {
        SoeClient leaving = client;
        if (leaving == null) {
            return;
        }
        client = null;
        try {
            leaving.shutdown(drainTimedOut ? LAST_WAIT : properties.shutdownTimeout());
        } catch (SoeException e) {
            LOG.warn("The SOE client did not stop cleanly: " + e.getMessage());
        }
    }

    @Override
    public boolean supportsEventType(Class<? extends ApplicationEvent> type) {
        return type == ContextRefreshedEvent.class || type == ApplicationReadyEvent.class || type == ContextClosedEvent.class;
    }

    @Override
    public boolean supportsAsyncExecution() {
        return false;
    }

    /** Puts the drain first, since Spring's schedulers stop taking tasks on the same event. */
    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE;
    }

    @Override
    public void onApplicationEvent(ApplicationEvent event) {
        // The events of child contexts, such as that of a management port, arrive here too.
        Object source = event instanceof ApplicationReadyEvent readiness ? readiness.getApplicationContext() : event.getSource();
        if (source != context) {
            return;
        }
        if (event instanceof ContextClosedEvent) {
            drain();
        } else if (event instanceof ApplicationReadyEvent || !context.containsLocalBean("springApplicationArguments")) {
            // Only a context that SpringApplication has made gets the ready event. Any other is ready once it is refreshed.
            ready = true;
            open();
        }
    }

    private SoeClient connect(SoeClientBuilder builder) {
        try {
            return builder.connect();
        } catch (IllegalArgumentException e) {
            throw new SettingException("*", e.getMessage());
        } catch (SoeException e) {
            String key = StringUtils.hasText(properties.keyFile()) ? "soe.key-file" : "soe.key";
            throw new IllegalStateException("The login with soe.seeds, soe.app and " + key + " failed: " + e.getMessage(), e);
        }
    }

    private void open() {
        SoeClient connected = client;
        if (connected != null && !closing) {
            openWindow(connected);
            LOG.info("The SOE client is ready: " + connected.status());
        }
    }

    private void drain() {
        closing = true;
        SoeClient connected = client;
        if (connected == null) {
            return;
        }
        LOG.info("Draining SOE services");
        try {
            connected.drain(properties.shutdownTimeout());
        } catch (SoeException e) {
            drainTimedOut = true;
            LOG.warn("SOE services have not drained within soe.shutdown-timeout: " + e.getMessage());
        }
    }

    /** Sets the window. The client keeps it even if the router does not answer, and states it at its next login. */
    private void openWindow(SoeClient connected) {
        try {
            connected.setWindow(properties.window());
        } catch (SoeException e) {
            if (!e.code().equals(SoeException.CLOSED)) {
                LOG.warn("The router has not confirmed a window of " + properties.window() + ": " + e.getMessage());
            }
        }
    }

    /** Publishes a status. The one that follows the logout is left out, since its listeners are being destroyed. */
    private void publish(Status status) {
        if (isRunning() || status.state() != Status.State.CLOSED) {
            context.publishEvent(status);
        }
    }
}
