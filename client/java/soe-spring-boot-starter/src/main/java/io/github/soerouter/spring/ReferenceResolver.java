package io.github.soerouter.spring;

import io.github.soerouter.CallOptions;
import io.github.soerouter.SoeClient;
import org.springframework.beans.factory.config.BeanDefinitionHolder;
import org.springframework.beans.factory.config.DependencyDescriptor;
import org.springframework.beans.factory.support.AutowireCandidateResolver;
import org.springframework.beans.factory.support.DefaultListableBeanFactory;
import org.springframework.boot.convert.DurationStyle;
import org.springframework.util.Assert;
import org.springframework.util.StringUtils;

/** Resolves the injection points that have {@link SoeReference}, and leaves all others to the factory's earlier resolver. */
final class ReferenceResolver implements AutowireCandidateResolver {
    private final DefaultListableBeanFactory beans;
    private final AutowireCandidateResolver next;

    ReferenceResolver(DefaultListableBeanFactory beans) {
        this.beans = beans;
        this.next = beans.getAutowireCandidateResolver();
    }

    @Override
    public Object getLazyResolutionProxyIfNecessary(DependencyDescriptor point, String beanName) {
        SoeReference reference = point.getAnnotation(SoeReference.class);
        if (reference == null) {
            return next.getLazyResolutionProxyIfNecessary(point, beanName);
        }
        try {
            return proxy(point.getDependencyType(), reference);
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException("@SoeReference on " + point + ": " + e.getMessage());
        }
    }

    private Object proxy(Class<?> contract, SoeReference reference) {
        SoeClient client = beans.getBean(DeferredClient.class).standIn();
        String target = beans.resolveEmbeddedValue(reference.target());
        String timeout = beans.resolveEmbeddedValue(reference.timeout());
        CallOptions options = CallOptions.DEFAULT;
        if (StringUtils.hasText(timeout)) {
            options = options.withTimeout(DurationStyle.detectAndParse(timeout));
        }
        if (!StringUtils.hasText(target)) {
            return client.proxy(contract, options);
        }
        Assert.isTrue(!target.contains("${"), () -> "the target " + target + " names a property that is not set");
        return client.proxy(contract, target, options);
    }

    @Override
    public boolean isAutowireCandidate(BeanDefinitionHolder candidate, DependencyDescriptor point) {
        return next.isAutowireCandidate(candidate, point);
    }

    @Override
    public boolean isRequired(DependencyDescriptor point) {
        return next.isRequired(point);
    }

    @Override
    public boolean hasQualifier(DependencyDescriptor point) {
        return next.hasQualifier(point);
    }

    @Override
    public String getSuggestedName(DependencyDescriptor point) {
        return next.getSuggestedName(point);
    }

    @Override
    public Object getSuggestedValue(DependencyDescriptor point) {
        return next.getSuggestedValue(point);
    }

    @Override
    public Class<?> getLazyResolutionProxyClass(DependencyDescriptor point, String beanName) {
        return next.getLazyResolutionProxyClass(point, beanName);
    }

    /** A copy is for another factory, which has no client. */
    @Override
    public AutowireCandidateResolver cloneIfNecessary() {
        return next.cloneIfNecessary();
    }
}
