// Signs logins with the app's key.

import { concat, encodeText, fromBase64, toBase64 } from "./bytes.js";
import { SoeError } from "./errors.js";

// WebCrypto takes an Ed25519 seed only as PKCS #8, which is these bytes and then the seed (RFC 8410).
const pkcs8Prefix = Uint8Array.of(0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20);

/**
 * Derives the Ed25519 signing key from the text of an app's key.
 * @param {string} text
 */
export async function importKey(text) {
  if (!globalThis.crypto?.subtle) {
    throw new SoeError("unsupported", "WebCrypto is missing: serve this page over HTTPS or from localhost");
  }
  const seed = new Uint8Array(await crypto.subtle.digest("SHA-256", encodeText(text.trim())));
  try {
    return await crypto.subtle.importKey("pkcs8", concat([pkcs8Prefix, seed]), "Ed25519", false, ["sign"]);
  } catch (cause) {
    throw new SoeError("unsupported", "this browser's WebCrypto has no Ed25519: update the browser", { cause });
  }
}

/**
 * Returns the signature for LOGIN_REQ, in base64.
 * @param {CryptoKey} key
 * @param {string} app
 * @param {string} nonce base64, as in LOGIN_HELLO
 */
export async function signLogin(key, app, nonce) {
  const message = concat([encodeText(`soe-login-1\n${app}\n`), fromBase64(nonce)]);
  return toBase64(new Uint8Array(await crypto.subtle.sign("Ed25519", key, message)));
}

/** Returns a random token, with which a client later resumes its session. */
export const newToken = () => toBase64(crypto.getRandomValues(new Uint8Array(24)));
