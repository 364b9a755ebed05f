package io.github.soerouter.internal.wire;

/** The numbers and feature names of the protocol. */
public final class Wire {
    // The kinds of frame.
    public static final int REQUEST = 1;
    public static final int RESPONSE = 2;
    public static final int ERROR = 3;
    public static final int CANCEL = 4;
    public static final int NOTICE = 5;
    public static final int OPEN = 6;
    public static final int STREAM = 7;

    // The flags of a frame.
    public static final int NAMED = 0x08;
    public static final int RETRY = 0x10;
    public static final int WAIT = 0x20;
    public static final int DURABLE = 0x40;

    // The codes of control requests and notices. An answer has its request's code less one.
    public static final int HELLO = -1;
    public static final int LOGIN = -2;
    public static final int LOGOUT = -4;
    public static final int RELOAD = -6;
    public static final int HEARTBEAT = -8;
    public static final int WINDOW = -10;
    public static final int PROBE = -12;
    public static final int GOAWAY = -14;
    public static final int LEADER = -15;
    public static final int RENEW = -20;
    public static final int PRESENCE = -22;
    public static final int WATCH = -24;
    public static final int UNSENT = -26;
    public static final int LAST_CONTROL_CODE = -100;

    // The features that a leader may have.
    public static final String STREAMS = "streams";
    public static final String ENDPOINTS = "endpoints";
    public static final String EXPIRY = "expiry";
    public static final String STEERING = "steering";

    /** The only code of GOAWAY that leaves the connection open. */
    public static final String NO_LEADER = "no_leader";
    /** The ToSn of a broadcast to endpoints. */
    public static final int BROADCAST_SN = 255;
    public static final long MAX_TIMEOUT_MILLIS = 3_600_000;
    public static final byte[] EMPTY = {};

    /** The bytes that Length counts in a frame without a body. */
    static final int MIN_LENGTH = 15;
    static final short LIMITER = 0x0D0A;

    private Wire() {}

    /** Returns the id that users see for a call. */
    public static String callId(long caller, int messageId) {
        return caller + "-" + Integer.toUnsignedString(messageId);
    }
}
