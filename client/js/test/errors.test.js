import assert from "node:assert/strict";
import { test } from "node:test";
import { shorten, toWireError } from "../src/errors.js";

test("a long error keeps its end, and the cut is marked", () => {
  assert.equal(shorten("a".repeat(40), 40), "a".repeat(40));
  assert.equal(shorten("€".repeat(14), 40), "€€€ [...] €€€€€€€");
  const { message } = toWireError(new Error(`Traceback${"-".repeat(20000)}KeyError`), "handler_error", true);
  assert.match(message, /^Traceback-+ \[\.\.\.\] -+KeyError$/);
  assert.equal(message.length, 8192);
});
