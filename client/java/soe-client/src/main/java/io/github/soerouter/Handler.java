package io.github.soerouter;

/** Answers the calls of one service. It may block. */
@FunctionalInterface
public interface Handler {
    /**
     * Returns the answer, which must not be changed afterwards. Null is an empty answer.
     *
     * @throws Exception to fail the call. A {@link SoeException} keeps its code, and any other exception is
     *     {@code handler_error} with its message. An {@link Error} is {@code panic}
     */
    byte[] handle(Request request) throws Exception;
}
