package io.github.soerouter.spring;

import io.github.soerouter.SoeApp;
import io.github.soerouter.SoeClientBuilder;
import java.util.List;
import java.util.stream.Stream;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;

/** Finds the beans that have {@link SoeService}, and their contracts. */
final class ServiceBeans {
    private ServiceBeans() {}

    static void provideAll(ListableBeanFactory beans, SoeClientBuilder builder) {
        for (String name : beans.getBeanNamesForAnnotation(SoeService.class)) {
            // A scoped bean is listed twice, and is to be called through its proxy.
            if (ScopedProxyUtils.isScopedTarget(name)) {
                continue;
            }
            Object bean = beans.getBean(name);
            try {
                contractsOf(bean, beans.findAnnotationOnBean(name, SoeService.class)).forEach(type -> provide(builder, type, bean));
            } catch (IllegalArgumentException e) {
                throw new IllegalArgumentException("@SoeService bean '" + name + "': " + e.getMessage());
            }
        }
    }

    private static <T> void provide(SoeClientBuilder builder, Class<T> contract, Object bean) {
        Assert.isTrue(contract.isInstance(bean), () -> "it does not implement " + contract.getName());
        builder.provide(contract, contract.cast(bean));
    }

    private static List<Class<?>> contractsOf(Object bean, SoeService annotation) {
        if (annotation.contracts().length > 0) {
            return List.of(annotation.contracts());
        }
        List<Class<?>> candidates = ClassUtils.getAllInterfacesForClassAsSet(AopProxyUtils.ultimateTargetClass(bean)).stream()
                .filter(type -> Stream.of("java.", "javax.", "jakarta.", "org.springframework.").noneMatch(type.getName()::startsWith))
                .toList();
        List<Class<?>> marked = candidates.stream().filter(type -> type.isAnnotationPresent(SoeApp.class)).toList();
        if (!marked.isEmpty()) {
            return marked;
        }
        // Providing every interface could expose methods that were never meant for other apps.
        Assert.isTrue(candidates.size() == 1,
                () -> "its contract is not clear from its interfaces " + candidates + ": name it with @SoeService(contracts = ...)");
        return candidates;
    }
}
