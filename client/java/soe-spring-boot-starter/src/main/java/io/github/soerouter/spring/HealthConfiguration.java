package io.github.soerouter.spring;

import io.github.soerouter.Status;
import java.util.LinkedHashMap;
import java.util.Map;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnExpression;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/** Reports UP while the client is logged in, and DOWN otherwise, to the Actuator of Spring Boot 3 or 4. */
@Configuration(proxyBeanMethods = false)
@ConditionalOnExpression("${management.health.soe.enabled:${management.health.defaults.enabled:true}}")
class HealthConfiguration {
    private static String code(Status status) {
        return status.state() == Status.State.CONNECTED ? "UP" : "DOWN";
    }

    private static Map<String, Object> details(Status status) {
        Map<String, Object> details = new LinkedHashMap<>();
        details.put("state", status.state().name());
        details.put("leader", status.leader());
        details.put("instance", status.instance());
        status.error().ifPresent(error -> details.put("error", error.getMessage()));
        return details;
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = "org.springframework.boot.actuate.health.HealthIndicator")
    static class Boot3 {
        @Bean
        @ConditionalOnMissingBean(name = "soeHealthIndicator")
        org.springframework.boot.actuate.health.HealthIndicator soeHealthIndicator(DeferredClient client) {
            return () -> {
                Status status = client.standIn().status();
                return org.springframework.boot.actuate.health.Health.status(code(status)).withDetails(details(status)).build();
            };
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = "org.springframework.boot.health.contributor.HealthIndicator")
    static class Boot4 {
        @Bean
        @ConditionalOnMissingBean(name = "soeHealthIndicator")
        org.springframework.boot.health.contributor.HealthIndicator soeHealthIndicator(DeferredClient client) {
            return () -> {
                Status status = client.standIn().status();
                return org.springframework.boot.health.contributor.Health.status(code(status)).withDetails(details(status)).build();
            };
        }
    }
}
