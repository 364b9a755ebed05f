package io.github.soerouter.internal.calls;

import io.github.soerouter.internal.wire.Login;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;

/** The caller's credit: its unanswered calls by slot, and their bytes. */
final class Slots {
    private final List<OutgoingCall> calls = new ArrayList<>();
    /** The slot that was freed last is used first, so that providers have few slots to remember. */
    private final Deque<Integer> free = new ArrayDeque<>();
    private long bytes;

    /** Tells whether the credit covers one more call. A call that is alone is always covered, and left for the router to judge. */
    boolean hasRoom(OutgoingCall call, Login login) {
        return calls.size() - free.size() < login.slots() && (bytes == 0 || bytes + call.payload.length <= login.bytes());
    }

    void take(OutgoingCall call) {
        if (free.isEmpty()) {
            call.slot = calls.size();
            calls.add(call);
        } else {
            call.slot = free.pop();
            calls.set(call.slot, call);
        }
        bytes += call.payload.length;
    }

    void release(OutgoingCall call) {
        calls.set(call.slot, null);
        free.push(call.slot);
        bytes -= call.payload.length;
    }

    /** Returns the call on a slot, or null. */
    OutgoingCall get(int slot) {
        return slot < calls.size() ? calls.get(slot) : null;
    }
}
