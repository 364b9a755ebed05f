// Each tab logs in as the endpoint USER@APP, with a key from the backend.
//
// A message is posted to its recipient's queue, where it waits while they are away. One of their tabs takes it, and
// broadcasts a copy to all of that user's tabs. The sender's tabs get a copy in the same way.

/** @import { Message } from "./view.js" */
import { connect, json, SoeError } from "soe-client";
import * as view from "./view.js";

/**
 * Asks the backend for a key, and shows the sign-in form if it does not know this browser.
 * @param {AbortSignal} [signal]
 * @returns {Promise<{name: string, key: string, gateways: string[]}>}
 */
async function fetchKey(signal) {
  const response = await fetch("key", { method: "POST", signal });
  if (response.status === 401) view.showSignIn();
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function start() {
  const { name, key, gateways } = await fetchKey();
  const connecting = connect({
    seeds: gateways,
    key,
    renewKey: async (signal) => {
      const renewed = await fetchKey(signal);
      // Somebody else has signed in, in another tab.
      if (renewed.name !== name) location.reload();
      return renewed.key;
    },
    onStatus: ({ state }) => view.showConnected(state === "connected"),
    services: {
      // The router has verified who the sender is, so the message itself does not say.
      "chat.message": json(async (/** @type {{id: string, text: string}} */ { id, text }, { caller, callerEndpoint: from, delivery }) => {
        // Messages that have waited can come before connect has returned.
        const soe = await connecting;
        const [me = "", app = ""] = soe.address.split("@");
        if (caller !== app || !from) throw new SoeError("not_authorized", "only the users of this chat may send messages");
        await showInAllTabs({ id: String(id), from, to: me, text: String(text), at: Number(delivery?.posted ?? Date.now()) });
      }),
      "chat.copy": json(async (/** @type {Message} */ message, { callerAddress }) => {
        if (callerAddress !== (await connecting).address) throw new SoeError("not_authorized", "only a user's own tabs may send copies");
        view.showMessage(message);
      }),
    },
  });

  /** @param {Message} message */
  async function showInAllTabs(message) {
    const soe = await connecting;
    view.showMessage(message);
    // A tab that is frozen does not answer, and must not hold up the next message for long.
    await soe.broadcast(soe.address, "chat.copy", JSON.stringify(message), { timeout: 2000 }).catch(console.warn);
  }

  const soe = await connecting;
  const [me = "", app = ""] = soe.address.split("@");
  // Without this, a user who has closed the tab would count as online until the session's grace ends.
  addEventListener("pagehide", () => soe.close());
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

  view.showChat(me, async (to, text) => {
    const id = crypto.randomUUID();
    await soe.post(`${to}@${app}`, "chat.message", JSON.stringify({ id, text }), { orderKey: me });
    void showInAllTabs({ id, from: me, to, text, at: Date.now() });
  });
  await followPresence(soe, app);
}

/**
 * Lists the app's endpoints, and then shows each change, until the client is closed.
 * @param {import("soe-client").Client} soe
 * @param {string} app
 */
async function followPresence(soe, app) {
  while (soe.status.state !== "closed") {
    try {
      let page = await soe.listEndpoints(app);
      const { revision } = page;
      const people = new Map(page.endpoints.map((person) => [person.name, person]));
      while (page.after) {
        page = await soe.listEndpoints(app, { after: page.after });
        for (const person of page.endpoints) people.set(person.name, person);
      }
      view.showPeople([...people.values()]);
      for await (const person of soe.watchEndpoints(app, revision)) view.showPeople([...people.set(person.name, person).values()]);
    } catch (error) {
      // After "revision_gone", or a time without a session, the list is read again.
      console.warn(error);
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
}

start().catch(view.showError);
