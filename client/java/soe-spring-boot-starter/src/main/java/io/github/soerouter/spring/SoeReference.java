package io.github.soerouter.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.springframework.beans.factory.annotation.Autowired;

/**
 * Injects a proxy of a contract into a field, or a parameter of a constructor or {@code Bean} method. The proxy works once
 * all beans have been made, and so not yet in a constructor or an init method. Attributes may have placeholders.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.FIELD, ElementType.PARAMETER})
@Autowired
public @interface SoeReference {
    /** Returns the app, or {@code NAME@APP}, to call. The default is the contract's app. */
    String target() default "";

    /** Returns the timeout of each call, such as {@code 500ms}. The default is {@code soe.timeout}. */
    String timeout() default "";
}
