package io.github.soerouter;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Changes how a method of an interface maps to a service. It is optional.
 *
 * <p>Each abstract method is a service with the method's name, so overloads need names of their own. Default methods run
 * in the caller. No parameter is an empty payload, and one parameter is the payload. Several are one JSON object with their
 * names, which needs {@code javac -parameters} or Jackson's {@code JsonProperty} on each.
 *
 * <p>A method may return a value, {@code void}, or a {@code CompletableFuture} or {@code CompletionStage} of either.
 * A proxy's {@code void} method waits until the handler has finished.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
public @interface SoeMethod {
    /** Returns the service's name, if it is not the method's. */
    String name() default "";

    /** Tells whether the service is safe to run twice, so that the router may move its calls when an instance dies. */
    boolean idempotent() default false;

    /** Returns how a proxy sends it. */
    Kind kind() default Kind.CALL;

    /** The ways in which a proxy can send a method. */
    enum Kind {
        /** A call, whose answer the proxy waits for. */
        CALL,
        /** A one-way message. The method must be {@code void}. */
        SEND,
        /** A message for the mailbox. The method must be {@code void}, or return a future of {@code Void}. */
        POST
    }
}
