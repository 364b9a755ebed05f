package io.github.soerouter;

import java.util.concurrent.CompletionStage;

/** Answers the calls of one service later. A call keeps its place in the window, and its order key, until then. */
@FunctionalInterface
public interface AsyncHandler {
    /** Returns a stage that completes with what a {@link Handler} would return or throw. */
    CompletionStage<byte[]> handle(Request request) throws Exception;
}
