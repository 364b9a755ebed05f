package io.github.soerouter.internal.session;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.github.soerouter.SoeException;
import io.github.soerouter.Status;
import io.github.soerouter.internal.calls.Provider;
import io.github.soerouter.internal.net.Backoff;
import io.github.soerouter.internal.net.Dial;
import io.github.soerouter.internal.net.MonotonicClock;
import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Credentials;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Frame;
import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Header;
import io.github.soerouter.internal.wire.Hello;
import io.github.soerouter.internal.wire.Json;
import io.github.soerouter.internal.wire.Login;
import io.github.soerouter.internal.wire.Wire;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.Function;

/** Keeps a session connected. It logs in, acts on refusals and GOAWAY, and starts a new session when the old one is over. */
public final class Supervisor implements Connection.Listener, Keys.Owner {
    /** An unanswered login makes the client look for a newer leader after this time, and is given up after the timeout. */
    private static final long LOGIN_REPLY_TIMEOUT = 500;
    private static final long LOGIN_TIMEOUT = 10_000;
    private static final long RESUME_TIMEOUT = 3000;
    /** A connection that lasted this long was no failed attempt, so the next one is made without a pause. */
    private static final long STABLE_TIME = 1000;
    private static final Set<String> ENDS_SESSION = Set.of("expired", "kicked", "session_expired");
    private static final Set<String> REFUSES_KEY = Set.of(SoeException.BAD_CREDENTIALS, SoeException.REVOKED, SoeException.KEY_EXPIRED);
    private static final Set<String> TRANSIENT = Set.of(SoeException.UNAVAILABLE, SoeException.OVERLOADED);

    private final SessionConfig config;
    private final SessionLock lock = new SessionLock();
    private final Ticker ticker = new Ticker(lock);
    private final Session session;
    private final Keys keys;
    private final Connector connector;
    private final Departure departure;
    private final StatusReporter reporter;
    /** Completes at the first login, or fails with the reason why there will be none. No user's action depends on it. */
    private final CompletableFuture<Void> firstLogin = new CompletableFuture<>();

    private String token = Credentials.randomText();
    /** The session's latest login, or null while there is no session. */
    private Login login;
    /** The connection, or null. It carries the session once {@code loggedIn} is set. */
    private Connection connection;
    private boolean loggedIn;
    private long connectedAt;
    private long term;
    private String leader = "";
    /** Whether the node has said that it has no leader. */
    private boolean leaderless;
    /** How many attempts in a row have failed. */
    private int failures;
    private boolean closed;

    /** Makes a client's session, and gives it to {@code runner} to get what starts its handlers. */
    public Supervisor(SessionConfig config, Function<Session, Provider.Runner> runner) {
        this.config = config;
        this.session = new Session(config, lock, ticker::wakeAt, runner);
        this.keys = new Keys(config, session, ticker::wakeAt, this, MonotonicClock.now());
        this.connector = new Connector(config, this, session, ticker::wakeAt);
        this.departure = new Departure(this, session, config.provides(), ticker::wakeAt);
        this.reporter = new StatusReporter(config.listeners(), lock.workers());
    }

    /** Starts the threads, and returns the result of the first login. */
    public Future<Void> start() {
        ticker.start(this::tick);
        connector.start();
        return firstLogin;
    }

    /** Returns the session's tables. */
    public Session session() {
        return session;
    }

    /** Returns what ends the client. */
    public Departure departure() {
        return departure;
    }

    /** Returns the status. It needs no lock. */
    public Status status() {
        return reporter.status();
    }

    /** Says what has happened at each address. */
    public String describeProblems() {
        return lock.get(now -> keys.current() == null ? "renewKey has not returned" : connector.describeProblems());
    }

    @Override
    public long sessionId() {
        return login.session();
    }

    AppAddress self() {
        return keys.self();
    }

    boolean isFirstLogin() {
        return !firstLogin.isDone();
    }

