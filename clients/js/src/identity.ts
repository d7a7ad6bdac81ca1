import { inPage, randomId } from "./runtime.js";

// A cookie, so that a server that renders the page can read it too.
const COOKIE = "fanmill_id";
const YEAR_SECONDS = 31_536_000;

// Reading or writing `document.cookie` throws in a sandboxed frame. The id then lasts as long as
// the page.
function readCookie(): string | undefined {
  try {
    const value = new RegExp(`(?:^|; )${COOKIE}=([^;]+)`).exec(document.cookie)?.[1];
    return value && decodeURIComponent(value);
  } catch {
    return undefined;
  }
}

function writeCookie(value: string, seconds: number): void {
  try {
    const flags = `path=/; samesite=lax${location.protocol === "https:" ? "; secure" : ""}`;
    document.cookie = `${COOKIE}=${encodeURIComponent(value)}; max-age=${seconds}; ${flags}`;
  } catch {
    // A sandboxed frame has no cookies.
  }
}

/** A visitor's anonymous id. The id is kept only in memory until the visitor consents. */
export class Identity {
  #id: string | undefined;

  constructor(given: string | undefined) {
    this.#id = given;
  }

  /** No id is made on a server, where every visitor would share it. */
  get id(): string | undefined {
    return (this.#id ??= inPage() ? (readCookie() ?? randomId()) : undefined);
  }

  setConsent(given: boolean): void {
    const id = this.id;
    if (!id || !inPage()) return;
    // An id that another tab has stored meanwhile stays.
    if (given) writeCookie(readCookie() ?? id, YEAR_SECONDS);
    else writeCookie("", 0);
  }
}
