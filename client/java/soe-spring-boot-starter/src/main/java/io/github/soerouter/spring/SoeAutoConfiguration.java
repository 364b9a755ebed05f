package io.github.soerouter.spring;

import io.github.soerouter.SoeClient;
import org.springframework.beans.factory.config.BeanFactoryPostProcessor;
import org.springframework.beans.factory.support.DefaultListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;

/** Makes the client, unless {@code soe.enabled} is false. */
@AutoConfiguration
@ConditionalOnProperty(name = "soe.enabled", matchIfMissing = true)
@EnableConfigurationProperties(SoeProperties.class)
@Import(HealthConfiguration.class)
public final class SoeAutoConfiguration {
    SoeAutoConfiguration() {}

    @Bean
    static BeanFactoryPostProcessor soeReferenceResolver() {
        return factory -> {
            DefaultListableBeanFactory beans = (DefaultListableBeanFactory) factory;
            beans.setAutowireCandidateResolver(new ReferenceResolver(beans));
        };
    }

    @Bean
    DeferredClient soeDeferredClient() {
        return new DeferredClient();
    }

    /** The lifecycle closes the client, so Spring must not. */
    @Bean(destroyMethod = "")
    SoeClient soeClient(DeferredClient deferred) {
        return deferred.standIn();
    }

    @Bean
    ClientLifecycle soeClientLifecycle(SoeProperties properties, ApplicationContext context, DeferredClient deferred) {
        return new ClientLifecycle(properties, context, deferred);
    }
}
