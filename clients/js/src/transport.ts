import { asFailure, badAnswer, Failure } from "./failure.js";
import { inPage } from "./runtime.js";
import { within } from "./time.js";
import type { ClientOptions } from "./types.js";

const LONGEST_RETRY_AFTER_MS = 300_000;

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
    : new Failure("bad_answer", badAnswer().message, 0, retryAfterMs);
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

  return async (
    path,
    { timeoutMs, body, query, keepalive, controller = new AbortController() },
  ) => {
    // With the key in the address and no header of ours, a page's request needs no preflight.
    const page = inPage();
    const search = String(new URLSearchParams(page ? { ...query, key } : query));
    try {
      const response = (custom ?? fetch)(base + path + (search && "?" + search), {
        method: body ? "POST" : "GET",
        body,
        redirect: "manual",
        signal: controller.signal,
        ...(page
          ? { keepalive }
          : { headers: { Authorization: `Bearer ${key}`, "Content-Type": "application/json" } }),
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
