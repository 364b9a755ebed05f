package io.github.soerouter.spring;

import io.github.soerouter.SoeClientBuilder;

/** A bean that changes the client's builder after the settings have been applied, for example to add a stream handler. */
@FunctionalInterface
public interface SoeClientCustomizer {
    /** Changes the builder, and must not connect it. The window is always that of {@code soe.window}. */
    void customize(SoeClientBuilder builder);
}
