// What large calls must do against a real cluster, in Node and in a page. Each check throws if it fails.

import { SoeError } from "../../src/index.js";
import { aborted, equal, eventually, fails, readText, withApp } from "./assert.js";

const maxPayload = 4 << 20;

/** Returns text of this many bytes, in which a piece that is lost or moved shows. */
const numbered = (size) => Array.from({ length: (size >> 10) + 1 }, (_, i) => `${i}`.padEnd(1024, ".")).join("").slice(0, size);

/** Returns a ReadableStream of more bytes than fit a frame. It then calls next, and by default stays open. */
function overLimit(next = () => {}, cancel = undefined) {
  return new ReadableStream({ start: (controller) => controller.enqueue(new Uint8Array(maxPayload + 1)), pull: next, cancel }, { highWaterMark: 0 });
}

const callText = async (soe, ...call) => readText(await soe.callLarge(...call));

/** The large services of the peer, which Go has too. */
export const largeServices = {
  "echo-large": ({ body }) => body,
  twice: async ({ body }) => {
    const text = await readText(body);
    return new Blob([text, text]);
  },
};

export const largeChecks = {
  async "bodies and answers on both sides of the limit pass between JavaScript and Go"(soe) {
    for (const size of [0, maxPayload / 2, maxPayload, maxPayload + 1]) {
      const text = numbered(size);
      equal([size, (await callText(soe, "go", "twice", new Blob([text]).stream())) === text + text], [size, true]);
      equal([size, await soe.invoke("go", "check-twice", size)], [size, "ok"]);
    }
    const text = numbered(maxPayload + 1);
    for (const body of [text, new Blob([text])]) equal((await callText(soe, "js", "echo-large", body)) === text, true);
  },

  async "large and plain services take each other's calls as far as they fit"(soe, config) {
    const posted = [];
    const settings = {
      services: { big: ({ headers }) => new Uint8Array(maxPayload + 1 + Object.keys(headers).length) },
      largeServices: {
        mail: async ({ body, delivery }) => {
          posted.push([await readText(body), delivery.attempt]);
          return overLimit((controller) => controller.close());
        },
      },
    };
    await withApp(soe, config, settings, async (app) => {
      equal((await callText(soe, app, "big")).length, maxPayload + 1);
      await fails(soe.call(app, "big"), "too_large", true);
      await fails(soe.call("js", "twice", new Uint8Array(maxPayload)), "too_large", true);
      equal([await soe.invoke("js", "twice", 1), await callText(soe, "go", "echo", "hi")], [11, "hi"]);

      let canceled = 0;
      for (const [to, service] of [[app, "big"], ["go", "echo"], ["js", "echo"]]) await fails(soe.callLarge(to, service, overLimit(undefined, () => void canceled++)), "too_large", false);
      equal(canceled, 3);
      await fails(soe.openStream("js", "twice"), "unsupported", false);
      equal(await soe.invoke("js", "twice", 1, { headers: { "soe-stream": "call" } }), 11);

      for (const text of ["a", "b"]) await soe.post(app, "mail", text, { orderKey: "k" });
      await eventually(() => posted.length === 2);
      equal(posted, [["a", 1], ["b", 1]]);
    });
  },

  async "a body or an answer that fails is never taken for whole"(soe, config) {
    const fail = (controller) => controller.error(new SoeError("disk", "unreadable"));
    let read;
    const largeServices = { early: () => new ReadableStream({ pull: fail }), late: () => overLimit(fail), store: ({ body }) => (read = readText(body)) };
    await withApp(soe, config, { largeServices }, async (app) => {
      await fails(soe.callLarge(app, "early"), "disk", true);
      await fails(readText(await soe.callLarge(app, "late")), "disk", true);
      await fails(soe.callLarge(app, "store", new ReadableStream({ pull: fail })), "bad_request", false);
      await fails(callText(soe, app, "store", overLimit(fail)), "bad_request", true);
      equal((await fails(read, "bad_request", true)).message, "reading the body: unreadable");
    });
  },

  async "a handler may answer before it has read the body, which is then canceled"(soe, config) {
    const largeServices = { enough: () => "enough", refuse: () => Promise.reject(new SoeError("full", "no room")) };
    await withApp(soe, config, { largeServices }, async (app) => {
      let canceled = 0;
      const body = () => overLimit(undefined, () => void canceled++);
      equal(await callText(soe, app, "enough", body()), "enough");
      await fails(callText(soe, app, "refuse", body()), "full", true);
      equal(canceled, 2);
    });
  },

  async "a cancel, a signal and a provider's silence each end a large call at both ends"(soe, config) {
    const reasons = [];
    const stall = ({ signal }) => {
      const canceled = Promise.withResolvers();
      reasons.push(Promise.all([aborted(signal), canceled.promise]).then(([code]) => code));
      return overLimit(undefined, canceled.resolve);
    };
    await withApp(soe, config, { largeServices: { stall } }, async (app) => {
      await (await soe.callLarge(app, "stall")).cancel();
      const stop = new AbortController();
      const read = readText(await soe.callLarge(app, "stall", "", { signal: stop.signal }));
      const waiting = soe.callLarge(app, "stall", new ReadableStream(), { signal: stop.signal });
      stop.abort();
      await Promise.all([fails(read, "canceled", true), fails(waiting, "canceled", false)]);
      await fails(readText(await soe.callLarge(app, "stall", "", { timeout: 2000 })), "deadline", true);
      equal(await Promise.all(reasons), ["canceled", "canceled", "deadline"]);
    });
  },

  async "a large call outlives its timeout while it waits for its body, and keeps its order key"(soe, config) {
    const events = [];
    const measure = async ({ body }) => {
      events.push("start");
      events.push((await readText(body)).length);
    };
    await withApp(soe, config, { largeServices: { measure } }, async (app) => {
      const slow = overLimit((controller) => new Promise((resolve) => setTimeout(resolve, 2500)).then(() => controller.close()));
      const answer = await soe.callLarge(app, "measure", slow, { timeout: 2000, orderKey: "k" });
      await Promise.all([readText(answer), soe.call(app, "measure", "hi", { orderKey: "k" })]);
      equal(events, ["start", maxPayload + 1, "start", 2]);
    });
  },
};
