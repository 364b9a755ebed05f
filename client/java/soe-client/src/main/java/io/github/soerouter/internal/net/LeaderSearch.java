package io.github.soerouter.internal.net;

import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Hello;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** Dials the known addresses side by side, until one gives the greeting of a leader that the client wants. */
public final class LeaderSearch {
    private static final long POLL_INTERVAL = 10;
    private static final int MAX_DIALS_PER_ADDRESS = 4;
    /** How long an unanswered dial is left alone before another to the same address joins it. */
    private static final long REDIAL_INTERVAL = 1000;
    private static final long DIAL_TIMEOUT = 20_000;
    /** How long a usable connection is kept waiting while a better address is tried. */
    private static final long BETTER_ADDRESS_WAIT = 500;

    private final AddressPool pool;
    private final Transports transports;
    private final Client client;
    private final Map<Address, Attempts> attempts = new LinkedHashMap<>();
    private final BlockingQueue<Dial> results = new LinkedBlockingQueue<>();
    private Goal goal;
    private long nextDialAt;
    /** A connection that will do unless the better address answers in time, or null. */
    private Dial fallback;
    private Address better;
    private long fallbackAt;

    /**
     * What a client looks for.
     *
     * @param cluster the id of the cluster while the client still has a connection, or null
     * @param minTerm the lowest term that is worth leaving that connection for
     * @param stagger how long one dial is given before another address is dialled
     */
    public record Goal(AppAddress self, boolean firstLogin, String cluster, long minTerm, long stagger) {}

    /** The client that searches. */
    public interface Client {
        /** Returns what it looks for now, or null to end the search. */
        Goal goal();

        /** Tells what went wrong at an address. {@code everywhere} says that the same code was the last result at all of them. */
        void onDialFailed(Address address, Failure failure, boolean atSeed, boolean everywhere);
    }

    /** The dials to one address. */
    private static final class Attempts {
        final List<Dial> open = new ArrayList<>();
        int started;
        int failed;
        long nextAt;
        String lastCode = "";
    }

    public LeaderSearch(AddressPool pool, Transports transports, Client client) {
        this.pool = pool;
        this.transports = transports;
        this.client = client;
    }

    /** Searches once. It returns a connection with its greeting, or null if the client no longer wants one. */
    public Dial run() throws InterruptedException {
        try {
            for (Goal wanted = client.goal(); wanted != null; wanted = client.goal()) {
                adopt(wanted);
                startDials(MonotonicClock.now());
                Dial result = results.poll(POLL_INTERVAL, TimeUnit.MILLISECONDS);
                Dial chosen = result == null ? null : onResult(result, MonotonicClock.now());
                if (chosen == null) {
                    chosen = takeFallback(MonotonicClock.now());
                }
                if (chosen != null) {
                    return chosen;
                }
            }
            return null;
        } finally {
            attempts.values().forEach(at -> at.open.forEach(Dial::close));
            if (fallback != null) {
                fallback.close();
            }
        }
    }

    private void adopt(Goal wanted) {
        if (goal == null) {
            pool.candidates(wanted.self).forEach(address -> attempts.put(address, new Attempts()));
        } else if (goal.cluster != null && (wanted.cluster == null || wanted.minTerm < goal.minTerm)) {
            // The connection is lost or may be replaced, so the leaders that were no better than it will do now.
            attempts.values().stream().filter(at -> at.open.isEmpty()).forEach(at -> at.nextAt = 0);
        }
        goal = wanted;
    }

    private void startDials(long now) {
        attempts.values().forEach(at -> at.open.stream().filter(dial -> now - dial.startedAt > DIAL_TIMEOUT).forEach(Dial::close));
        while (fallback == null && now >= nextDialAt) {
            Optional<Address> next = attempts.entrySet().stream()
                    .filter(entry -> entry.getValue().nextAt <= now && entry.getValue().open.size() < MAX_DIALS_PER_ADDRESS)
                    .min(Comparator.comparingInt(entry -> entry.getValue().started)).map(Map.Entry::getKey);
            if (next.isEmpty()) {
                return;
            }
            start(next.get(), now);
        }
    }

    private void start(Address address, long now) {
        Attempts at = attempts.get(address);
        Dial dial = new Dial(address, transports.create(address), now);
        at.open.add(dial);
        at.started++;
        at.nextAt = now + Math.max(REDIAL_INTERVAL, goal.stagger) * at.open.size() * at.open.size();
        nextDialAt = now + goal.stagger;
        Thread thread = new Thread(() -> dial.run(results::add), "soe-dial");
        thread.setDaemon(true);
        thread.start();
    }

    /** Takes a dial that has ended, and returns it if the search is over. */
    private Dial onResult(Dial dial, long now) {
        Attempts at = attempts.get(dial.address());
        at.open.remove(dial);
        Failure failure = dial.hello() == null ? dial.failure() : judge(dial);
        if (failure != null) {
            dial.close();
            at.nextAt = now + Math.max(Backoff.pause(20, 500, at.failed++), at.open.isEmpty() ? 0 : REDIAL_INTERVAL);
            at.lastCode = failure.code();
            if (at.failed == 1) {
                nextDialAt = now;
            }
            client.onDialFailed(dial.address(), failure, pool.isSeed(dial.address()),
                    attempts.values().stream().allMatch(other -> other.lastCode.equals(failure.code())));
            return null;
        }
        pool.learn(dial.hello());
        Address wanted = pool.better(dial.hello(), goal.self, goal.firstLogin, now).orElse(dial.address());
        if (wanted.equals(dial.address())) {
            return dial;
        }
        if (fallback != null) {
            fallback.close();
        }
        fallback = dial;
        if (!wanted.equals(better)) {
            better = wanted;
            fallbackAt = now + Math.max(BETTER_ADDRESS_WAIT, goal.firstLogin ? 0 : goal.stagger);
            Attempts there = attempts.computeIfAbsent(wanted, address -> new Attempts());
            if (there.open.isEmpty()) {
                start(wanted, now);
            }
        }
        return null;
    }

    /** Returns why a greeting is of no use, or null. */
    private Failure judge(Dial dial) {
        Hello hello = dial.hello();
        if (!pool.trusts(dial.address(), hello) || goal.cluster != null && !goal.cluster.equals(hello.cluster())) {
            return Failure.notRun(SoeException.UNAVAILABLE, "it belongs to another cluster");
        }
        boolean newest = pool.noteTerm(hello.cluster(), hello.term());
        if (!newest || goal.cluster != null && hello.term() < goal.minTerm) {
            return Failure.notRun(SoeException.UNAVAILABLE, "its leader's term, " + hello.term() + ", is not new enough");
        }
        return null;
    }

    /** Returns the fallback once the better address has failed or had its time. */
    private Dial takeFallback(long now) {
        if (fallback == null || now < fallbackAt && !attempts.get(better).open.isEmpty()) {
            return null;
        }
        if (now >= fallbackAt) {
            pool.markUnreachable(better, now);
        }
        Dial chosen = fallback;
        fallback = null;
        return chosen;
    }
}
