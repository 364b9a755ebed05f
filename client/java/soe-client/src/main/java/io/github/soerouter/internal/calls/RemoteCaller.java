package io.github.soerouter.internal.calls;

import java.util.HashMap;
import java.util.Map;

/** What a provider remembers of one calling session, or of one source of deliveries. */
final class RemoteCaller {
    final long id;
    /** Whose cap its calls count against, or null for deliveries, which the router bounds. */
    final CallMemory.Account account;
    /** The last call on each slot. */
    final Map<Integer, IncomingCall> slots = new HashMap<>();
    /** The unfinished calls whose slots have gone to later ones, by MessageId. */
    final Map<Integer, IncomingCall> displaced = new HashMap<>();
    /** The name of its app, or null until that has been looked up. */
    String app;
    /** Whether the provider's own session has ended since. */
    boolean forgotten;

    // The MessageIds from the first to the last cover every call that was refused without a record.
    // There is no such range while refusedUntil is 0.
    int firstRefused;
    int lastRefused;
    long refusedUntil;

    RemoteCaller(long id, CallMemory.Account account) {
        this.id = id;
        this.account = account;
    }

    /** Returns the record of a call, or null. */
    IncomingCall find(int slot, int messageId) {
        IncomingCall call = slots.get(slot);
        if (call == null || call.header.messageId() != messageId) {
            call = displaced.isEmpty() ? null : displaced.get(messageId);
        }
        return call != null && call.slot == slot ? call : null;
    }

    boolean mayHaveRefused(int messageId) {
        return refusedUntil != 0 && messageId - firstRefused >= 0 && lastRefused - messageId >= 0;
    }

    void recordRefusal(int messageId, long until) {
        if (refusedUntil == 0 || messageId - firstRefused < 0) {
            firstRefused = messageId;
        }
        if (refusedUntil == 0 || messageId - lastRefused > 0) {
            lastRefused = messageId;
        }
        refusedUntil = Math.max(refusedUntil, until);
    }
}
