package io.github.soerouter.spring;

import static java.nio.charset.StandardCharsets.UTF_16LE;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;

import io.github.soerouter.CallMiddleware;
import io.github.soerouter.CallOptions;
import io.github.soerouter.EndpointKey;
import io.github.soerouter.HandlerMiddleware;
import io.github.soerouter.Request;
import io.github.soerouter.SoeClient;
import io.github.soerouter.SoeException;
import io.github.soerouter.Status;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.time.Duration;
import java.time.Instant;
import java.util.Base64;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import javax.net.ssl.SSLContext;
import org.aopalliance.intercept.MethodInterceptor;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.condition.EnabledForJreRange;
import org.junit.jupiter.api.condition.JRE;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.DefaultApplicationArguments;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.autoconfigure.ssl.SslAutoConfiguration;
import org.springframework.boot.context.event.ApplicationReadyEvent;
import org.springframework.boot.ssl.SslBundle;
import org.springframework.boot.ssl.pem.PemSslStoreBundle;
import org.springframework.boot.ssl.pem.PemSslStoreDetails;
import org.springframework.boot.test.context.FilteredClassLoader;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ApplicationListener;
import org.springframework.context.SmartLifecycle;
import org.springframework.context.annotation.Bean;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.core.task.SimpleAsyncTaskExecutor;

/** Runs contexts against one real node, which has TLS. Each test has an app of its own, which calls itself. */
@Timeout(120)
class StarterTest {
    private static final String BOOT3_HEALTH = "org.springframework.boot.actuate.health";
    private static final String BOOT4_HEALTH = "org.springframework.boot.health";
    private static final AtomicInteger APPS = new AtomicInteger();

    @TempDir
    static Path folder;
    private static TestNode node;

    private String app;
    private String key;
    private ApplicationContextRunner runner;

    interface Echo {
        String echo(String text);
    }

    interface Relay {
        String relay(String text);
    }

    interface Later {
        CompletableFuture<String> later();
    }

    interface Empty {}

    @SoeService
    static class EchoService implements Echo, AutoCloseable {
        @Override
        public String echo(String text) {
            return text.equals("thread") ? Thread.currentThread().toString() : text;
        }

        @Override
        public void close() {}
    }

    /** Needs the client and references, while the client needs it. */
    @SoeService
    static class RelayService implements Relay {
        @SoeReference(target = "${soe.app}")
        private Echo field;
        private final Echo parameter;
        private final Echo own;

        RelayService(@SoeReference(target = "${soe.app}", timeout = "${limit:45s}") Echo parameter, SoeClient client,
                @Value("${soe.app}") String app) {
            this.parameter = parameter;
            this.own = client.proxy(Echo.class, app, CallOptions.DEFAULT);
        }

        @Override
        public String relay(String text) {
            return field.echo(parameter.echo(own.echo(text)));
        }
    }

    /** Answers when the test says so, and records what happens to it. */
    @SoeService(contracts = Later.class)
    static class LaterService implements Later, Empty, SmartLifecycle, DisposableBean {
        final CountDownLatch entered = new CountDownLatch(1);
        final CompletableFuture<String> answer = new CompletableFuture<>();
        final List<String> events = new CopyOnWriteArrayList<>();

        @Override
        public CompletableFuture<String> later() {
            entered.countDown();
            return answer;
        }

        @Override
        public void start() {
            events.add("started");
        }

        @Override
        public boolean isRunning() {
            return events.size() == 1;
        }

        @Override
        public void stop() {
            events.add(answer.isDone() ? "stopped when idle" : "stopped when busy");
        }

        @Override
        public void destroy() {
            events.add("destroyed");
        }
    }

    /** Has the annotations on a method and on its parameter. */
    static class RelayConfiguration {
        @Bean
        @SoeService
        Relay relay(@SoeReference(target = "${soe.app}") Echo echo) {
            return echo::echo;
        }
    }

    record RelayUser(@SoeReference(target = "${soe.app}") Relay relay) {}

    static class EmptyUser {
        @SoeReference
        Empty empty;
    }

