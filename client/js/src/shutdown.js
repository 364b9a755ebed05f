// Takes a client out of service without failing a call.

/** @import { Session } from "./session.js" */
import { Op } from "./frame.js";

/** How long a provider stays after a resume before it logs out, so that callers can fetch the answers that it holds. */
const resendPeriod = 1000;
/** How long a shutdown without calls waits for a connection to log out on. Without one, the session ends when its grace period does. */
const logoutTimeout = 2000;
/** How long the router may keep a provider that logs out, for its callers to confirm its answers (failover rule 11). */
const confirmTimeout = 3000;

/**
 * @typedef {object} Work what a shutdown needs of its client
 * @property {boolean} provides whether it has services
 * @property {() => boolean} serving whether incoming calls or streams, or their handlers, have yet to finish
 * @property {() => boolean} calling whether outgoing calls, or streams of either direction, have yet to finish
 * @property {() => void} refuseCalls makes the user's further calls fail
 * @property {(condition: () => unknown) => Promise<void>} waitUntil also returns once the client is closed
 */

/**
 * Closes the window, waits for incoming and outgoing calls and streams, and logs out. It starts over on each new connection.
 * @param {Session} session
 * @param {Work} work
 */
export async function drain(session, { provides, serving, calling, refuseCalls, waitUntil }) {
  let lostAt = 0;
  const nothingToWaitFor = () => {
    if (session.status.state === "closed") return true;
    if (session.connection || calling()) return false;
    return session.status.session === 0 || (!serving() && performance.now() > lostAt + logoutTimeout);
  };
  session.window = 0;
  for (;;) {
    // Handlers may need to call out, so only a pure consumer stops taking calls at once.
    if (!provides) refuseCalls();
    lostAt = performance.now();
    await waitUntil(() => session.connection || nothingToWaitFor());
    const { connection } = session;
    if (!connection) return;
    /** @param {() => boolean} condition */
    const connectedUntil = async (condition) => {
      await waitUntil(() => session.connection !== connection || condition());
      return session.connection === connection;
    };
    try {
      if (provides) await connection.request(Op.window, { window: 0 });
      if (!(await connectedUntil(() => !serving()))) continue;
      refuseCalls();
      const resendPeriodOver = () => !provides || performance.now() > session.resumedAt + resendPeriod;
      if (!(await connectedUntil(() => !serving() && !calling() && resendPeriodOver()))) continue;
      await connection.request(Op.logout, { wait_ms: confirmTimeout });
      return;
    } catch {
      // A leader that refuses the logout may be about to send its clients to another, where a provider repeats it.
      // Without a quorum it cannot be committed, and the session's grace ends it instead.
      const [giveUpAt, { resumedAt }] = [performance.now() + (provides ? logoutTimeout : 0), session];
      const resumed = () => session.resumedAt !== resumedAt;
      if ((await connectedUntil(() => resumed() || performance.now() >= giveUpAt)) && !resumed()) return;
    }
  }
}
