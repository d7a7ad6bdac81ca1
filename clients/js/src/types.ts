/** A visitor's id. An integer is the same unit as its decimal string. */
export type Unit = string | number | bigint;

type Scalar = string | number | boolean | null;

export type Attributes = Record<string, Scalar | readonly Scalar[] | undefined>;

/** `fallback` is the client's own. A later service may add reasons. */
export type Reason =
  | "assigned"
  | "sticky"
  | "reassigned"
  | "winner"
  | "paused"
  | "not_enrolled"
  | "degraded"
  | "forced"
  | "preview"
  | "fallback"
  | (string & {});

/** Plain JSON, so that a server can hand it to a page. */
export interface Choice<Payload = unknown> {
  experiment: string;
  /** Empty if the visitor has no id. */
  unit: string;
  arm: string;
  payload: Payload | null;
  reason: Reason;
  /** Null unless the reason is `assigned` or `sticky`, as is `epoch`. */
  probability: number | null;
  epoch: number | null;
  /** What kept out a unit that is `not_enrolled`, or a preview's. */
  why: string | null;
  /** Set on a preview that would store a decision. `redeem` stores that decision. */
  ticket: string | null;
}

export interface ClientOptions {
  /** Required, as is `key`. Both admit `undefined`, so they can come from the environment. */
  url: string | undefined;
  /** A `browser` key in a page, and a `client` key on a server. */
  key: string | undefined;
  /** How long `choose` or `alias` may take in total: 1,000 in a page, and 250 elsewhere. */
  timeoutMs?: number;
  /** The visitor's anonymous id, if you keep one yourself. It must be the same on every page. */
  anonymousId?: string;
  /**
   * In a page, true keeps an anonymous id in a cookie from the start, and false uses none until
   * `setConsent(true)`. Unless it is set, an existing cookie counts as consent.
   */
  consent?: boolean;
  /** Such as `shop.example`, so that `www.` and `pay.` share one id. */
  cookieDomain?: string;
  /** How many choices to remember: 20,000 unless set. With 0, every choice asks the service. */
  cacheSize?: number;
  /** How many rewards may wait, and how many aliases and tickets: 10,000 unless set. */
  queueSize?: number;
  /** Takes the warnings, in place of `console.warn`. */
  log?: (message: string) => void;
  fetch?: typeof fetch;
}

export interface ChooseOptions<Payload = unknown> {
  /** The arm to fall back on. Name the control. */
  default: string;
  defaultPayload?: Payload;
  /**
   * The default is the React provider's unit, or the anonymous id. With neither, a page or a
   * preview counts nobody and gives the control or the winner. Any other call makes up a new id.
   */
  unit?: Unit;
  attributes?: Attributes;
  /** Show this arm without counting it. A browser key may not. */
  force?: string;
  /** Store nothing, and give a ticket. */
  preview?: boolean;
  timeoutMs?: number;
}

export interface RewardOptions {
  /** The default is the React provider's unit, or the anonymous id. A server must name one. */
  unit?: Unit;
  value?: number | boolean;
  /** The currency of `value`, such as `EUR`. */
  currency?: string;
  /** Give a key where your code might report the same thing twice. */
  idempotencyKey?: string | number;
  /** When the event happened, if that was before this call. */
  at?: Date;
}

/** All but `fallbacks` count rewards, aliases and tickets together. */
export interface Stats {
  fallbacks: number;
  pending: number;
  delivered: number;
  refused: number;
  dropped: number;
}