    @BeforeAll
    static void startNode() throws Exception {
        TestNode.run(folder, System.getProperty("java.home") + "/bin/keytool", "-J-XX:TieredStopAtLevel=1", "-genkeypair", "-keyalg", "EC",
                "-alias", "node", "-dname", "CN=node", "-ext", "san=ip:127.0.0.1", "-keystore", "node.p12", "-storepass", "password");
        KeyStore store = KeyStore.getInstance(folder.resolve("node.p12").toFile(), "password".toCharArray());
        writePem("cert.pem", "CERTIFICATE", store.getCertificate("node").getEncoded());
        writePem("key.pem", "PRIVATE KEY", store.getKey("node", "password".toCharArray()).getEncoded());
        node = new TestNode(folder);
    }

    @AfterAll
    static void stopNode() {
        node.close();
    }

    @BeforeEach
    void addApp() throws Exception {
        app = "app" + APPS.incrementAndGet();
        key = node.addApp(app);
        runner = new ApplicationContextRunner()
                .withConfiguration(AutoConfigurations.of(SoeAutoConfiguration.class, SslAutoConfiguration.class))
                .withPropertyValues("soe.seeds=" + node.seed(), "soe.app=" + app, "soe.key=" + key, "soe.ssl-bundle=soe",
                        "spring.ssl.bundle.pem.soe.truststore.certificate=file:" + folder.resolve("cert.pem"));
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void proxiedServiceUsesReferencesAndTheClient(boolean subclassProxy) {
        BeanPostProcessor advisor = new BeanPostProcessor() {
            @Override
            public Object postProcessAfterInitialization(Object bean, String name) {
                if (!(bean instanceof RelayService)) {
                    return bean;
                }
                ProxyFactory factory = new ProxyFactory(bean);
                factory.setProxyTargetClass(subclassProxy);
                factory.addAdvice((MethodInterceptor) call -> "advised " + call.proceed());
                return factory.getProxy();
            }
        };
        runner.withBean(BeanPostProcessor.class, () -> advisor).withBean(EchoService.class).withBean(RelayService.class)
                .run(context -> assertThat(proxy(context, Relay.class).relay("hi")).isEqualTo("advised hi"));
    }

    @Test
    void annotationsWorkOnBeanMethodsAndRecords() {
        runner.withUserConfiguration(RelayConfiguration.class, EchoService.class, RelayUser.class).run(context -> {
            Relay relay = context.getBean(RelayUser.class).relay();
            assertThat(relay).isNotSameAs(context.getBean(Relay.class));
            assertThat(relay.relay("hi")).isEqualTo("hi");
        });
    }

    @Test
    void settingsAndBeansReachTheClient() throws IOException {
        Path keyFile = Files.writeString(folder.resolve("app.key"), "\uFEFFNAME  ID  KEY\r\n" + app + "  2   " + key + "\r\n", UTF_16LE);
        List<Optional<Duration>> timeouts = new CopyOnWriteArrayList<>();
        runner.withPropertyValues("soe.key=unused", "soe.key-file=" + keyFile, "soe.instance=7", "soe.window=9",
                        "soe.labels.zone=east", "soe.executor=mine", "limit=50s")
                .withBean(EchoService.class).withBean(RelayService.class)
                .withBean("mine", Executor.class, () -> new SimpleAsyncTaskExecutor("mine-"))
                .withBean(CallMiddleware.class, () -> (call, next) -> {
                    timeouts.add(call.options().timeout());
                    return next.apply(call.withHeader("tenant", "acme"));
                })
                .withBean(HandlerMiddleware.class, () -> (request, next) -> request.service().equals("tenant")
                        ? CompletableFuture.completedFuture(request.headers().get("tenant").getBytes(UTF_8)) : next.get())
                .withBean(SoeClientCustomizer.class, () -> builder -> builder.handle("tenant", Request::body))
                .run(context -> {
                    SoeClient client = context.getBean(SoeClient.class);
                    assertThat(client.status().instance()).isEqualTo(7);
                    assertThat(window()).isEqualTo(9);
                    assertThat(client.call(app, "tenant", new byte[0], CallOptions.DEFAULT.withSelect("zone", "east")))
                            .asString(UTF_8).isEqualTo("acme");
                    assertThat(proxy(context, Relay.class).relay("thread")).contains("mine-");
                    assertThat(timeouts).containsOnlyOnce(Optional.of(Duration.ofSeconds(50)));
                    assertThat(context.getBean(SoeProperties.class).toString()).doesNotContain("key");
                });
    }

    @Test
    @EnabledForJreRange(min = JRE.JAVA_21)
    void handlersRunOnVirtualThreads() {
        runner.withPropertyValues("spring.threads.virtual.enabled=true").withBean(EchoService.class)
                .run(context -> assertThat(proxy(context, Echo.class).echo("thread")).startsWith("VirtualThread"));
    }

    @Test
    void endpointRenewsItsKeyFromTheFile() throws IOException {
        Path keyFile = folder.resolve("endpoint.key");
        Files.writeString(keyFile, EndpointKey.of("ann@" + app, Instant.now().minusSeconds(3600)).sign(key));
        String fresh = EndpointKey.of("ann@" + app, Instant.now().plusSeconds(3600)).sign(key);
        // A customizer runs after the first key has been read.
        runner.withPropertyValues("soe.key=", "soe.app=", "soe.key-file=" + keyFile, "soe.renew-key=true").withBean(EchoService.class)
                .withBean(SoeClientCustomizer.class, () -> builder -> assertDoesNotThrow(() -> Files.writeString(keyFile, fresh)))
                .run(context -> assertThat(context.getBean(SoeClient.class).proxy(Echo.class, "ann@" + app, CallOptions.DEFAULT).echo("hi"))
                        .isEqualTo("hi"));
    }

    @Test
    void startFailsForAWrongKeyOrContract() {
        runner.withPropertyValues("soe.key=wrong").run(context ->
                assertThat(context).getFailure().hasStackTraceContaining("soe.key failed").hasStackTraceContaining("bad_credentials"));
        runner.withBean(EmptyUser.class).run(context -> assertThat(context).getFailure().hasStackTraceContaining("no abstract method"));
    }

    @Test
    void servicesWaitUntilTheApplicationIsReady() {
        runner.withBean(EchoService.class)
                .withBean("springApplicationArguments", DefaultApplicationArguments.class, () -> new DefaultApplicationArguments())
                .run(context -> {
                    CompletableFuture<byte[]> call = context.getBean(SoeClient.class).callAsync(app, "echo", "\"hi\"".getBytes(UTF_8));
                    assertThat(window()).isZero();
                    assertThat(call).isNotDone();
                    context.publishEvent(new ApplicationReadyEvent(new SpringApplication(), new String[0],
                            context.getSourceApplicationContext(), Duration.ZERO));
                    assertThat(call.get()).asString(UTF_8).isEqualTo("\"hi\"");
                });
    }

    @Test
    void aCallThatWaitsAtTheLoginIsLeftForAnInstanceThatIsReady() {
        try (SoeClient other = SoeClient.builder().seeds(node.seed()).app(app).key(key).window(0)
                .tls(trust()).handle("echo", request -> "other".getBytes(UTF_8)).connect()) {
            CompletableFuture<byte[]> call = other.callAsync(app, "echo", "\"hi\"".getBytes(UTF_8));
            runner.withBean(EchoService.class)
                    .withBean("springApplicationArguments", DefaultApplicationArguments.class, () -> new DefaultApplicationArguments())
                    .run(context -> {
                        other.setWindow(1);
                        assertThat(call.get()).asString(UTF_8).isEqualTo("other");
                    });
        }
    }

    @Test
    void referencesSurviveARestartAndAChildsClose() {
        runner.withBean(EchoService.class).run(context -> {
            Echo echo = proxy(context, Echo.class);
            context.stop();
            assertThatExceptionOfType(SoeException.class).isThrownBy(() -> echo.echo("hi")).withMessageContaining("closed");
            context.start();
            try (GenericApplicationContext child = new GenericApplicationContext(context.getSourceApplicationContext())) {
                child.refresh();
            }
            assertThat(echo.echo("hi")).isEqualTo("hi");
        });
    }

    @Test
    void closeDrainsBeforeBeansStop() {
        runner.withBean(LaterService.class).run(context -> {
            LaterService service = context.getBean(LaterService.class);
            CompletableFuture<String> call = proxy(context, Later.class).later();
            service.entered.await();
            CompletableFuture<Void> closed = CompletableFuture.runAsync(context::close);
            while (window() != 0) {
                Thread.sleep(50);
            }
            assertThat(service.events).containsExactly("started");
            service.answer.complete("done");
            assertThat(call.get()).isEqualTo("done");
            closed.get();
            assertThat(service.events).containsExactly("started", "stopped when idle", "destroyed");
        });
    }

    @Test
    void closeGivesUpOnAStuckHandler() {
        runner.withPropertyValues("soe.shutdown-timeout=50ms").withBean(LaterService.class).run(context -> {
            LaterService service = context.getBean(LaterService.class);
            CompletableFuture<String> call = proxy(context, Later.class).later();
            service.entered.await();
            context.close();
            assertThat(service.events).containsExactly("started", "stopped when busy", "destroyed");
            assertThatExceptionOfType(ExecutionException.class).isThrownBy(call::get).withCauseInstanceOf(SoeException.class);
        });
    }

    @ParameterizedTest
    @ValueSource(strings = {BOOT3_HEALTH, BOOT4_HEALTH})
    void healthAndEventsFollowTheConnection(String hiddenPackage) {
        BlockingQueue<Status> statuses = new LinkedBlockingQueue<>();
        runner.withClassLoader(new FilteredClassLoader(hiddenPackage))
                .withInitializer(context -> context.addApplicationListener(ApplicationListener.forPayload(payload -> {
                    if (payload instanceof Status status) {
                        statuses.add(status);
                    }
                })))
                .run(context -> {
                    Object indicator = context.getBean("soeHealthIndicator");
                    Supplier<Object> health = () -> hiddenPackage.equals(BOOT3_HEALTH)
                            ? ((org.springframework.boot.health.contributor.HealthIndicator) indicator).health()
                            : ((org.springframework.boot.actuate.health.HealthIndicator) indicator).health();
                    assertThat(statuses.take().state()).isEqualTo(Status.State.CONNECTED);
                    assertThat(health.get()).asString().startsWith("UP").contains("CONNECTED");
                    context.getBean(SoeClient.class).close();
                    assertThat(statuses.take().state()).isEqualTo(Status.State.CLOSED);
                    assertThat(health.get()).asString().startsWith("DOWN");
                });
    }

    @Test
    void healthIsOptional() {
        runner.withClassLoader(new FilteredClassLoader(BOOT3_HEALTH, BOOT4_HEALTH))
                .run(context -> assertThat(context).hasSingleBean(SoeClient.class).doesNotHaveBean("soeHealthIndicator"));
        runner.withPropertyValues("management.health.soe.enabled=false")
                .run(context -> assertThat(context).doesNotHaveBean("soeHealthIndicator"));
    }

    private <T> T proxy(ApplicationContext context, Class<T> contract) {
        return context.getBean(SoeClient.class).proxy(contract, app, CallOptions.DEFAULT);
    }

    /** Returns the window of the app's only instance, as the router has it. */
    private int window() throws Exception {
        return node.admin("app", "show", app).findValue("instances").get(0).required("window").asInt();
    }

    private static SSLContext trust() {
        PemSslStoreDetails certificate = PemSslStoreDetails.forCertificate(folder.resolve("cert.pem").toUri().toString());
        return SslBundle.of(new PemSslStoreBundle(null, certificate)).createSslContext();
    }

    private static void writePem(String file, String type, byte[] content) throws IOException {
        String text = Base64.getMimeEncoder().encodeToString(content);
        Files.writeString(folder.resolve(file), "-----BEGIN " + type + "-----\n" + text + "\n-----END " + type + "-----\n");
    }
}
