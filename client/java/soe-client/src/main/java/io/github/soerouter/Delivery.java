package io.github.soerouter;

import java.time.Instant;
import java.util.Optional;

/**
 * What the mailbox says of a posted message. A message may be delivered more than once.
 *
 * @param id the message's id, which is unique in the app's mailbox and the same at every attempt
 * @param attempt the number of this attempt, from 1
 * @param posted when it was posted
 * @param fallbackFor for a message that has come to its fallback, the address that it was posted to
 */
public record Delivery(long id, int attempt, Instant posted, Optional<String> fallbackFor) {}
