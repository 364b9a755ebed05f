package io.github.soerouter.internal.session;

import java.lang.System.Logger;

/** The client's logger. A log's backend may block, so nothing is logged while the session's lock is held. */
public final class Log {
    public static final Logger LOGGER = System.getLogger("io.github.soerouter");

    private Log() {}
}
