// The package's public API. tsc checks the source against these declarations.

/** A payload. A string is sent as UTF-8. null and undefined are sent as an empty payload. */
export type Body = Uint8Array | ArrayBuffer | string | null | undefined;

/** The body or the answer of a large call. A `ReadableStream` is canceled if it is not read to its end. */
export type LargeBody = Body | Blob | ReadableStream<Body>;

/** A `Uint8Array` with a buffer of its own. It is `Uint8Array<ArrayBuffer>`, in a form that TypeScript before 5.7 can read too. */
export type Chunk = ReturnType<Uint8Array["slice"]>;

/** The settings of `connect`. */
export interface Config {
  /** Gateways, such as "wss://soe.example.com". A URL without a path gets "/ws". */
  seeds: string | string[];
  /** The registered app that this client logs in as, or "NAME@APP" for one of its endpoints. An endpoint's key makes it optional. */
  app?: string;
  /** The app's key, or an endpoint's. It signs the login, and its secret is never sent. `renewKey` makes it optional. */
  key?: string;
  /**
   * Gives a new key. It is called at first if there is no `key`, when a third of an endpoint key's life is left, and after
   * the router has refused the key. A renewal keeps the session. The signal aborts after `timeout`.
   */
  renewKey?: (signal: AbortSignal) => string | Promise<string>;
  /** Lets an endpoint that logs in with its app's key stand beside others of its name. An endpoint's key decides that itself. */
  several?: boolean;
  /** Makes calls under an endpoint's name without putting it online, so that it neither replaces a login nor is replaced. */
  callOnly?: boolean;
  /** What this client provides, by service name. */
  services?: Record<string, Handler | Service>;
  /** Like `services`, for those whose bodies and answers may have any size. They take small calls and posts too. */
  largeServices?: Record<string, LargeHandler | { handler: LargeHandler; idempotent?: boolean }>;
  /** The services that take streams, by name. A name may also have a handler for calls. */
  streams?: Record<string, StreamHandler>;
  /** How many handlers of calls run at once: 1 to 65535, 256 by default. */
  window?: number;
  /** How many streams it opens at once, and accepts from one app: 16384 by default. It accepts twice as many in all. */
  maxStreams?: number;
  /** Milliseconds allowed for `connect`, `shutdown` and a call that sets none: 30000 by default. */
  timeout?: number;
  /** The instance number to ask for, 1 to 255. The lowest free one by default. */
  instance?: number;
  /** Describe an instance to a split and to `select`, as in `{ version: "2" }`. A client with a `zone` prefers the instances in it. At most 16. */
  labels?: Record<string, string>;
  /** The instance gets calls only while no other is connected and well. */
  standby?: boolean;
  /** Milliseconds over which a new instance's share of calls grows from a tenth to the whole, 1000 to 3600000. */
  slowStart?: number;
  /** Shown in the console. */
  name?: string;
  /** Milliseconds between heartbeats, 100 to 60000: 5000 in a page, else the router's default. */
  heartbeat?: number;
  /** Milliseconds that the session outlives its connection, 1000 to 60000. */
  grace?: number;
  /** Cancels `connect`. It has no effect once connected. */
  signal?: AbortSignal;
  /** Called at each change of `state`, `leader` or `keyError`. */
  onStatus?: (status: Status) => void;
}

/** The state of a client's connection and session. */
export interface Status {
  /**
   * While "refused" the client is banned or its key revoked: calls fail at once, and the client retries slowly. It is
   * "closed" with an `error` once a newer login has its name ("replaced"), or at "key_expired" if it has no `renewKey`.
   */
  state: "connecting" | "connected" | "refused" | "closed";
  /** The node that routes this client's calls. */
  leader: string;
  /** The session's id, or 0 without a session. */
  session: number;
  /** The instance number, or 0 for a client that provides nothing. */
  instance: number;
  /** Why the client is not connected. */
  error?: SoeError;
  /** Why the last attempt to get or use a key from `renewKey` failed. The client keeps trying. */
  keyError?: SoeError;
}

