package io.github.soerouter.internal.session;

import io.github.soerouter.SoeException;
import io.github.soerouter.internal.net.Address;
import io.github.soerouter.internal.net.AddressBook;
import io.github.soerouter.internal.net.Dial;
import io.github.soerouter.internal.net.LeaderSearch;
import io.github.soerouter.internal.net.MonotonicClock;
import io.github.soerouter.internal.net.Transports;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Party;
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

    final AddressBook book;

    private final SessionConfig config;
    private final Supervisor supervisor;
    private final Session session;
    private final LongConsumer alarm;
    private final Condition wanted;
    /** The last failure at each address, for the error of a first login. */
    private final Map<Address, String> problems = new LinkedHashMap<>();
    /** Since when the connection has been missing or in doubt, or 0. */
    private long troubleSince;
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
        this.book = new AddressBook(config.seeds());
        this.wanted = session.lock.newCondition();
        config.seeds().forEach(seed -> problems.put(seed, "no leader has answered"));
    }

    void start() {
        Thread thread = new Thread(this::searchLoop, "soe-connector");
        thread.setDaemon(true);
        thread.start();
    }

    void stop() {
        stopped = true;
        wanted.signal();
    }

    /** Has the next search start after a pause, without any spread. */
    void pause(long millis, long now) {
        pausedUntil = now + millis;
        troubleSince = now;
        spreadShare = 0;
        alarm.accept(now);
    }

    /** Has the next search start no earlier than after a pause, beside the spread. */
    void holdOff(long millis, long now) {
        pausedUntil = now + millis;
    }

    /** Starts a search if one is due. */
    void tick(long now) {
        if (!supervisor.needsLeader(now)) {
            troubleSince = 0;
            warned = false;
            return;
        }
        if (troubleSince == 0) {
            troubleSince = now;
            spreadShare = ThreadLocalRandom.current().nextDouble();
        }
        if (goal(now) != null) {
            wanted.signal();
        } else {
            // A new call may make the client active, and so shorten its wait.
            alarm.accept(Math.max(pausedUntil, now + RECHECK_INTERVAL));
        }
    }

    /** Notes a successful login, after which earlier problems are of no interest. */
    void onLogin(Address address) {
        book.onLogin(address);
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
            } else if (supervisor.connectedCluster() == null && troubleSince != 0 && now - troubleSince >= REPORT_AFTER) {
                reportProblems();
            }
        });
    }

    private void reportProblems() {
        String message = "no leader was reached: " + describeProblems();
        supervisor.report(Failure.notRun(SoeException.UNAVAILABLE, message));
        if (!warned && !stopped) {
            warned = true;
            session.lock.dispatcher().defer(() -> Log.LOGGER.log(Level.WARNING, "The SOE client keeps trying, but " + message));
        }
    }

    private LeaderSearch.Goal goal(long now) {
        long spread = session.liveness.spread(session.isActive(now));
        long grace = config.graceMillis() == 0 ? Long.MAX_VALUE : config.graceMillis();
        long startAt = Math.max(pausedUntil, troubleSince + (long) (spreadShare * Math.min(spread, grace / 3)));
        if (stopped || troubleSince == 0 || now < startAt || !supervisor.needsLeader(now)) {
            return null;
        }
        Party self = supervisor.self();
        boolean first = supervisor.isFirstLogin();
        long stagger = first ? FIRST_LOGIN_STAGGER : Math.max(Math.min(spread * 3 / 2, grace / 2), self.isNamed() ? ENDPOINT_STAGGER : 0);
        return new LeaderSearch.Goal(self, first, supervisor.connectedCluster(), supervisor.term(), stagger);
    }

    private void searchLoop() {
        Transports transports = new Transports(config.tls());
        while (session.lock.get(now -> awaitGoal())) {
            try {
                Dial dial = new LeaderSearch(book, transports, this).run();
                if (dial != null) {
                    session.lock.run(now -> supervisor.logIn(dial, now));
                }
            } catch (InterruptedException | OutOfMemoryError e) {
                // Only closing the client ends this thread. A system that is out of threads gets a moment to recover.
                session.lock.run(now -> pause(1000, now));
            }
        }
    }

    private boolean awaitGoal() {
        while (!stopped && goal(MonotonicClock.now()) == null) {
            wanted.awaitUninterruptibly();
        }
        return !stopped;
    }
}
