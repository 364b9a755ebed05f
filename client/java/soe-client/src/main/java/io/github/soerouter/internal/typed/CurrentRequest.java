package io.github.soerouter.internal.typed;

import io.github.soerouter.Request;

/** The request that the present thread handles in a method of a provided interface. */
public final class CurrentRequest {
    static final ThreadLocal<Request> REQUEST = new ThreadLocal<>();

    private CurrentRequest() {}

    /** Returns the request, or throws {@link IllegalStateException}. */
    public static Request get() {
        Request request = REQUEST.get();
        if (request == null) {
            throw new IllegalStateException("this thread is not in a method of a provided interface");
        }
        return request;
    }
}
