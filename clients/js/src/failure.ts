import { now } from "./time.js";

/** Why a call did not work. Only Fanmill's own refusals have a `status`. */
export class Failure extends Error {
  constructor(
    readonly code: string,
    detail: string,
    readonly status = 0,
    readonly retryAfterMs = 0,
  ) {
    super(detail);
  }

  /** Whether the same call may work later. */
  get temporary(): boolean {
    const { status, code } = this;
    return (
      status < 400 ||
      status >= 500 ||
      [408, 413, 429].includes(status) ||
      ["malformed_body", "unreadable_experiment"].includes(code)
    );
  }
}

export const invalid = (detail: string) => new Failure("invalid", detail, 422);

export const badAnswer = (retryAfterMs = 0) =>
  new Failure("bad_answer", "the answer is not Fanmill's", 0, retryAfterMs);

export function asFailure(error: unknown): Failure {
  if (error instanceof Failure) return error;
  // Next.js throws this from `fetch` to stop prerendering a page. If the breaker took it for an
  // outage, later pages would call no `fetch`, and be prerendered with the default.
  return Object(error).digest === "DYNAMIC_SERVER_USAGE"
    ? new Failure("prerendering", String(error), 400)
    : new Failure("unavailable", String(error));
}

export type Warn = (what: string, error: unknown, quietMs?: number) => void;

const QUIET_MS = 60_000;

/** Logs each cause at most once a minute, or in `quietMs`. */
export function quietly(log: (message: string) => void): Warn {
  const loggedAt = new Map<string, number>();
  return (what, error, quietMs = QUIET_MS) => {
    const { code, message } = asFailure(error);
    if (now() - (loggedAt.get(what + code) ?? -Infinity) < quietMs) return;
    loggedAt.set(what + code, now());
    try {
      log(`Fanmill: ${what}: ${message} (${code})`);
    } catch {
      // A broken logger must not break the call.
    }
  };
}
