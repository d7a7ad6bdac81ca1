import { asFailure, badAnswer, Failure } from "./failure.js";
import { inPage } from "./runtime.js";
import { within } from "./time.js";
import type { ClientOptions } from "./types.js";

const LONGEST_RETRY_AFTER_MS = 300_000;
const BROWSER_KEY_PREFIX = "fm_browser_";
// Next.js then neither caches the answer nor prerenders the page that asked. The standard `cache`
// option would do the same, but some edge runtimes throw on it.
const UNCACHED = { next: { revalidate: 0 } };

export type Json = Record<string, unknown>;

interface Call {
  timeoutMs: number;
  /** A call with no body is a GET. */
  body?: string;
  query?: Record<string, string>;
  /** Let the request outlive the page. */
  keepalive?: boolean;
  controller?: AbortController;
}

/** Gives the answer's JSON, or rejects with a `Failure`. */
export type Send = (path: string, call: Call) => Promise<Json>;

/** The failure that problem details describe. Anything else came from a proxy, or worse. */
export function failureOf(problem: unknown, retryAfterMs = 0): Failure {
  const { code, detail, status } = Object(problem) as Json;
  return typeof code === "string" && typeof status === "number"
    ? new Failure(code, String(detail), status, retryAfterMs)
    : badAnswer(retryAfterMs);
}

async function read(response: Response): Promise<Json> {
  const answer: unknown = await response.json().catch(() => null);
  if (response.ok && answer && typeof answer === "object") return answer as Json;
  const asked = response.headers.get("Retry-After") ?? "";
  const waitMs = Number(asked) * 1000 || Date.parse(asked) - Date.now() || 0;
  throw failureOf(answer, Math.min(waitMs, LONGEST_RETRY_AFTER_MS));
}

export function transport({ url, key, fetch: custom }: ClientOptions): Send {
  // A page may reach the service through a path of its own site.
  if (!url || !(inPage() ? /^(https?:\/\/[^\s/?#]|\/)/ : /^https?:\/\/[^\s/?#]/).test(url)) {
    throw new TypeError("Fanmill: `url` must be like https://fanmill.example");
  }
  if (!key || !/^[!-~]+$/.test(key)) {
    throw new TypeError("Fanmill: `key` must be a client or browser key, with no spaces");
  }
  const base = url.replace(/\/+$/, "");
  const page = inPage();
  // With the key in the address and no header of ours, a page's request needs no preflight.
  // Addresses get logged, so no key goes there that might be secret.
  const keyInAddress = page && key.startsWith(BROWSER_KEY_PREFIX);
  // Under the scheme `Browser`, the service refuses a secret key.
  const Authorization = `${page ? "Browser" : "Bearer"} ${key}`;
  const headers = keyInAddress ? undefined : { Authorization, "Content-Type": "application/json" };

  return async (
    path,
    { timeoutMs, body, query, keepalive, controller = new AbortController() },
  ) => {
    const search = String(new URLSearchParams(keyInAddress ? { ...query, key } : query));
    try {
      const response = (custom ?? fetch)(base + path + (search && "?" + search), {
        method: body ? "POST" : "GET",
        body,
        redirect: "manual",
        signal: controller.signal,
        headers,
        ...(page ? { keepalive } : UNCACHED),
      });
      const answer = await within(timeoutMs, response.then(read));
      if (answer) return answer;
      controller.abort();
      throw new Failure("timeout", "the service did not answer in time");
    } catch (error) {
      throw asFailure(error);
    }
  };
}
