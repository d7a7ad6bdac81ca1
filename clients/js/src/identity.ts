// Who the visitor is. An id that the next page would not find again is never used, because each
// page would then count the same person as a new unit.

import { readCookie, writeCookie } from "./cookie.js";
import { Failure, type Warn } from "./failure.js";
import { inPage, randomId } from "./runtime.js";
import type { ClientOptions, Unit } from "./types.js";

export class Identity {
  /** The ids that have been this page's visitor, so that a choice for a past one is recognised. */
  readonly history = new Set<string>();
  readonly listeners = new Set<() => void>();
  /** A React provider's `unit`. */
  named: Unit | undefined;
  /** While that provider is `loading`, the calls that wait for its unit. */
  waiting: (() => void)[] | undefined;
  #given: string | undefined;
  #domain: string | undefined;
  #refused: boolean;
  /** The cookie as this client last saw it. */
  #cookie = readCookie();
  #warn: Warn;

  constructor({ anonymousId, consent, cookieDomain }: ClientOptions, warn: Warn) {
    this.#given = anonymousId || undefined;
    this.#domain = cookieDomain;
    // Only `true` is consent: a string from a cookie or a setting may be "false".
    this.#refused = (consent ?? true) !== true;
    this.#warn = warn;
    // A cookie is the record of a consent that was given on an earlier page.
    if (!this.#refused && (consent || this.#cookie)) this.#keep();
  }

  get anonymousId(): string | undefined {
    const cookie = readCookie();
    // Another tab has consented, logged out or withdrawn, and this tab follows it.
    if (cookie !== this.#cookie) this.#given = undefined;
    this.#cookie = cookie;
    const id = this.#given ?? cookie;
    // Also while consent is refused, so that a server's choice for this id is not counted.
    if (id) this.history.add(id);
    return this.#refused ? undefined : id;
  }

  /** Whether the visitor lets us store things in this browser. */
  get consents(): boolean {
    return !this.#refused && !!readCookie();
  }

  /** The unit of a call that names none. */
  get unit(): Unit | undefined {
    return this.named ?? this.anonymousId;
  }

  setConsent(given: boolean): void {
    this.#refused = !given;
    if (given) this.#keep();
    else this.#write("");
    this.#notify();
  }

  reset(): void {
    // Outside a page there is no cookie, and only an id that was given is replaced.
    this.#given = this.#given && !inPage() ? randomId() : undefined;
    if (readCookie()) this.#write(this.#refused ? "" : randomId());
    this.#notify();
  }

  /** Calls `use` with this unit or else the visitor's, as soon as that is known. */
  withUnit(unit: Unit | undefined, use: (unit: Unit | undefined) => void): void {
    if (unit == null && this.waiting) this.waiting.push(() => this.withUnit(unit, use));
    else use(unit ?? this.unit);
  }

  #keep(): void {
    if (!inPage()) return;
    const id = readCookie() ?? this.anonymousId ?? randomId();
    // A cookie from before `cookieDomain` was set would give this host an id of its own.
    if (this.#domain && readCookie()) writeCookie("");
    // An existing cookie may be a server's, which Safari would keep only 7 days if we rewrote it.
    if (!readCookie()) this.#write(id);
  }

  #write(id: string): void {
    // A host's own cookie and its domain's are two cookies.
    writeCookie("");
    writeCookie(id, this.#domain);
    if (id && !readCookie()) {
      const detail = "cookies are blocked, or `cookieDomain` is wrong";
      this.#warn("the id cannot be kept", new Failure("no_cookie", detail));
      // This host at least keeps its visitor.
      writeCookie(id);
    }
    this.#cookie = readCookie();
  }

  #notify(): void {
    for (const listener of this.listeners) listener();
  }
}
