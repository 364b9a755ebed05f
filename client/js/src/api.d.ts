// The package's public API. tsc checks the source against these declarations.

/** A payload. A string is sent as UTF-8. null and undefined are sent as an empty payload. */
export type Body = Uint8Array | ArrayBuffer | string | null | undefined;

/** The settings of `connect`. */
export interface Config {
  /** Gateways, such as "wss://soe.example.com". A URL without a path gets "/ws". */
  seeds: string | string[];
  /** The registered app that this client logs in as. */
  app: string;
  /** The app's key. It signs the login and is never sent. */
  key: string;
  /** What this client provides, by service name. */
  services?: Record<string, Handler | Service>;
  /** How many handlers run at once: 1 to 65535, 256 by default. */
  window?: number;
  /** Milliseconds allowed for `connect`, `shutdown` and a call that sets none: 30000 by default. */
  timeout?: number;
  /** The instance number to ask for, 1 to 255. The lowest free one by default. */
  instance?: number;
  /** Shown in the console. */
  name?: string;
  /** Milliseconds between heartbeats, 100 to 60000: 5000 in a page, else the router's default. */
  heartbeat?: number;
  /** Milliseconds that the session outlives its connection, 1000 to 60000. */
  grace?: number;
  /** Cancels `connect`. It has no effect once connected. */
  signal?: AbortSignal;
  /** Called at each change of state. */
  onStatus?: (status: Status) => void;
}

/** The state of a client's connection and session. */
export interface Status {
  /** While "refused" the app is banned or its key revoked: calls fail at once, and the client retries slowly. */
  state: "connecting" | "connected" | "refused" | "closed";
  /** The node that routes this client's calls. */
  leader: string;
  /** The session's id, or 0 without a session. */
  session: number;
  /** The instance number, or 0 for a client that provides nothing. */
  instance: number;
  /** Why the client is not connected. */
  error?: SoeError;
}

/** The settings of one call. */
export interface CallOptions {
  /** Milliseconds until the deadline, an hour at most. */
  timeout?: number;
  /** Cancels the call, and aborts its handler's signal. */
  signal?: AbortSignal;
  /** Calls with one key run one at a time, in the order sent. It implies `wait`. At most 255 bytes. */
  orderKey?: string;
  /** The instance that must take the call. */
  instance?: number;
  /** Wait for a provider until the deadline, instead of failing when there is none. */
  wait?: boolean;
  /** Passed to the handler as `Request.headers`. */
  headers?: Record<string, string>;
}

/** A call, as its handler sees it. */
export interface Request {
  /** The name of the service that was called. */
  service: string;
  /** The payload. */
  body: Uint8Array;
  /** The body, decoded as UTF-8. */
  text(): string;
  /** The calling app, as the router verified it. */
  caller: string;
  /** The calling instance, or 0. */
  callerInstance: number;
  /** The order key of the call, or "". */
  orderKey: string;
  /** The headers that the caller set. */
  headers: Record<string, string>;
  /** Set for a message from the app's mailbox. `caller` is then the app that posted it. */
  delivery?: Delivery;
  /** Aborted at the deadline, when the caller cancels, and when the session ends. */
  signal: AbortSignal;
}

/** Describes a message that comes from the mailbox. */
export interface Delivery {
  /** Unique in the mailbox, and the same at each attempt. */
  id: string;
  /** 1 at first. It goes up with each attempt that has failed. */
  attempt: number;
  /** When the message was posted. */
  posted: Date;
}

/** Serves a call. Throw a `SoeError` to choose the code that the caller sees. */
export type Handler = (request: Request) => Body | void | Promise<Body | void>;

/** A handler with its options. */
export interface Service {
  /** Serves each call. */
  handler: Handler;
  /** The router may run a call again when its provider is lost. */
  idempotent?: boolean;
}

/** A logged-in client. It can call services, and provides those in `Config.services`. */
export interface Client {
  /** A copy of the current status. */
  readonly status: Status;
  /** Calls a service and returns its answer. Rejects with a `SoeError`. */
  call(app: string, service: string, body?: Body, options?: CallOptions): Promise<Uint8Array>;
  /** `call` with JSON both ways. An empty answer is `undefined`. */
  invoke<Out = unknown>(app: string, service: string, input?: unknown, options?: CallOptions): Promise<Out>;
  /** Puts a message in the app's mailbox, and resolves once a quorum of nodes has it on disk. */
  post(app: string, service: string, body?: Body, options?: Omit<CallOptions, "instance" | "wait">): Promise<void>;
  /** Takes no new calls, finishes those under way and logs out. Rejects if it had to close before that. */
  shutdown(options?: { timeout?: number; signal?: AbortSignal }): Promise<void>;
  /** Ends the session now. Calls under way fail with "closed". */
  close(): void;
}

/** The code of a `SoeError`. Later releases may add codes, and a handler may use its own. */
export type Code =
  | "bad_answer"
  | "bad_credentials"
  | "bad_request"
  | "banned"
  | "canceled"
  | "closed"
  | "conflict"
  | "deadline"
  | "handler_error"
  | "limit"
  | "mailbox_full"
  | "no_service"
  | "not_authorized"
  | "not_found"
  | "outcome_unknown"
  | "overloaded"
  | "panic"
  | "reply_lost"
  | "revoked"
  | "too_large"
  | "unavailable"
  | "unsupported"
  | (string & {});

/** The error of a failed call or login. */
export class SoeError extends Error {
  constructor(code: Code, message: string, options?: { maybeRan?: boolean; cause?: unknown; http?: HttpErrorInit });
  /** Says what went wrong. Test this, not the message. */
  readonly code: Code;
  /** False only when no handler has run or will run the call, so that it is safe to repeat. */
  readonly maybeRan: boolean;
  /** What an HTTP service answered, or what a handler has set. The gateway answers with it. Like the code, it goes on with an error that a handler rethrows. */
  readonly http: HttpError | undefined;
}

/** The failed response of an HTTP service. */
export interface HttpError {
  status: number;
  /** In milliseconds, or 0 if the response named no time. */
  retryAfter: number;
  /** The parsed body if it is JSON of up to 16 KiB, and otherwise that much of its text. */
  body?: unknown;
}

/** The `http` of a new error. Its `retryAfter` is rounded up to whole seconds on the way to the caller. */
export type HttpErrorInit = Pick<HttpError, "status"> & Partial<HttpError>;

/**
 * Logs in, and keeps trying until `timeout`, so programs may start in any order. Wrong credentials fail at once,
 * and so does a limit, except for the rate of logins.
 * After that the client reconnects until it is closed.
 */
export function connect(config: Config): Promise<Client>;

/** Makes a handler that takes and returns JSON. */
export function json<In = unknown, Out = unknown>(handler: (input: In, request: Request) => Out | Promise<Out>): Handler;
