// Reads the keys of apps and endpoints, signs logins with them, and makes the keys of endpoints.
//
// An endpoint's key is a certificate, which the app's key has signed, and a secret. The secret signs logins as an app's
// key does.
//
//   Key         = Certificate "." Secret
//   Certificate = "soe_ep_" base64url(claims as JSON) "." base64url(signature)

/** @import * as api from "./api.js" */
import { concat, decodeJSON, encodeJSON, encodeText, fromBase64, fromBase64URL, toBase64, toBase64URL } from "./bytes.js";
import { badRequest, SoeError } from "./errors.js";
import { checkMayCall, parseAddress } from "./names.js";

// WebCrypto takes an Ed25519 seed only as PKCS #8, which is these bytes and then the seed (RFC 8410).
const pkcs8Prefix = Uint8Array.of(0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20);

const certificatePrefix = "soe_ep_";
const maxCertificate = 4096;
const latestExpiry = Date.UTC(9999, 11, 31, 23, 59, 59);

/**
 * @typedef {object} Key
 * @property {CryptoKey} signer signs logins
 * @property {string} [certificate] set, like what follows, for an endpoint's key
 * @property {string} [address] the NAME@APP that it is for
 * @property {number} [expires] in Unix milliseconds
 */

/**
 * Derives an Ed25519 signing key from an app's key, or from the secret of an endpoint's.
 * @param {string} secret
 * @param {{extractable?: boolean}} [options]
 */
async function signerOf(secret, { extractable = false } = {}) {
  if (!globalThis.crypto?.subtle) {
    throw new SoeError("unsupported", "WebCrypto is missing: serve this page over HTTPS or from localhost");
  }
  const seed = new Uint8Array(await crypto.subtle.digest("SHA-256", encodeText(secret.trim())));
  try {
    return await crypto.subtle.importKey("pkcs8", concat([pkcs8Prefix, seed]), "Ed25519", extractable, ["sign"]);
  } catch (cause) {
    throw new SoeError("unsupported", "this browser's WebCrypto has no Ed25519: update the browser", { cause });
  }
}

/**
 * Returns the public key that belongs to a secret, in base64. WebCrypto gives it only as a part of the private key's JWK.
 * @param {string} secret
 */
export async function publicKeyOf(secret) {
  const { x = "" } = await crypto.subtle.exportKey("jwk", await signerOf(secret, { extractable: true }));
  return toBase64(fromBase64URL(x));
}

/**
 * Signs a message behind a prefix, which keeps one kind of signature from passing for another.
 * @param {CryptoKey} signer
 * @param {string} prefix
 * @param {Uint8Array} message
 */
const sign = async (signer, prefix, message) => new Uint8Array(await crypto.subtle.sign("Ed25519", signer, concat([encodeText(prefix), message])));

/**
 * Reports whether a key is an endpoint's. An app's key is any text, so the start of the claims, `{"` in base64, counts too.
 * @param {string} text
 */
const isEndpointKey = (text) => text.trim().startsWith(`${certificatePrefix}eyJ`);

/**
 * Reads the text of an app's key or of an endpoint's. Only the router can tell whether the app's key has signed the latter.
 * @param {string} text
 * @returns {Promise<Key>}
 */
export async function importKey(text) {
  if (!isEndpointKey(text)) return { signer: await signerOf(text) };
  const damaged = new SoeError("bad_credentials", "the endpoint key is cut short or damaged");
  const parts = text.trim().split(".");
  if (parts.length !== 3) throw damaged;
  const [head, signature, secret] = parts;
  const certificate = `${head}.${signature}`;
  let claims;
  try {
    claims = decodeJSON(fromBase64URL(head.slice(certificatePrefix.length)));
  } catch {
    throw damaged;
  }
  const signer = await signerOf(secret);
  const { address, expires, public_key } = claims;
  if (typeof address !== "string" || typeof expires !== "number" || public_key !== (await publicKeyOf(secret))) throw damaged;
  return { signer, certificate, address, expires: expires * 1000 };
}

/**
 * Reports whether an app's key has signed an endpoint's.
 * @param {Key} key
 * @param {string} publicKey the app's, in base64
 */
export async function isSignedBy({ certificate }, publicKey) {
  if (!certificate) return false;
  const [claims, signature] = certificate.slice(certificatePrefix.length).split(".").map(fromBase64URL);
  const verifier = await crypto.subtle.importKey("raw", fromBase64(publicKey), "Ed25519", false, ["verify"]);
  return crypto.subtle.verify("Ed25519", verifier, signature, concat([encodeText("soe-endpoint-1\n"), claims]));
}

/**
 * Returns the signature for LOGIN_REQ or RENEW, in base64.
 * @param {Key} key
 * @param {string} address the app, or NAME@APP
 * @param {Uint8Array} nonce
 */
export const signLogin = async ({ signer }, address, nonce) => toBase64(await sign(signer, `soe-login-1\n${address}\n`, nonce));

/** Returns a random token, with which a client later resumes its session. */
export const newToken = () => toBase64(crypto.getRandomValues(new Uint8Array(24)));

/** @type {typeof api.endpointKey} */
export async function endpointKey(appKey, address, options) {
  return certify(appKey, address, options, toBase64URL(crypto.getRandomValues(new Uint8Array(18))));
}

/**
 * Makes an endpoint's key that has the given secret.
 * @param {string} appKey
 * @param {string} address
 * @param {api.EndpointKeyOptions} options
 * @param {string} secret
 */
export async function certify(appKey, address, options, secret) {
  if (typeof appKey !== "string" || appKey.trim() === "") throw badRequest("the app's key is empty");
  if (isEndpointKey(appKey)) throw badRequest("only an app's key can make an endpoint's, and this is an endpoint's key");
  if (!parseAddress(address).endpoint) throw badRequest(`${address} is the name of an app, and an endpoint's address is NAME@APP`);
  const { expires, mayCall, several, list, ...others } = options ?? {};
  // A misspelt mayCall would otherwise give the key all of its app's permissions.
  const [unknown] = Object.keys(others);
  if (unknown) throw badRequest(`there is no option ${JSON.stringify(unknown)}: use expires, mayCall, several or list`);
  const time = expires instanceof Date ? expires.getTime() : NaN;
  if (!(time >= 1000 && time <= latestExpiry)) throw badRequest("expires must be a Date between the years 1970 and 9999");
  if (mayCall !== undefined && !Array.isArray(mayCall)) throw badRequest("mayCall must be an array");

  const signer = await signerOf(appKey);
  const claims = encodeJSON({
    address,
    public_key: await publicKeyOf(secret),
    expires: Math.ceil(time / 1000),
    may_call: mayCall?.map(checkMayCall),
    several: several === true || undefined,
    list: list === true || undefined,
  });
  const tooLong = badRequest(`the key's certificate would be over the limit of ${maxCertificate} bytes: shorten its mayCall`);
  if (claims.length > maxCertificate) throw tooLong;
  const certificate = `${certificatePrefix}${toBase64URL(claims)}.${toBase64URL(await sign(signer, "soe-endpoint-1\n", claims))}`;
  if (certificate.length > maxCertificate) throw tooLong;
  return `${certificate}.${secret}`;
}
