/**
 * Calls and provides services through an SOE cluster. Start at {@link io.github.soerouter.SoeClient}.
 *
 * <p>A call runs at most once, unless its service is idempotent, and the failure of a router alone fails no call whose
 * deadline outlasts it. So a call needs no retry loop. When one fails, {@link io.github.soerouter.SoeException#maybeRan}
 * says whether it is safe to make again.
 *
 * <p>The packages under {@code internal} are not API, and change in any release. Later releases may add methods to the
 * interfaces that only this library implements: {@code SoeClient}, {@code SoeStream}, {@code Request} and {@code PresenceWatch}.
 */
package io.github.soerouter;
