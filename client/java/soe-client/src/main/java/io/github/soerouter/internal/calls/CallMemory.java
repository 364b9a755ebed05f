package io.github.soerouter.internal.calls;

import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Envelope;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Header;
import io.github.soerouter.internal.wire.Wire;
import java.util.HashMap;
import java.util.Iterator;
import java.util.Map;

/** The calls that a provider holds, and their results (failover rule 3). It drops results under pressure, but never forgets early. */
final class CallMemory {
    /** How long a call is remembered after its deadline. */
    static final long RETENTION = 60_000;
    /** For so long after a resume the old results are the ones worth keeping, since callers are about to ask for them again. */
    private static final long RECOVERY_TIME = 10_000;
    private static final long SWEEP_INTERVAL = 1000;
    private static final Failure REPLY_LOST = new Failure(SoeException.REPLY_LOST, "the call ran, and its answer was dropped", true);

    private final int maxCalls;
    private final long maxBytes;
    private final Map<Long, RemoteCaller> callers = new HashMap<>();
    /** How many calls are remembered for each account, and for all the endpoints of each app. */
    private final Map<Account, Integer> counts = new HashMap<>();
    /** The calls whose results can be dropped, oldest first. */
    private IntrusiveList<IncomingCall> kept = new IntrusiveList<>();
    private long keptBytes;
    private long recoverUntil;
    private long nextSweep;

    /** An app's instances and consumers if the endpoint is null, or else one endpoint, or all of them. */
    record Account(int appId, String endpoint) {
        Account allEndpoints() {
            return new Account(appId, AppAddress.ALL);
        }
    }

    CallMemory(int maxCalls, long maxBytes) {
        this.maxCalls = maxCalls;
        this.maxBytes = maxBytes;
    }

    /** Returns what is remembered of a caller, or null. */
    RemoteCaller find(long id) {
        return callers.get(id);
    }

    /** Returns the record of a request's caller, which may be new. */
    RemoteCaller callerOf(Header header, Envelope envelope) {
        RemoteCaller caller = callers.get(envelope.caller());
        if (caller == null) {
            caller = new RemoteCaller(envelope.caller(), header.has(Wire.DURABLE) ? null : new Account(header.fromId(), envelope.name()));
            callers.put(caller.id, caller);
        }
        return caller;
    }

    /** Tells whether the caller may use one more slot. Once half of the endpoints' cap is in use, each name gets a 256th of it. */
    boolean hasRoom(RemoteCaller caller) {
        if (caller.account == null) {
            return true;
        }
        int own = counts.getOrDefault(caller.account, 0);
        if (caller.account.endpoint == null) {
            return own < maxCalls;
        }
        int all = counts.getOrDefault(caller.account.allEndpoints(), 0);
        return all < maxCalls && (all < maxCalls / 2 || own < Math.max(1, maxCalls / 256));
    }

    /** Makes a call the last on its slot. The one before it is forgotten once it has finished. */
    void add(IncomingCall call) {
        IncomingCall before = call.caller.slots.put(call.slot, call);
        if (before == null) {
            count(call.caller, 1);
        } else if (before.state == IncomingCall.State.DONE) {
            dropResult(before);
        } else {
            call.caller.displaced.put(before.header.messageId(), before);
        }
    }

    /** Keeps the result of a call that has just finished. {@code sent} says that it is on its way to the caller. */
    void keep(IncomingCall call, boolean sent, long now) {
        if (call.caller.slots.get(call.slot) != call) {
            call.caller.displaced.remove(call.header.messageId());
            return;
        }
        // Without its acceptance, an open stream would be lost. An empty answer or a refusal costs nothing to keep.
        int size = call.failure != null ? (call.failure.maybeRan() ? call.failure.message().length() : 0)
                : call.header.kind() == Wire.OPEN ? 0 : call.answer.length;
        if (size == 0) {
            return;
        }
        call.keptBytes = size;
        keptBytes += size;
        kept.add(call);
        if (keptBytes > maxBytes && sent && now < recoverUntil) {
            dropResult(call);
        }
        while (keptBytes > maxBytes) {
            dropResult(kept.first());
        }
    }

    void onResume(long now) {
        recoverUntil = now + RECOVERY_TIME;
    }

    /** Drops the results of expired calls, and forgets those that expired long ago. */
    void sweep(long now) {
        if (now < nextSweep) {
            return;
        }
        int visited = 0;
        for (Iterator<RemoteCaller> each = callers.values().iterator(); each.hasNext();) {
            RemoteCaller caller = each.next();
            visited += caller.slots.size();
            sweep(caller, now);
            if (caller.slots.isEmpty() && caller.displaced.isEmpty() && caller.refusedUntil == 0) {
                each.remove();
            }
        }
        nextSweep = now + SWEEP_INTERVAL + visited / 64;
    }

    /** Forgets every call. */
    void clear() {
        callers.values().forEach(caller -> caller.forgotten = true);
        callers.clear();
        counts.clear();
        kept = new IntrusiveList<>();
        keptBytes = 0;
    }

    private void sweep(RemoteCaller caller, long now) {
        for (Iterator<IncomingCall> each = caller.slots.values().iterator(); each.hasNext();) {
            IncomingCall call = each.next();
            if (call.state == IncomingCall.State.DONE && now >= call.forgetAt - RETENTION) {
                dropResult(call);
                if (now >= call.forgetAt) {
                    each.remove();
                    count(caller, -1);
                }
            }
        }
        if (now >= caller.refusedUntil) {
            caller.refusedUntil = 0;
        }
    }

    private void dropResult(IncomingCall call) {
        if (call.keptBytes > 0) {
            kept.remove(call);
            keptBytes -= call.keptBytes;
            call.keptBytes = 0;
            call.answer = null;
            call.failure = REPLY_LOST;
        }
    }

    private void count(RemoteCaller caller, int change) {
        if (caller.account != null) {
            counts.merge(caller.account, change, CallMemory::sumOrNull);
            if (caller.account.endpoint != null) {
                counts.merge(caller.account.allEndpoints(), change, CallMemory::sumOrNull);
            }
        }
    }

    private static Integer sumOrNull(int a, int b) {
        return a + b == 0 ? null : a + b;
    }
}