/** What an endpoint's key allows. */
export interface EndpointKeyOptions {
  /** When the key stops working, and ends the sessions that have not renewed it. It is rounded up to a second. */
  expires: Date;
  /** Narrows the app's `may_call`: a call must fit both lists. With an empty one, the endpoint may call nothing. */
  mayCall?: string[];
  /** Lets the name have up to 32 logins at a time, as for a user's tabs. By default a login replaces the one before. */
  several?: boolean;
  /** Lets the endpoint see the presence of others, and broadcast to "*@APP", in the apps that it may call. */
  list?: boolean;
}

/** The state of an app's mailbox, or of an endpoint's part of it. */
export interface Backlog {
  /** The messages still to be delivered. */
  waiting: number;
  /** The messages that failed or waited too long. */
  parked: number;
  /** The size of both together. */
  bytes: number;
  /** The limits, for waiting and parked together. */
  maxMessages: number;
  maxBytes: number;
  /** When the oldest waiting message began to wait. */
  oldest?: Date;
  /** Whether an instance of the app is connected, or the endpoint is online. */
  online: boolean;
}

/** Whether an endpoint is online. It is while it has a session, and so also while it reconnects. */
export interface Presence {
  /** The name, without "@APP". */
  name: string;
  online: boolean;
  /** When it came online or, if it is offline, when it was last seen. Undefined for a name that the cluster does not know. */
  since?: Date;
  /** The app's revision that this change began, or 0. */
  revision: number;
}

/** The settings of a request about presence. */
export type QueryOptions = Pick<CallOptions, "timeout" | "signal">;

/** Selects a page of an app's endpoints. */
export interface EndpointQuery extends QueryOptions {
  /** The `after` of the page before. */
  after?: string;
  /** Only the names that start with this. */
  prefix?: string;
  onlineOnly?: boolean;
  /** The most endpoints in the page: 1 to 5000, 500 by default. */
  limit?: number;
}

/** Some of an app's endpoints, in order of name. */
export interface EndpointPage {
  endpoints: Presence[];
  /** The app's revision when the page was read. Watch from that of the first page. */
  revision: number;
  /** Set if another page follows, even when this one is empty. */
  after?: string;
}

/** One part of the answer to a broadcast. It has either `body` or `error`. */
export interface Answer {
  /** The endpoint that answered, or "". It is also "" in the last errors, which count the endpoints that are not listed. */
  endpoint: string;
  /** The instance that answered, or 0. */
  instance: number;
  body?: Uint8Array;
  error?: SoeError;
}

/** The settings of one post. */
export interface PostOptions extends Omit<CallOptions, "instance" | "wait"> {
  /** Only for a post to an endpoint. */
  fallback?: Fallback;
}

/** The service that gets a post instead, if its endpoint has not taken it in time. The poster must be allowed to call it. */
export interface Fallback {
  app: string;
  service: string;
  /** Milliseconds from when the post is stored: 100 to 30 days. */
  after: number;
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
  /** The labels that the call's instance must have, as in `{ version: "2" }`. It overrides the app's split. At most 8. */
  select?: Record<string, string>;
  /** Wait for a provider until the deadline, instead of failing when there is none. */
  wait?: boolean;
  /** Passed to the handler as `Request.headers`. */
  headers?: Record<string, string>;
  /** Is given the call's id when the call has ended or its stream is open, whether or not it has failed. */
  onCallId?: (id: string) => void;
}

