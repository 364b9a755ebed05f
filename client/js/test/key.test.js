import assert from "node:assert/strict";
import { test } from "node:test";

import { endpointKey } from "../src/index.js";
import { importKey } from "../src/key.js";
import { parseAddress } from "../src/names.js";
import { vectors } from "./helpers.js";

const [{ key }] = vectors("endpoint_keys").valid;
const expires = new Date(2e12);

test("each key has a secret of its own", async () => {
  const keys = await Promise.all([1, 2].map(() => endpointKey("k", "a@b", { expires })));
  assert.equal(new Set(keys.map((key) => key.split(".")[2])).size, 2);
});

test("a key that is cut short is refused before it is sent", async () => {
  for (let size = "soe_ep_eyJ".length; size < key.length; size++) await assert.rejects(importKey(key.slice(0, size)), { code: "bad_credentials" });
});

test("a key that could never work is not made, and the error says why", async () => {
  for (const [message, ...args] of [
    [/is empty/, undefined, "a@b", { expires }],
    [/only an app's key/, key, "a@b", { expires }],
    [/NAME@APP/, "k", "till", { expires }],
    [/only a broadcast/, "k", "*@till", { expires }],
    [/expires must be a Date/, "k", "a@b"],
    [/expires must be a Date/, "k", "a@b", { expires: 60_000 }],
    [/expires must be a Date/, "k", "a@b", { expires: new Date("soon") }],
    [/no option "may_call"/, "k", "a@b", { expires, may_call: [] }],
    [/must be an array/, "k", "a@b", { expires, mayCall: "push" }],
    [/mayCall entry "a b"/, "k", "a@b", { expires, mayCall: ["a b"] }],
    [/limit of 4096/, "k", "a@b", { expires, mayCall: Array(350).fill("billing") }],
    [/limit of 4096/, "k", "a@b", { expires, mayCall: Array(100_000).fill("billing") }],
  ]) await assert.rejects(endpointKey(...args), { code: "bad_request", message });
});

test("an address is split at its last @, by the router's rules", () => {
  const longest = "x".repeat(254);
  for (const [address, endpoint, app] of [["till", "", "till"], ["ann+x@example.org@chat", "ann+x@example.org", "chat"], ["@ann@chat", "@ann", "chat"], [`${longest}@a`, longest, "a"]]) {
    assert.deepEqual(parseAddress(address), { endpoint, app });
  }
  for (const address of ["", "@chat", "ann@", "a b@chat", "a/b@chat", "a*@chat", "*@chat", "josé@chat", "a\n@chat", `x${longest}@a`, "a@console", undefined, 7]) {
    assert.throws(() => parseAddress(address), { code: "bad_request" }, String(address));
  }
});
