package io.github.soerouter;

/** Serves the streams of one service. Each stream has a thread of the executor, and takes no place in the window. */
@FunctionalInterface
public interface StreamHandler {
    /**
     * Serves one stream, which is closed when this returns.
     *
     * @throws Exception to abort the stream. The caller reads the error after the bytes before it
     */
    void handle(Request request, SoeStream stream) throws Exception;
}
