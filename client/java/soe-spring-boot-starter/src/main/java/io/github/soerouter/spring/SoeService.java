package io.github.soerouter.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.springframework.stereotype.Component;

/**
 * Provides the methods of a bean's contract as services. On a class it also makes that a component. It may also be on a
 * {@code Bean} method. Calls go through Spring's proxy, so that transactions and other advice apply.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.TYPE, ElementType.METHOD})
@Component
public @interface SoeService {
    /**
     * Returns the interfaces to provide. The default is those that have {@link io.github.soerouter.SoeApp}, or else the
     * bean's only interface that is neither Java's nor Spring's.
     */
    Class<?>[] contracts() default {};
}
