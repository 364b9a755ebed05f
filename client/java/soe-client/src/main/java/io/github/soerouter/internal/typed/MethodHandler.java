package io.github.soerouter.internal.typed;

import io.github.soerouter.AsyncHandler;
import io.github.soerouter.Codec;
import io.github.soerouter.Request;
import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.Wire;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.reflect.InvocationTargetException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;

/** Answers a service with a method of an implementation. */
public final class MethodHandler implements AsyncHandler {
    private final Operation operation;
    private final Object implementation;
    private final Codec codec;

    /** Makes a handler, or throws {@link IllegalArgumentException} if the method cannot be called. */
    public MethodHandler(Operation operation, Object implementation, Codec codec) {
        operation.check(codec);
        if (!operation.method().trySetAccessible()) {
            throw new IllegalArgumentException(operation.method().getDeclaringClass().getName()
                    + " cannot be called: make it public and export its package, or open that to io.github.soerouter");
        }
        this.operation = operation;
        this.implementation = implementation;
        this.codec = codec;
    }

    @Override
    public CompletionStage<byte[]> handle(Request request) throws IllegalAccessException {
        Object[] arguments;
        try {
            arguments = operation.decodeArguments(codec, request.body());
        } catch (IOException | RuntimeException e) {
            throw new SoeException(SoeException.BAD_REQUEST, "decoding the request: " + JsonCodec.describe(e), true, null, e);
        }
        Request outer = CurrentRequest.REQUEST.get();
        CurrentRequest.REQUEST.set(request);
        try {
            Object result = operation.method().invoke(implementation, arguments);
            return operation.async() ? ((CompletionStage<?>) result).thenApply(this::encode)
                    : CompletableFuture.completedFuture(encode(result));
        } catch (InvocationTargetException e) {
            return CompletableFuture.failedFuture(e.getCause());
        } finally {
            CurrentRequest.REQUEST.set(outer);
        }
    }

    private byte[] encode(Object result) {
        try {
            return operation.result() == null ? Wire.EMPTY : codec.encode(result, operation.result());
        } catch (IOException e) {
            throw new UncheckedIOException("encoding the answer: " + JsonCodec.describe(e), e);
        }
    }
}
