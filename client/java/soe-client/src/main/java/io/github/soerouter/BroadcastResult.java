package io.github.soerouter;

import java.util.Optional;

/**
 * What one instance or endpoint made of a broadcast.
 *
 * @param instance the instance's number, or 0 for an endpoint
 * @param endpoint the endpoint's name. It is empty for an instance, and for an error that counts endpoints which are not listed
 * @param body the answer, which is empty after an error
 * @param error why there is no answer
 */
public record BroadcastResult(int instance, String endpoint, byte[] body, Optional<SoeException> error) {}