    /** Returns the cluster of the present connection, or null. */
    String connectedCluster() {
        return connection == null ? null : connection.dial.hello().cluster();
    }

    /** Returns the lowest term of a leader that is worth leaving the present connection for. */
    long minTerm(long now) {
        return loggedIn && session.liveness.isReplaceable(session.isActive(now), connector.searchingSince(now), now) ? term : term + 1;
    }

    /** Returns the connection that carries the session, or null. */
    FrameWriter output() {
        return loggedIn ? connection.out : null;
    }

    boolean hasSession() {
        return login != null;
    }

    /** Tells whether the connection is missing, or in enough doubt to look for a newer leader. */
    boolean needsLeader(long now) {
        if (closed || connection == null) {
            return !closed && !keys.isAwaited();
        }
        return leaderless || (loggedIn ? session.liveness.isSuspect(now) : now >= connectedAt + loginReplyTimeout());
    }

    /** Logs in on a connection that a search has found, after it has let go of the old one (failover rule 1). */
    void logIn(Dial dial, long now) {
        Hello hello = dial.hello();
        if (!needsLeader(now) || !connector.pool.noteTerm(hello.cluster(), hello.term())
                || connection != null && hello.term() < minTerm(now)) {
            dial.close();
            return;
        }
        // Signing comes first, so that its failure leaves no connection that nobody reads.
        byte[] request = Json.encode(loginRequest(hello));
        boolean sameLeader = connection != null && hello.term() == term;
        if (sameLeader) {
            session.liveness.onReplaced(now);
        }
        disconnect(Failure.notRun(SoeException.UNAVAILABLE, sameLeader ? "the connection has gone silent" : "there is a new leader"), now);
        connection = new Connection(dial, lock, this);
        connectedAt = now;
        term = hello.term();
        String missing = keys.self().isNamed() ? Wire.ENDPOINTS : config.needsSteering() ? Wire.STEERING : null;
        if (missing != null && !hello.features().contains(missing)) {
            onLoginRefused(Login.lacks(missing), 0, now);
            return;
        }
        connection.out.control(Wire.LOGIN, Wire.REQUEST, 1, request);
        connection.start();
        ticker.wakeAt(now);
    }

    /** Takes a refusal that came before any greeting. */
    void onDialRefused(Failure failure, long now) {
        if (connection == null && !closed) {
            onLoginRefused(failure, 0, now);
        }
    }

    @Override
    public void onKeyForLogin(Failure failure, long now) {
        if (keys.current() == null) {
            close(failure, now);
        } else if (failure == null) {
            connector.pauseInsteadOfSpread(0, now);
        }
        ticker.wakeAt(now);
    }

    @Override
    public void onBytes(long now) {
        session.liveness.onBytes(now);
    }

    @Override
    public void onFrame(Frame frame, long now) throws ProtocolException {
        Header header = frame.header();
        if (header.serviceId() == Wire.LOGOUT - 1) {
            departure.onLogoutAnswer(header.kind() == Wire.RESPONSE, now);
        } else if (closed) {
            // The calls are forgotten, so a PROBE must not be answered any more.
            return;
        } else if (header.kind() == Wire.NOTICE && header.isControl()) {
            onNotice(header.serviceId(), frame.body(), now);
        } else if (loggedIn) {
            session.onFrame(frame, now);
        } else if (header.serviceId() == Wire.LOGIN - 1) {
            JsonNode answer = Json.parse(frame.body());
            if (header.kind() == Wire.RESPONSE) {
                onLogin(answer, now);
            } else {
                onLoginRefused(Failure.of(answer), answer.path("retry_after_ms").asLong(), now);
            }
        }
    }

    @Override
    public void afterFrames(long now) {
        session.watchRequests(now);
    }

    @Override
    public void onLost(Failure reason, long now) {
        if (closed) {
            terminate();
            return;
        }
        connector.noteProblem(connection.dial.address(), reason);
        failures = loggedIn && now - connectedAt >= STABLE_TIME ? 0 : failures + 1;
        connector.pauseBesideSpread(failures < 2 ? 0 : Backoff.pause(10, 500, failures - 2), now);
        disconnect(reason, now);
        connector.tick(now);
    }

