package io.github.soerouter.internal.calls;

import com.fasterxml.jackson.databind.node.ObjectNode;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Json;
import io.github.soerouter.internal.wire.Wire;
import java.util.HashMap;
import java.util.Map;

/** Finds the names behind the FromIds of requests. */
final class CallerNames {
    /** An id can pass to another app after 2 s, so a name is trusted for a new session only this long after it was learned. */
    private static final long LIFETIME = 1000;

    private final ControlRequests control;
    private final Listener listener;
    private final Map<Integer, Learned> learned = new HashMap<>();
    private final Map<Integer, ControlRequests.Pending> asked = new HashMap<>();

    private record Learned(String name, long at) {}

    /** Gets the result of a look-up. The name is null if the router did not give it, or the request has failed. */
    interface Listener {
        void onName(int appId, String name, Failure failure, long now);
    }

    CallerNames(ControlRequests control, Listener listener) {
        this.control = control;
        this.listener = listener;
    }

    /** Returns the name if it has just been learned. Otherwise it returns null, and the listener is told later. */
    String lookUp(int appId, long now) {
        Learned known = learned.get(appId);
        if (known != null && now - known.at < LIFETIME) {
            return known.name;
        }
        if (!asked.containsKey(appId)) {
            ObjectNode body = Json.object();
            body.putArray("callers").add(appId);
            asked.put(appId, control.request(Wire.RELOAD, () -> body, Long.MAX_VALUE, now, (answer, failure, at) -> {
                asked.remove(appId);
                String name = answer == null ? null : answer.path("callers").path(0).path("name").textValue();
                if (name != null) {
                    learned.put(appId, new Learned(name, at));
                }
                listener.onName(appId, name, failure, at);
            }));
        }
        return null;
    }

    void clear() {
        learned.clear();
        asked.values().forEach(control::cancel);
        asked.clear();
    }
}
