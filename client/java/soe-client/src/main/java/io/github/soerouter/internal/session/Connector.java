package io.github.soerouter.internal.session;

import io.github.soerouter.SoeException;
import io.github.soerouter.internal.net.Address;
import io.github.soerouter.internal.net.AddressPool;
import io.github.soerouter.internal.net.Dial;
import io.github.soerouter.internal.net.LeaderSearch;
import io.github.soerouter.internal.net.MonotonicClock;
import io.github.soerouter.internal.net.Transports;
import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Failure;
import java.lang.System.Logger.Level;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.Condition;
import java.util.function.LongConsumer;
import java.util.stream.Collectors;

/** Decides when a client looks for a leader, and runs those searches on a thread of its own. */
final class Connector implements LeaderSearch.Client {
    /** How long one dial is given before the next address is dialled too, outside a crowd. */
    private static final long FIRST_LOGIN_STAGGER = 250;
    private static final long ENDPOINT_STAGGER = 100;
    private static final long RECHECK_INTERVAL = 20;
    /** A search that takes longer than this is no ordinary failover, so the user is told what happens at each address. */
    private static final long REPORT_AFTER = 2000;
    /** The pause after an unexpected failure, which gives a system that is out of threads a moment to recover. */
    private static final long ERROR_PAUSE = 250;

    final AddressPool pool;

    private final SessionConfig config;
    private final Supervisor supervisor;
    private final Session session;
    private final LongConsumer alarm;
    private final Condition wanted;
    /** The last failure at each address, for the error of a first login. */
    private final Map<Address, String> problems = new LinkedHashMap<>();
    /** Since when the connection has been missing or in doubt, or 0. */
    private long neededSince;
    /** The part of the leader's spread that this client waits, drawn anew each time. */
    private double spreadShare;
    /** No search starts before this time, after a failed login. */
    private long pausedUntil;
    /** Whether the present outage has been logged. */
    private boolean warned;
    private boolean stopped;

    Connector(SessionConfig config, Supervisor supervisor, Session session, LongConsumer alarm) {
        this.config = config;
        this.supervisor = supervisor;
        this.session = session;
        this.alarm = alarm;
        this.pool = new AddressPool(config.seeds());
        this.wanted = session.lock.newCondition();
        config.seeds().forEach(seed -> problems.put(seed,
                "no leader has answered" + (seed.isGateway() ? "" : ", or this is not a node's client port")));
    }

    void start() {
        Thread thread = new Thread(this::searchLoop, "soe-connector");
        thread.setDaemon(true);
        thread.start();
    }

    /** Ends the searches. The thread ends once this has been called without a connection. */
    void stop() {
        stopped = true;
        wanted.signal();
    }

    /** Has the next search start after a pause, and drops the wait for the leader's spread. */
    void pauseInsteadOfSpread(long millis, long now) {
        pausedUntil = now + millis;
        neededSince = now;
        spreadShare = 0;
        alarm.accept(now);
    }

    /** Has the next search start after a pause, or after the wait for the leader's spread if that ends later. */
    void pauseBesideSpread(long millis, long now) {
        pausedUntil = now + millis;
    }

    /** Starts a search if one is due. */
    void tick(long now) {
        if (!supervisor.needsLeader(now)) {
            neededSince = 0;
            warned = false;
            return;
        }
        if (neededSince == 0) {
            neededSince = now;
            spreadShare = ThreadLocalRandom.current().nextDouble();
        }
        if (goal(now) != null) {
            wanted.signal();
        } else {
            // A new call may make the client active, and so shorten its wait.
            alarm.accept(Math.max(pausedUntil, now + RECHECK_INTERVAL));
        }
    }

    /** Returns since when a leader has been needed. */
    long searchingSince(long now) {
        return neededSince == 0 ? now : neededSince;
    }

    /** Notes a successful login, after which earlier problems are of no interest. */
    void onLogin(Address address) {
        pool.onLogin(address);
        problems.clear();
    }

    /** Notes what happened at an address. */
    void noteProblem(Address address, Failure failure) {
        if (problems.containsKey(address) || problems.size() < 64) {
            problems.put(address, failure.is(SoeException.UNAVAILABLE) ? failure.message() : failure.code() + ": " + failure.message());
        }
    }

    String describeProblems() {
        return problems.entrySet().stream().map(at -> at.getKey() + ": " + at.getValue()).collect(Collectors.joining("; "));
    }

    @Override
    public LeaderSearch.Goal goal() {
        return session.lock.get(this::goal);
    }

    @Override
    public void onDialFailed(Address address, Failure failure, boolean atSeed, boolean everywhere) {
        session.lock.run(now -> {
            noteProblem(address, failure);
            if (failure.is(SoeException.BANNED) && atSeed || failure.is(SoeException.LIMIT) && everywhere) {
                supervisor.onDialRefused(failure, now);
            } else if (supervisor.connectedCluster() == null && neededSince != 0 && now - neededSince >= REPORT_AFTER) {
                reportProblems();
            }
        });
    }

    private void reportProblems() {
        String message = "no leader was reached: " + describeProblems();
        supervisor.report(Failure.notRun(SoeException.UNAVAILABLE, message));
        if (!warned && !stopped) {
            warned = true;
            session.lock.workers().defer(() -> Log.LOGGER.log(Level.WARNING, "The SOE client keeps trying, but " + message));
        }
    }

    private LeaderSearch.Goal goal(long now) {
        long spread = session.liveness.spread(session.isActive(now));
        long grace = config.graceMillis() == 0 ? Long.MAX_VALUE : config.graceMillis();
        long startAt = Math.max(pausedUntil, neededSince + (long) (spreadShare * Math.min(spread, grace / 3)));
        if (stopped || neededSince == 0 || now < startAt || !supervisor.needsLeader(now)) {
            return null;
        }
        AppAddress self = supervisor.self();
        boolean first = supervisor.isFirstLogin();
        long stagger = first ? FIRST_LOGIN_STAGGER : Math.max(Math.min(spread * 3 / 2, grace / 2), self.isNamed() ? ENDPOINT_STAGGER : 0);
        return new LeaderSearch.Goal(self, first, supervisor.connectedCluster(), supervisor.minTerm(now), stagger);
    }

    private void searchLoop() {
        Transports transports = new Transports(config.tls());
        while (session.lock.get(now -> awaitGoal())) {
            Dial dial = null;
            try {
                dial = new LeaderSearch(pool, transports, this).run();
                logIn(dial);
            } catch (InterruptedException | RuntimeException | OutOfMemoryError e) {
                // Only closing the client ends this thread, since nothing else would reconnect.
                if (dial != null) {
                    dial.close();
                }
                Log.LOGGER.log(Level.ERROR, "The SOE client failed in its search for a leader, and tries again", e);
                session.lock.run(now -> pauseInsteadOfSpread(ERROR_PAUSE, now));
            }
        }
        // The last connection outlives the search, to carry the logout.
        session.lock.run(now -> {
            while (supervisor.connectedCluster() != null) {
                wanted.awaitUninterruptibly();
            }
        });
        transports.close();
    }

    private void logIn(Dial dial) {
        if (dial != null) {
            session.lock.run(now -> supervisor.logIn(dial, now));
        }
    }

    private boolean awaitGoal() {
        while (!stopped && goal(MonotonicClock.now()) == null) {
            wanted.awaitUninterruptibly();
        }
        return !stopped;
    }
}
