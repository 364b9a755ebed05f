package io.github.soerouter.spring;

import io.github.soerouter.CallMiddleware;
import io.github.soerouter.Codec;
import io.github.soerouter.HandlerMiddleware;
import io.github.soerouter.SoeClient;
import io.github.soerouter.SoeClientBuilder;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.Path;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.springframework.beans.factory.BeanNotOfRequiredTypeException;
import org.springframework.beans.factory.NoSuchBeanDefinitionException;
import org.springframework.boot.ssl.SslBundles;
import org.springframework.context.ApplicationContext;
import org.springframework.core.task.VirtualThreadTaskExecutor;
import org.springframework.util.StringUtils;

/** Makes a client's builder from the settings and the application's beans. */
final class BuilderFactory {
    /** A key has at most about 6 KiB. The limit keeps a wrong file, such as a device, from being read for ever. */
    private static final int MAX_KEY_FILE = 64 << 10;
    /** What {@code soe app add} prints. */
    private static final Pattern APP_TABLE = Pattern.compile("\\uFEFF?NAME +ID +KEY\\s+\\S+ +\\d+ +(\\S+)\\s*");

    private final SoeProperties properties;
    private final ApplicationContext context;

    BuilderFactory(SoeProperties properties, ApplicationContext context) {
        this.properties = properties;
        this.context = context;
    }

    /** Returns a builder, or throws {@link SettingException}. */
    SoeClientBuilder create() {
        SoeClientBuilder builder = SoeClient.builder();
        applyLogin(builder);
        applyTuning(builder);
        builder.executor(executor());
        ServiceBeans.provideAll(context, builder);
        context.getBeanProvider(Codec.class).ifAvailable(builder::codec);
        context.getBeanProvider(CallMiddleware.class).orderedStream().forEach(builder::callMiddleware);
        context.getBeanProvider(HandlerMiddleware.class).orderedStream().forEach(builder::handlerMiddleware);
        context.getBeanProvider(SoeClientCustomizer.class).orderedStream().forEach(customizer -> customizer.customize(builder));
        return builder;
    }

    private void applyLogin(SoeClientBuilder builder) {
        require(!properties.seeds().isEmpty(), "seeds", "the address of at least one node is required");
        apply("seeds", properties.seeds().toArray(String[]::new), builder::seeds);
        apply("app", properties.app(), builder::app);
        apply("ssl-bundle", properties.sslBundle(),
                name -> builder.tls(context.getBean(SslBundles.class).getBundle(name).createSslContext()));
        if (StringUtils.hasText(properties.keyFile())) {
            apply("key-file", readKeyFile(), builder::key);
        } else {
            require(StringUtils.hasText(properties.key()), "key", "this or soe.key-file is required");
            // Spring leaves a placeholder as it is when its variable is not set.
            require(!properties.key().startsWith("${"), "key", "the variable that it names is not set");
            require(!properties.renewKey(), "renew-key", "this needs soe.key-file");
            apply("key", properties.key(), builder::key);
        }
        if (properties.renewKey()) {
            builder.renewKey(this::readKeyFile);
        }
        builder.several(properties.several()).callOnly(properties.callOnly()).standby(properties.standby());
    }

    private void applyTuning(SoeClientBuilder builder) {
        require(properties.window() > 0, "window", "must be at least 1");
        require(!properties.shutdownTimeout().isNegative(), "shutdown-timeout", "must not be negative");
        apply("window", properties.window(), builder::window);
        apply("name", properties.name(), builder::name);
        apply("labels", properties.labels(), labels -> labels.forEach(builder::label));
        apply("instance", properties.instance(), builder::instance);
        apply("slow-start", properties.slowStart(), builder::slowStart);
        apply("timeout", properties.timeout(), builder::timeout);
        apply("connect-timeout", properties.connectTimeout(), builder::connectTimeout);
        apply("heartbeat", properties.heartbeat(), builder::heartbeat);
        apply("grace", properties.grace(), builder::grace);
        apply("max-streams", properties.maxStreams(), builder::maxStreams);
    }

    /**
     * Spring Boot's own executor is not the default, since it has eight threads and would queue the rest of the window.
     * Handlers that call one another could then wait for ever.
     */
    private Executor executor() {
        if (StringUtils.hasText(properties.executor())) {
            try {
                return context.getBean(properties.executor(), Executor.class);
            } catch (NoSuchBeanDefinitionException | BeanNotOfRequiredTypeException e) {
                throw new SettingException("executor", e.getMessage());
            }
        }
        boolean virtual = context.getEnvironment().getProperty("spring.threads.virtual.enabled", Boolean.class, false);
        // The client calls its executor from a pool that grows, so a task that runs in place runs in that pool.
        return virtual && Runtime.version().feature() >= 21 ? new VirtualThreadTaskExecutor("soe-handler-") : Runnable::run;
    }

    private String readKeyFile() {
        try (InputStream in = Files.newInputStream(Path.of(properties.keyFile()))) {
            byte[] content = in.readNBytes(MAX_KEY_FILE + 1);
            require(content.length <= MAX_KEY_FILE, "key-file", "the file has over 64 KiB, so it is not a key");
            // Windows PowerShell redirects output as UTF-16, with this byte order mark.
            boolean wide = content.length > 1 && content[0] == (byte) 0xFF && content[1] == (byte) 0xFE;
            String text = new String(content, wide ? StandardCharsets.UTF_16 : StandardCharsets.UTF_8);
            Matcher table = APP_TABLE.matcher(text);
            return table.matches() ? table.group(1) : text;
        } catch (IOException | InvalidPathException e) {
            // A value that does not look like a path stays out of the message, since it may be the key, given to the wrong setting.
            boolean isPath = !properties.keyFile().startsWith("soe_") && properties.keyFile().matches(".*[/\\\\.].*");
            throw new SettingException("key-file",
                    (isPath ? properties.keyFile() : "the file") + " cannot be read (" + e.getClass().getSimpleName() + ")");
        }
    }

    /** Passes a setting on if it is set, and names it in any failure. */
    private static <T> void apply(String setting, T value, Consumer<T> setter) {
        if (value == null) {
            return;
        }
        try {
            setter.accept(value);
        } catch (RuntimeException e) {
            throw new SettingException(setting, e.getMessage());
        }
    }

    private static void require(boolean valid, String setting, String problem) {
        if (!valid) {
            throw new SettingException(setting, problem);
        }
    }
}
