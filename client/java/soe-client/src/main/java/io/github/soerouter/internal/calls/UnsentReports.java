package io.github.soerouter.internal.calls;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.github.soerouter.Call;
import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Json;
import io.github.soerouter.internal.wire.Wire;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;

/** The UNSENT notices that wait for a connection. They tell the router of calls that failed in the client. */
final class UnsentReports {
    private static final int MAX_WAITING = 4096;
    private static final int MAX_TEXT = 255;

    private final List<JsonNode> waiting = new ArrayList<>();

    void add(Call call, int messageId, int bytes, long waitedMillis, Failure failure) {
        if (waiting.size() == MAX_WAITING || failure.is(SoeException.CLOSED)) {
            return;
        }
        // The names may be the reason for the failure, so they are taken as they are.
        int at = call.target().lastIndexOf('@');
        ObjectNode report = Json.object().put("message_id", Integer.toUnsignedLong(messageId))
                .put("kind", call.kind() == Call.Kind.SEND ? "call" : call.kind().name().toLowerCase(Locale.ROOT))
                .put("app", Failure.shorten(call.target().substring(at + 1), MAX_TEXT))
                .put("service", Failure.shorten(call.service(), MAX_TEXT)).put("code", failure.code())
                .put("message", Failure.shorten(failure.message(), MAX_TEXT))
                .put("bytes", call.kind() == Call.Kind.STREAM ? 0 : bytes);
        if (at >= 0) {
            report.put("endpoint", Failure.shorten(call.target().substring(0, at), MAX_TEXT));
        }
        if (failure.is(SoeException.DEADLINE)) {
            report.put("waited_ms", waitedMillis);
        }
        String trace = call.options().headers().get("traceparent");
        if (trace != null) {
            report.put("traceparent", Failure.shorten(trace, MAX_TEXT));
        }
        waiting.add(report);
    }

    void flush(FrameWriter out) {
        waiting.forEach(report -> out.control(Wire.UNSENT, Wire.NOTICE, 0, Json.encode(report)));
        waiting.clear();
    }

    void clear() {
        waiting.clear();
    }
}
