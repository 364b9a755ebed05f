// What streams must do against a real cluster, in Node and in a page. Each check throws if it fails.

import { json, jsonStream, messages, SoeError } from "../../src/index.js";
import { aborted, equal, eventually, fails, readText, withApp } from "./assert.js";

/** Sends text as all of a stream's bytes, and returns what comes back. */
async function exchange(stream, text) {
  const [, answer] = await Promise.all([new Blob([text]).stream().pipeTo(stream.writable), readText(stream.readable)]);
  return answer;
}

export const echo = ({ readable, writable }) => readable.pipeTo(writable);

export const streamChecks = {
  async "a stream is answered after its half-close, by Go and by the client itself"(soe) {
    const text = "é".repeat(1 << 20);
    for (const app of ["go", "js"]) equal((await exchange(await soe.openStream(app, "echo"), text)) === text, true);
  },

  async "a thousand streams are open at once"(soe) {
    const streams = await Promise.all(Array.from({ length: 1000 }, () => soe.openStream("go", "echo")));
    equal(await Promise.all(streams.map((stream, i) => exchange(stream, `${i}`))), streams.map((_, i) => `${i}`));
  },

  async "an opening fails as a call does"(soe, config) {
    await fails(soe.openStream("absent", "x"), "not_found", false);
    await fails(soe.openStream("go", "refuse"), "unsupported", false);
    await fails(soe.openStream("js", "work"), "unsupported", false);
    await fails(soe.call("js", "echo"), "unsupported", false);
    await fails(soe.openStream("go", "echo", { signal: AbortSignal.abort() }), "canceled", false);
    await withApp(soe, config, {}, (_, client) => fails(client.openStream("js", "echo"), "not_authorized", false));
  },

  async "a stream's handler knows its caller, and shares its name with a handler of calls"(soe, config) {
    const streams = { who: jsonStream((_, { caller, headers, orderKey, service }) => [{ caller, headers, orderKey, service }]) };
    await withApp(soe, config, { streams, services: { who: json(() => "call") } }, async (app) => {
      const seen = await Array.fromAsync(soe.invokeStream(app, "who", null, { headers: { a: "ü" }, orderKey: "k" }));
      equal([seen, await soe.invoke(app, "who")], [[{ caller: "js", headers: { a: "ü" }, orderKey: "k", service: "who" }], "call"]);
    });
  },

  async "messages and the error after them pass between JavaScript and Go"(soe) {
    // The longer request does not fit an OPEN.
    for (const padding of ["", "x".repeat(200_000)]) {
      const got = [];
      const loop = async () => {
        for await (const n of soe.invokeStream("go", "count", { to: 3, padding })) got.push(n);
      };
      equal([(await fails(loop(), "out_of_numbers", true)).message, got], ["3 is all", [1, 2, 3]]);
    }
    const { Numbers, Error: { Code, Message, MaybeRan } } = await soe.invoke("go", "count-at", "js");
    equal([Numbers, Code, Message, MaybeRan], [[1, 2, 3], "out_of_numbers", "3 is all", true]);

    const channel = messages(await soe.openStream("go", "echo"));
    await channel.send({ a: 1 });
    equal(await channel.receive(), { a: 1 });
    await channel.closeWrite();
    equal(await Array.fromAsync(channel), []);
  },

  async "leaving a loop, its signal, and an abort each reach the handler"(soe, config) {
    const reasons = [];
    const streams = {
      once: jsonStream(async function* (_, { signal }) {
        reasons.push(aborted(signal));
        yield 1;
        await reasons.at(-1);
      }),
    };
    await withApp(soe, config, { streams }, async (app) => {
      for await (const n of soe.invokeStream(app, "once")) if (n === 1) break;
      const stop = new AbortController();
      const loop = soe.invokeStream(app, "once", null, { signal: stop.signal });
      await loop.next();
      const next = loop.next();
      stop.abort();
      await fails(next, "canceled", true);

      const stream = await soe.openStream(app, "once");
      const channel = messages(stream);
      await channel.send(null);
      await channel.receive();
      stream.abort(new SoeError("bored", "enough"));
      equal(await Promise.all(reasons), ["canceled", "canceled", "bored"]);
    });
  },

  async "a stream that is not read holds up its writer, and no call or other stream"(soe, config) {
    await withApp(soe, config, { streams: { deaf: ({ signal }) => aborted(signal), echo }, services: { ping: () => {} } }, async (app) => {
      const stream = await soe.openStream(app, "deaf");
      const write = fails(stream.writable.getWriter().write(new Uint8Array(65537)), "canceled", true);
      await soe.call(app, "ping");
      equal(await exchange(await soe.openStream(app, "echo"), "hi"), "hi");
      stream.abort();
      await write;
    });
  },

  async "maxStreams bounds both ends, and a stream that is over frees its place"(soe, config) {
    await withApp(soe, config, { maxStreams: 1, streams: { echo } }, async (app, client) => {
      for (const open of [() => client.openStream("go", "echo"), () => soe.openStream(app, "echo")]) {
        const first = await open();
        await fails(open(), "overloaded", false);
        await exchange(first, "hi");
        await eventually(() => open().then((stream) => exchange(stream, "hi"), () => false));
      }
    });
  },

  async "shutdown waits for open streams and their handlers, and takes no new one"(soe, config) {
    let handlerReturned = false;
    const slow = async (stream) => {
      await echo(stream);
      stream.close();
      await new Promise((resolve) => setTimeout(resolve, 200));
      handlerReturned = true;
    };
    await withApp(soe, config, { streams: { slow } }, async (app, client) => {
      const [incoming, outgoing] = [await soe.openStream(app, "slow"), await client.openStream("go", "echo")];
      const stopped = client.shutdown();
      // This answer shows that the router has read the request that closes the window.
      await client.call("go", "echo");
      await client.call("go", "echo");
      equal(await soe.openStream(app, "slow", { timeout: 100 }).catch((error) => error.code), "deadline");
      equal([await exchange(outgoing, "out"), await exchange(incoming, "in")], ["out", "in"]);
      await stopped;
      equal(handlerReturned, true);
    });
  },

  async "a shutdown delivers what was written before a close, and says if it cuts a stream"(soe, config) {
    await withApp(soe, config, {}, async (_, client) => {
      const stream = await client.openStream("go", "measure");
      const write = stream.writable.getWriter().write(new Uint8Array(3 << 20));
      stream.close();
      await Promise.all([client.shutdown(), write]);
      equal(await soe.invoke("go", "measure"), 3 << 20);
    });
    await withApp(soe, config, {}, async (_, client) => {
      const stream = await client.openStream("go", "echo");
      await fails(client.shutdown({ timeout: 50 }), "deadline", true);
      await fails(stream.readable.getReader().read(), "closed", true);
    });
  },

  async "the end of a session ends its streams at both ends, and says why"(soe, config) {
    for (const [action, code] of [["kick", "outcome_unknown"], ["ban", "banned"]]) {
      let reason;
      await withApp(soe, config, { streams: { wait: ({ signal }) => (reason = aborted(signal)) } }, async (app, client) => {
        const stream = await soe.openStream(app, "wait");
        await soe.invoke("go", action, action === "ban" ? app : client.status.session);
        await fails(stream.readable.getReader().read(), "outcome_unknown", true);
        equal(await reason, code);
      });
    }
  },
};
