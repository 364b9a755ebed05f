package io.github.soerouter.internal.calls;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.Map;

/** Decides which calls may run: those within the window, and of each order key only the first to arrive. */
final class RunQueue {
    /** The unfinished calls of each key, in order of arrival. */
    private final Map<String, Deque<IncomingCall>> keys = new HashMap<>();
    private final Deque<IncomingCall> ready = new ArrayDeque<>();
    private int window;
    private int running;

    RunQueue(int window) {
        this.window = window;
    }

    void setWindow(int window) {
        this.window = window;
    }

    void add(IncomingCall call) {
        if (call.key != null) {
            keys.computeIfAbsent(call.key, key -> new ArrayDeque<>()).add(call);
        }
        offer(call);
    }

    /** Makes a waiting call ready, if its caller's name is known and no call with its key comes before it. */
    void offer(IncomingCall call) {
        if (call.state == IncomingCall.State.WAITING && call.app != null && (call.key == null || keys.get(call.key).peek() == call)) {
            call.state = IncomingCall.State.READY;
            ready.add(call);
        }
    }

    /** Returns the next call to start, which then counts as running, or null. */
    IncomingCall startNext() {
        if (running >= window || ready.isEmpty()) {
            return null;
        }
        IncomingCall call = ready.poll();
        call.state = IncomingCall.State.RUNNING;
        running++;
        return call;
    }

    /** Removes a call at any stage, and frees its place and its key. */
    void remove(IncomingCall call) {
        if (call.state == IncomingCall.State.RUNNING) {
            running--;
        } else if (call.state == IncomingCall.State.READY) {
            ready.remove(call);
        }
        Deque<IncomingCall> sameKey = call.key == null ? null : keys.get(call.key);
        if (sameKey != null) {
            sameKey.remove(call);
            if (sameKey.isEmpty()) {
                keys.remove(call.key);
            } else {
                offer(sameKey.peek());
            }
        }
    }
}
