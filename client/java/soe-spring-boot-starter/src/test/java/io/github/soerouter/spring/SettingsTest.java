package io.github.soerouter.spring;

import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.github.soerouter.SoeClient;
import java.io.File;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.autoconfigure.ssl.SslAutoConfiguration;
import org.springframework.boot.diagnostics.FailureAnalyzer;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.core.io.support.SpringFactoriesLoader;

/** Checks the failures that come before the login, and so need no node. */
class SettingsTest {
    private static final String KEY = "a-secret-that-must-not-be-shown";
    /** The seed is never dialled. */
    private static final ApplicationContextRunner RUNNER = new ApplicationContextRunner()
            .withConfiguration(AutoConfigurations.of(SoeAutoConfiguration.class, SslAutoConfiguration.class))
            .withPropertyValues("soe.seeds=127.0.0.1:1", "soe.app=shop", "soe.key=" + KEY);

    interface Stock {
        int count();
    }

    interface Audit {
        void record();
    }

    @SoeService
    static class Ambiguous implements Stock, Audit {
        @Override
        public int count() {
            return 0;
        }

        @Override
        public void record() {}
    }

    static class Shop {
        @SoeReference
        Stock stock;
    }

    static class Impatient {
        Impatient(@SoeReference Stock stock) {
            stock.count();
        }
    }

    static class WrongType {
        @SoeReference
        String stock;
    }

    static class WrongTarget {
        @SoeReference(target = "${stock.app}")
        Stock stock;
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', value = {
        "soe.seeds=                            | soe.seeds: the address",
        "soe.seeds=ftp://node                  | soe.seeds:",
        "soe.app=                              | soe.*: app is required",
        "soe.key=                              | soe.key: this or soe.key-file",
        "soe.key=${NO_SUCH_VARIABLE}           | soe.key: the variable",
        "soe.key-file=key                      | soe.key-file: the file cannot be read",
        "soe.key-file=no/such.key              | soe.key-file: no/such.key cannot be read",
        "soe.windw=5                           | soe.windw",
        "soe.key= soe.key-file=${secret}       | soe.key-file: the file cannot be read",
        "soe.renew-key=true                    | soe.renew-key:",
        "soe.ssl-bundle=missing                | soe.ssl-bundle:",
        "soe.executor=missing                  | soe.executor:",
        "soe.window=0                          | soe.window:",
        "soe.window=65536                      | soe.window:",
        "soe.window=many                       | soe.window",
        "soe.labels.zone=                      | soe.labels:",
        "soe.instance=256                      | soe.instance:",
        "soe.slow-start=1ms                    | soe.slow-start:",
        "soe.timeout=2h                        | soe.timeout:",
        "soe.connect-timeout=0                 | soe.connect-timeout:",
        "soe.shutdown-timeout=-1s              | soe.shutdown-timeout:",
        "soe.heartbeat=1ms                     | soe.heartbeat:",
        "soe.grace=1ms                         | soe.grace:",
        "soe.max-streams=0                     | soe.max-streams:",
        "soe.standby=true                      | standby",
        "soe.several=true                      | several",
        "soe.call-only=true                    | callOnly",
    })
    void badSettingIsNamed(String settings, String message) {
        assertFails(RUNNER.withPropertyValues("secret=" + KEY).withPropertyValues(settings.split(" ")), message);
    }

    @Test
    void badSettingIsReportedWithoutAStackTrace() {
        List<FailureAnalyzer> analyzers = SpringFactoriesLoader.forDefaultResourceLocation()
                .load(FailureAnalyzer.class, (type, name, failure) -> {})
                .stream().filter(SettingFailureAnalyzer.class::isInstance).toList();
        RUNNER.withPropertyValues("soe.window=0").run(context ->
                assertThat(analyzers.get(0).analyze(context.getStartupFailure()).getDescription()).startsWith("soe.window:"));
    }

    @Test
    void hugeKeyFileIsRefused(@TempDir Path folder) throws IOException {
        Path file = Files.write(folder.resolve("key"), new byte[100_000]);
        assertFails(RUNNER.withPropertyValues("soe.key=", "soe.key-file=" + file), "soe.key-file: the file has over 64 KiB");
    }

    @Test
    void misusedAnnotationIsNamed() {
        assertFails(RUNNER.withBean("mixed", Ambiguous.class), "@SoeService bean 'mixed': its contract is not clear");
        assertFails(RUNNER.withBean(WrongType.class), "@SoeReference on field 'stock': java.lang.String is not an interface");
        assertFails(RUNNER.withBean(WrongTarget.class), "${stock.app} names a property that is not set");
        assertFails(RUNNER.withBean(Impatient.class), "call from an ApplicationRunner");
    }

    @Test
    void whenDisabledReferencesAreOrdinaryBeans() {
        RUNNER.withPropertyValues("soe.enabled=false").withBean(Stock.class, () -> () -> 7).withBean(Shop.class).run(context -> {
            assertThat(context).doesNotHaveBean(SoeClient.class);
            assertThat(context.getBean(Shop.class).stock.count()).isEqualTo(7);
        });
    }

    @Test
    void metadataDescribesEverySetting() throws IOException {
        JsonNode metadata = new ObjectMapper().readTree(new File("target/classes/META-INF/spring-configuration-metadata.json"));
        List<String> described = new ArrayList<>();
        metadata.path("properties").forEach(property -> {
            assertThat(property.path("description").asText()).as(property.toString()).isNotEmpty();
            described.add(property.path("name").asText());
        });
        assertThat(described).contains("soe.enabled", "soe.key-file").hasSize(SoeProperties.class.getRecordComponents().length + 1);
    }

    private static void assertFails(ApplicationContextRunner runner, String message) {
        runner.run(context -> assertThat(context).getFailure().hasStackTraceContaining(message).satisfies(failure -> {
            StringWriter trace = new StringWriter();
            failure.printStackTrace(new PrintWriter(trace));
            assertThat(trace.toString()).doesNotContain(KEY);
        }));
    }
}
