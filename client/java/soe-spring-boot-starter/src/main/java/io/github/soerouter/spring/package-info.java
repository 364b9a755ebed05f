/**
 * Connects a Spring Boot application to SOE with the settings in {@link io.github.soerouter.spring.SoeProperties}.
 * {@link io.github.soerouter.spring.SoeService} provides a bean's methods as services, and
 * {@link io.github.soerouter.spring.SoeReference} injects a proxy that calls another app's.
 *
 * <p>{@link io.github.soerouter.SoeClient} is a bean. Beans of the types {@code CallMiddleware}, {@code HandlerMiddleware},
 * {@code Codec} and {@link io.github.soerouter.spring.SoeClientCustomizer} are applied to it, and each change of its
 * {@code Status} is an application event.
 */
package io.github.soerouter.spring;