/** A call, as its handler sees it. */
export interface Request {
  /** The call's id, which its caller and the call log know too. It is the same each time that the call is resent. */
  callId: string;
  /** The name of the service that was called. */
  service: string;
  /** The payload. */
  body: Uint8Array;
  /** The body, decoded as UTF-8. */
  text(): string;
  /** The calling app, as the router verified it. */
  caller: string;
  /** The calling endpoint's name within that app, as the router verified it, or "". */
  callerEndpoint: string;
  /** "NAME@APP" if an endpoint is calling, and otherwise the app. */
  callerAddress: string;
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
  /** Set in a message that has come to its fallback: the "NAME@APP" that did not take it. */
  for?: string;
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

/** A call of any size, as its handler sees it. */
export interface LargeRequest extends Omit<Request, "body" | "text"> {
  /** It closes only after the whole body, so a handler whose read fails must not act on what it has read. */
  body: ReadableStream<Chunk>;
  /** Aborted when the caller gives up or runs out of time, and when the session ends. */
  signal: AbortSignal;
}

/** Serves a call of any size. The call keeps its place in the `window`, and its order key, until the answer has been read. */
export type LargeHandler = (request: LargeRequest) => LargeBody | void | Promise<LargeBody | void>;

/**
 * A two-way connection between a caller and one instance of a provider. Every byte arrives once and in order, or the
 * stream ends with a `SoeError` that says why. A failover only pauses it, and it has no deadline.
 */
export interface Stream {
  /**
   * The other end's bytes. It closes only if the other end has finished them, and fails after the bytes that came before
   * an error. Canceling it aborts a caller's stream. A handler that cancels it can still write.
   */
  readonly readable: ReadableStream<Chunk>;
  /**
   * A write waits while the other end does not read. Closing it ends this end's bytes, and leaves `readable` open.
   * Aborting it aborts the stream.
   */
  readonly writable: WritableStream<Body>;
  /** Aborted once either end has closed the stream, or it has failed. Bytes that came before can still be read. */
  readonly signal: AbortSignal;
  /** Stops reading, and ends this end's bytes after the writes made so far. The other end's writes then fail with "reset". */
  close(): void;
  /**
   * Like `close`, but writes that wait fail, and the other end gets the reason in place of a clean end. A `SoeError`
   * keeps its code. Anything else is "canceled" from a caller, and "handler_error" from a provider.
   */
  abort(reason?: unknown): void;
}

/** The opening of a stream, as its handler sees it. */
export interface StreamRequest extends Pick<Request, "callId" | "service" | "caller" | "callerEndpoint" | "callerAddress" | "callerInstance" | "orderKey" | "headers"> {
  /** The stream's `signal`. */
  signal: AbortSignal;
}

/** Serves a stream, which is closed when the handler's promise resolves, and aborted with what it throws. */
export type StreamHandler = (stream: Stream, request: StreamRequest) => unknown;

/** JSON messages on a stream, of up to 4 MiB each. A loop yields those that come, and leaving it does not close the stream. */
export interface Messages<Out, In> extends AsyncIterable<In> {
  /** Sends a message. It waits while the other end does not read. `undefined` is sent as `null`. */
  send(value: Out): Promise<void>;
  /** Returns the next message, or `undefined` once the other end has finished. */
  receive(): Promise<In | undefined>;
  /** Tells the other end that no more messages follow. This end can still receive. */
  closeWrite(): Promise<void>;
}

/** A logged-in client. It can call services, and provides those in its `Config`. The `app` that it calls may be "NAME@APP". */
export interface Client {
  /** What it has logged in as: the app, or "NAME@APP". */
  readonly address: string;
  /** A copy of the current status. */
  readonly status: Status;
  /** Calls a service and returns its answer. Rejects with a `SoeError`. */
  call(app: string, service: string, body?: Body, options?: CallOptions): Promise<Uint8Array>;
  /** `call` with JSON both ways. An empty answer is `undefined`. */
  invoke<Out = unknown>(app: string, service: string, input?: unknown, options?: CallOptions): Promise<Out>;
  /**
   * `call` for a body and an answer of any size, in constant memory. A body over the router's limit needs a handler for
   * large calls. Read the answer to its end, or cancel it. It closes only if the handler has succeeded, and can fail after
   * some bytes. `timeout` bounds each wait for the provider, and `signal` the whole call.
   */
  callLarge(app: string, service: string, body?: LargeBody, options?: CallOptions): Promise<ReadableStream<Chunk>>;
  /** Puts a message in the app's mailbox, and resolves once a quorum of nodes has it on disk. */
  post(app: string, service: string, body?: Body, options?: PostOptions): Promise<void>;
  /** Describes the mailbox of "APP", or the queue of "NAME@APP". An endpoint may ask about others only with `list` in its key. */
  backlog(address: string, options?: QueryOptions): Promise<Backlog>;
  /**
   * Calls every instance of "APP", every login of "NAME@APP", or with "*@APP" every endpoint that is online and has the
   * service. It resolves when all have answered or failed, and rejects only if the broadcast as a whole has failed.
   */
  broadcast(address: string, service: string, body?: Body, options?: Omit<CallOptions, "instance">): Promise<Answer[]>;
  /** Looks up "NAME@APP". Like the next two, this needs permission to call the app, and `list` in an endpoint's key. */
  presence(address: string, options?: QueryOptions): Promise<Presence>;
  /** Returns a page of an app's endpoints. */
  listEndpoints(app: string, query?: EndpointQuery): Promise<EndpointPage>;
  /**
   * Yields every change of an app's endpoints that follows a revision, in order and across failovers, until the loop ends
   * or `signal` aborts. It throws "revision_gone" if the cluster no longer has them all: list again then.
   */
  watchEndpoints(app: string, after: number, options?: Pick<CallOptions, "signal">): AsyncGenerator<Presence, void, void>;
  /** Opens a stream, and resolves once an instance has accepted it. `timeout` and `signal` bound only the opening. */
  openStream(app: string, service: string, options?: CallOptions): Promise<Stream>;
  /**
   * Sends one JSON message on a new stream, and yields those that come back. The stream opens when the loop starts, and
   * lasts until the loop ends or `signal` aborts. `timeout` bounds only the opening.
   */
  invokeStream<Out = unknown>(app: string, service: string, input?: unknown, options?: CallOptions): AsyncGenerator<Out, void, void>;
  /** Takes no new calls or streams, waits for those under way, idle streams too, and logs out. Rejects if it had to close before that. */
  shutdown(options?: { timeout?: number; signal?: AbortSignal }): Promise<void>;
  /** Ends the session now. Calls and streams under way fail with "closed". */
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
  | "key_expired"
  | "limit"
  | "mailbox_full"
  | "no_service"
  | "not_authorized"
  | "not_found"
  | "offline"
  | "outcome_unknown"
  | "overloaded"
  | "panic"
  | "protocol"
  | "replaced"
  | "reply_lost"
  | "reset"
  | "revision_gone"
  | "revoked"
  | "too_large"
  | "unavailable"
  | "unsupported"
  | (string & {});

/** The error of a failed call, stream or login. */
export class SoeError extends Error {
  constructor(code: Code, message: string, options?: { maybeRan?: boolean; cause?: unknown; http?: HttpErrorInit });
  /** Says what went wrong. Test this, not the message. */
  readonly code: Code;
  /** False only when no handler has run or will run the call, so that it is safe to repeat. */
  readonly maybeRan: boolean;
  /** The id of the call that failed, which `soe calls --id` explains. It is "" if the call was refused for its arguments, or the client had no session. */
  readonly callId: string;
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

/**
 * Makes a key that logs in as "NAME@APP" and nothing else. It needs no connection, and the cluster stores nothing for it.
 * Call it in a backend, since it takes the app's key.
 */
export function endpointKey(appKey: string, address: string, options: EndpointKeyOptions): Promise<string>;

/** Makes a handler that takes and returns JSON. */
export function json<In = unknown, Out = unknown>(handler: (input: In, request: Request) => Out | Promise<Out>): Handler;

/** Uses a stream for JSON messages, at either end. It locks `readable` and `writable`. Closing is left to the stream. */
export function messages<Out = unknown, In = unknown>(stream: Stream): Messages<Out, In>;

/** Makes a stream handler for `invokeStream`, of a generator that gets one message and yields any number. */
export function jsonStream<In = unknown, Out = unknown>(handler: (input: In, request: StreamRequest) => AsyncIterable<Out> | Iterable<Out>): StreamHandler;
