package io.github.soerouter;

import java.time.Instant;
import java.util.List;
import java.util.Objects;
import java.util.Optional;

/** What the mailbox says of a posted message. A message may be delivered more than once. */
public final class Delivery {
    private final long id;
    private final int attempt;
    private final Instant posted;
    private final Optional<String> fallbackFor;

    /** Makes the details of a delivery, as a test may need to. */
    public Delivery(long id, int attempt, Instant posted, Optional<String> fallbackFor) {
        this.id = id;
        this.attempt = attempt;
        this.posted = Objects.requireNonNull(posted, "posted");
        this.fallbackFor = Objects.requireNonNull(fallbackFor, "fallbackFor");
    }

    /** Returns the message's id, which is unique in the app's mailbox and the same at every attempt. */
    public long id() {
        return id;
    }

    /** Returns the number of this attempt, from 1. */
    public int attempt() {
        return attempt;
    }

    /** Returns when it was posted. */
    public Instant posted() {
        return posted;
    }

    /** Returns for a message that has come to its fallback, the address that it was posted to. */
    public Optional<String> fallbackFor() {
        return fallbackFor;
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Delivery that && fields().equals(that.fields());
    }

    @Override
    public int hashCode() {
        return fields().hashCode();
    }

    @Override
    public String toString() {
        return "Delivery[id=%s, attempt=%s, posted=%s, fallbackFor=%s]".formatted(fields().toArray());
    }

    private List<Object> fields() {
        return List.of(id, attempt, posted, fallbackFor);
    }
}
