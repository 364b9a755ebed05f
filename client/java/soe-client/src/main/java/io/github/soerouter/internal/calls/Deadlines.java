package io.github.soerouter.internal.calls;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.LongConsumer;
import java.util.function.ToLongFunction;

/**
 * The earliest deadline in a table of calls. A table scans its calls when that comes, so a call needs no timer of its own.
 * The deadline of a call that has ended only causes one needless scan.
 */
final class Deadlines {
    private final LongConsumer alarm;
    private long earliest = Long.MAX_VALUE;
    /** Scans keep a distance that grows with the table, so that a stream of expiries cannot keep a core busy. */
    private long nextScan;

    Deadlines(LongConsumer alarm) {
        this.alarm = alarm;
    }

    void add(long deadline) {
        if (deadline < earliest) {
            earliest = deadline;
            alarm.accept(Math.max(earliest, nextScan));
        }
    }

    /** Passes each element whose deadline has come to {@code expire}, if a scan is due. */
    <T extends IntrusiveList.Link<T>> void scan(IntrusiveList<T> list, ToLongFunction<T> deadline, long now, Consumer<T> expire) {
        if (now < Math.max(earliest, nextScan)) {
            alarm.accept(Math.max(earliest, nextScan));
            return;
        }
        earliest = Long.MAX_VALUE;
        nextScan = now + 2 + list.size() / 2048;
        List<T> expired = new ArrayList<>();
        for (T element = list.first(); element != null; element = element.next) {
            if (deadline.applyAsLong(element) <= now) {
                expired.add(element);
            } else {
                add(deadline.applyAsLong(element));
            }
        }
        expired.forEach(expire);
    }
}