    /** Ends the client: nothing is started or answered from now on. The connection stays until {@link #terminate}. */
    void stop(Failure error, long now) {
        if (closed) {
            return;
        }
        closed = true;
        Failure reason = error != null ? error : Departure.CLOSED;
        session.failAll(reason, now);
        session.end(reason, now);
        session.detach(now);
        connector.stop();
        reporter.set(Status.State.CLOSED, null, leader, error);
        firstLogin.completeExceptionally(reason.withMaybeRan(false).toException());
    }

    /** Releases the connection and the threads of a client that has stopped. */
    void terminate() {
        disconnect(null, MonotonicClock.now());
        connector.stop();
        ticker.stop();
        lock.workers().retire();
        departure.onTerminated();
    }

    /** Ends the client at once, with an error if that is not null. */
    void close(Failure error, long now) {
        stop(error, now);
        terminate();
    }

    private void tick(long now) {
        if (!closed) {
            session.tick(now);
            keys.tick(now);
            checkConnection(now);
            connector.tick(now);
        }
        departure.tick(now);
    }

    private void checkConnection(long now) {
        if (connection == null) {
            return;
        }
        boolean quickResume = login != null && session.liveness.spread(false) == 0;
        long loginDeadline = connectedAt + (quickResume ? RESUME_TIMEOUT : LOGIN_TIMEOUT);
        if (loggedIn ? session.liveness.isDead(session.isActive(now), now) : now >= loginDeadline) {
            connector.pool.demote(connection.dial.address());
            onLost(Failure.notRun(SoeException.UNAVAILABLE, "the router has gone silent"), now);
        } else if (!loggedIn) {
            ticker.wakeAt(now < connectedAt + loginReplyTimeout() ? connectedAt + loginReplyTimeout() : loginDeadline);
        }
    }

    private long loginReplyTimeout() {
        return login == null ? RESUME_TIMEOUT : LOGIN_REPLY_TIMEOUT + 2 * session.liveness.spread(false);
    }

    private JsonNode loginRequest(Hello hello) {
        AppAddress self = keys.self();
        ObjectNode request = config.login().deepCopy().put("app", self.app()).put("token", token).put("resume", login != null)
                .put("signature", keys.current().signLogin(self, hello.nonce())).put("window", session.window);
        if (self.isNamed()) {
            request.put("endpoint", self.endpoint());
        }
        if (keys.current().certificate() != null) {
            request.put("certificate", keys.current().certificate().text());
        }
        return request;
    }

    private void onLogin(JsonNode answer, long now) throws ProtocolException {
        Login granted = Login.of(answer, connection.dial.hello().features());
        if (login != null && login.session() != granted.session()) {
            throw new ProtocolException("the router resumed another session");
        }
        if (login != null) {
            departure.onResume(now);
        }
        login = granted;
        loggedIn = true;
        leader = connection.dial.hello().node();
        connection.dial.reader().allowPayload(granted.maxPayload());
        connector.onLogin(connection.dial.address());
        keys.onLogin(now);
        session.refusal = departure.refusal();
        session.attach(connection.out, granted, answer, now);
        reporter.set(Status.State.CONNECTED, login, leader, null);
        firstLogin.complete(null);
        connector.tick(now);
    }

    private void onLoginRefused(Failure failure, long retryAfter, long now) {
        if (connection != null) {
            connector.noteProblem(connection.dial.address(), failure);
            connector.pool.demote(connection.dial.address());
        }
        disconnect(failure, now);
        if (REFUSES_KEY.contains(failure.code()) && keys.canRenew()) {
            // The token stays, since the session may still exist, and a new one could replace a newer login.
            replaceKey(failure, now);
        } else if (retryAfter > 0) {
            connector.pauseInsteadOfSpread(Backoff.between(retryAfter, retryAfter * 3 / 2), now);
        } else if (isFirstLogin() && !TRANSIENT.contains(failure.code())) {
            close(failure, now);
        } else if (endsSession(failure)) {
            onSessionEnded(failure, now);
        } else {
            connector.pauseInsteadOfSpread(Backoff.pause(20, login != null ? 500 : 3000, failures++), now);
            report(failure);
        }
    }

