// What the checks share. node:assert is not there in a page.

import { connect, SoeError } from "../../src/index.js";

export function equal(got, want) {
  if (JSON.stringify(got) !== JSON.stringify(want)) throw new Error(`got ${JSON.stringify(got)}, want ${JSON.stringify(want)}`);
}

/** Checks that a promise rejects with this code and maybeRan, and returns the error. */
export async function fails(promise, code, maybeRan) {
  const error = await promise.then(() => new Error("it succeeded"), (error) => error);
  if (!(error instanceof SoeError)) throw error;
  if (error.code !== code || error.maybeRan !== maybeRan) throw new Error(`got ${error.code} (${error.maybeRan}): ${error.message}; want ${code} (${maybeRan})`);
  return error;
}

export async function eventually(condition) {
  for (const deadline = Date.now() + 30_000; !(await condition()); await new Promise((resolve) => setTimeout(resolve, 10))) {
    if (Date.now() > deadline) throw new Error(`still waiting for ${condition}`);
  }
}

/** Runs body with a client of a new app. */
export async function withApp(soe, config, settings, body) {
  const { app, key } = await soe.invoke("go", "add-app");
  const client = await connect({ ...config, app, key, ...settings });
  try {
    await body(app, client);
  } finally {
    client.close();
  }
}

/** Resolves with the code of the signal's reason, once it aborts. */
export const aborted = (signal) => new Promise((resolve) => signal.addEventListener("abort", () => resolve(signal.reason.code)));

/** Reads a ReadableStream to its end. Unlike Response.text in Chromium, it rejects with the stream's own error. */
export const readText = async (readable) => new Blob(await Array.fromAsync(readable)).text();