    private void onNotice(int code, ByteBuffer bytes, long now) throws ProtocolException {
        if (code == Wire.GOAWAY) {
            onGoAway(Json.parse(bytes), now);
        } else if (code == Wire.RENEW) {
            keys.onRotation(Json.parse(bytes), now);
        } else if (code == Wire.LEADER && loggedIn) {
            JsonNode notice = Json.parse(bytes);
            term = Math.max(term, notice.path("term").asLong());
            leader = notice.path("node").asText();
            leaderless = false;
            connector.pool.noteTerm(connectedCluster(), term);
            connector.pool.learnLeader(notice.path("leader").asText());
            session.onNewLeader((int) notice.path("epoch").asLong(), now);
            departure.onResume(now);
            reporter.set(Status.State.CONNECTED, login, leader, null);
        }
    }

    private void onGoAway(JsonNode notice, long now) {
        Failure reason = Failure.of(notice);
        if (reason.is(Wire.NO_LEADER)) {
            leaderless = true;
            connector.tick(now);
        } else if (endsSession(reason) && !loggedIn) {
            onLoginRefused(reason, 0, now);
        } else if (endsSession(reason)) {
            disconnect(reason, now);
            onSessionEnded(reason, now);
        } else if (notice.has("placement")) {
            connector.pool.learnPlacement(Hello.Place.listOf(notice.get("placement")));
            connector.pool.demote(connection.dial.address());
            disconnect(reason, now);
            connector.pauseInsteadOfSpread(0, now);
        } else {
            onLost(reason, now);
        }
    }

    private static boolean endsSession(Failure reason) {
        return ENDS_SESSION.contains(reason.code()) || REFUSES_KEY.contains(reason.code()) || reason.is(SoeException.BANNED)
                || reason.is(SoeException.REPLACED);
    }

    private void onSessionEnded(Failure reason, long now) {
        login = null;
        token = Credentials.randomText();
        session.end(reason, now);
        if (reason.is(SoeException.REPLACED) || reason.is(SoeException.KEY_EXPIRED) && !keys.canRenew()) {
            close(reason, now);
        } else if (ENDS_SESSION.contains(reason.code())) {
            connector.pauseInsteadOfSpread(0, now);
            report(reason);
        } else if (REFUSES_KEY.contains(reason.code()) && keys.canRenew()) {
            replaceKey(reason, now);
        } else {
            enterRefusedState(reason, now);
        }
    }

    private void replaceKey(Failure reason, long now) {
        if (keys.onRefused(now)) {
            report(reason);
        } else if (isFirstLogin()) {
            close(reason, now);
        } else {
            enterRefusedState(reason, now);
        }
    }

    private void enterRefusedState(Failure reason, long now) {
        session.failAll(reason, now);
        connector.pauseInsteadOfSpread(Backoff.between(1500, 3000), now);
        reporter.set(Status.State.REFUSED, login, leader, reason);
    }

    /** Reports why the client is not connected. One that is refused stays so until it has logged in. */
    void report(Failure reason) {
        if (!closed && !isFirstLogin() && status().state() != Status.State.REFUSED) {
            reporter.set(Status.State.RECONNECTING, login, leader, reason);
        }
    }

    private void disconnect(Failure reason, long now) {
        if (connection == null) {
            return;
        }
        connection.close();
        connection = null;
        leaderless = false;
        if (loggedIn) {
            loggedIn = false;
            session.detach(now);
            departure.onDisconnect();
            report(reason);
        }
    }
}
