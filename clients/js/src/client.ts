import { Breaker } from "./breaker.js";
import { Cache } from "./cache.js";
import { readCookie } from "./cookie.js";
import { asFailure, Failure, quietly, type Warn } from "./failure.js";
import { Identity } from "./identity.js";
import { FLUSH_MS, Outbox } from "./outbox.js";
import type { Kind } from "./queue.js";
import { inPage, randomId } from "./runtime.js";
import { loadSaved, removeAllSaved, save } from "./saved.js";
import { now, stamp, within } from "./time.js";
import { transport, type Json, type Send } from "./transport.js";
import type * as Public from "./types.js";
import type { Choice, ChooseOptions, RewardOptions, Unit } from "./types.js";
import { identifier, makeChoice, readChoice, rewardBody } from "./wire.js";
import { soundAttributes, warnOfNoEffect, type Target } from "./wire.js";

function setting(name: string, value: number): number {
  if (typeof value === "number" && value >= 0) return value;
  throw new TypeError(`Fanmill: \`${name}\` must be a number, 0 or more`);
}

/** Make one client, and share it. Only the constructor throws, and no promise is ever rejected. */
export class Client {
  /** @internal */
  readonly identity: Identity;
  /** @internal */
  readonly warn: Warn;
  #send: Send;
  /** The end of the key, which marks what this client saves in the browser. */
  #owner: string;
  #timeoutMs: number;
  #cache: Cache;
  #outbox: Outbox;
  #breaker = new Breaker();
  #fallbacks = 0;
  #aliases = 0;

  constructor(options: Public.ClientOptions) {
    const { timeoutMs = inPage() ? 1000 : 250, cacheSize = 20_000, queueSize = 10_000 } = options;
    this.#send = transport(options);
    this.warn = quietly(options.log ?? ((message) => console.warn(message)));
    this.#timeoutMs = setting("timeoutMs", timeoutMs);
    this.#cache = new Cache(this.#send, setting("cacheSize", cacheSize));
    this.#owner = options.key!.slice(-6);
    this.#outbox = new Outbox(this.#send, this.warn, setting("queueSize", queueSize));
    this.identity = new Identity(options, this.warn);
    this.#restore();
  }

  /** The unit for calls that name none. It is undefined without consent, and on a server. */
  get anonymousId(): string | undefined {
    return this.identity.anonymousId;
  }

  get stats(): Public.Stats {
    return { fallbacks: this.#fallbacks, ...this.#outbox.counts };
  }

  /** With true the visitor gets an anonymous id, in a cookie. False removes all that was stored. */
  setConsent(given: boolean): void {
    const had = this.identity.consents;
    this.identity.setConsent(given);
    if (!given) removeAllSaved();
    else if (!had) this.#restore();
  }

  /** Starts a new anonymous id. Call it at log-out, so that the next person is another unit. */
  reset(): void {
    this.identity.reset();
  }

  /** The unit's arm. With no answer in time, its last arm or `default`, as a `fallback`. */
  async choose<Payload = unknown>(
    experiment: string,
    options: ChooseOptions<Payload>,
  ): Promise<Choice<Payload>> {
    let unit = "";
    try {
      if (options.unit == null && this.identity.waiting) {
        throw new Failure("loading", "the unit is not known yet");
      }
      const known = options.unit ?? this.identity.unit;
      // A server's preview is for a page, where an id that we made up would last for one render.
      if (known != null || !(inPage() || options.preview)) {
        unit = identifier("unit", known ?? randomId());
      }
      if (this.#outbox.closed) throw new Failure("closed", "the client is closed");
      const counts = !options.preview && options.force == null;
      const cached = counts && this.#cache.repeat(experiment, unit);
      return (cached || (await this.#ask(experiment, unit, options))) as Choice<Payload>;
    } catch (error) {
      return this.#fallBack(experiment, unit, options, asFailure(error)) as Choice<Payload>;
    }
  }

  /**
   * Stores what a preview showed. Call it when the arm's place comes into view.
   *
   * The request is retried like a reward, so do not wait for it. The result is the arm to show
   * from then on, which is nearly always the same. `attributes` are used only if the ticket has
   * gone stale.
   */
  async redeem<Payload>(
    shown: Choice<Payload>,
    options?: { attributes?: Public.Attributes },
  ): Promise<Choice<Payload>> {
    try {
      const { experiment, unit, ticket } = shown;
      if (!ticket) return shown;
      const attributes = soundAttributes(options?.attributes, this.warn);
      const accept = this.#accepting(experiment, unit);
      const body = { experiment, unit, ticket, attributes };
      const answer = await this.#queue("ticket", [unit], body, true);
      // The preview was within the audience, by attributes that only its ticket may have held.
      // Nor does a crawler's page need to change: nothing is stored for it.
      if (answer && answer.why !== "audience" && answer.why !== "crawler") {
        return accept(answer) as Choice<Payload>;
      }
    } catch (error) {
      this.warn("ticket refused", error);
    }
    return { ...shown, ticket: null };
  }

  /** Reports to one experiment what a unit did. Returns at once. */
  reward(experiment: string, options?: RewardOptions): void {
    this.#report("experiment", experiment, options);
  }

  /** Reports an event to every experiment and metric that listens to it. Returns at once. */
  track(event: string, options?: RewardOptions): void {
    this.#report("event", event, options);
  }

  /** Joins the id so far to the new one. Past the deadline, delivery goes on in the background. */
  async alias(unit: Unit, alias: Unit): Promise<void> {
    try {
      const body = { unit: identifier("unit", unit), alias: identifier("alias", alias) };
      const units = [body.unit, body.alias];
      this.#aliases++;
      for (const one of units) this.#cache.distrust(one);
      await within(this.#timeoutMs, this.#queue("alias", units, body));
    } catch (error) {
      this.#outbox.lose("alias", "refused", error);
    }
  }

  /** Sends what is queued, and says whether all of it left in time. */
  flush(timeoutMs = FLUSH_MS): Promise<boolean> {
    return this.#outbox.flush(timeoutMs);
  }

  /** Flushes, and drops what is left. After it, choices fall back and rewards are dropped. */
  async close(timeoutMs = FLUSH_MS): Promise<void> {
    this.#outbox.closed = true;
    await this.flush(timeoutMs);
    this.#outbox.dropAll();
  }

  async #ask(experiment: string, unit: string, options: ChooseOptions): Promise<Choice> {
    const { force, timeoutMs: own } = options;
    const timeoutMs = typeof own === "number" && own >= 0 ? own : this.#timeoutMs;
    const deadline = now() + timeoutMs;
    const question = {
      experiment: identifier("experiment", experiment),
      attributes: soundAttributes(options.attributes, this.warn),
      force: force == null ? undefined : identifier("force", force),
      preview: !!options.preview,
      // A page stores a decision only once it has the arm to show, so a timeout enrols nobody.
      defer: (inPage() && !options.preview) || undefined,
    };
    return this.#breaker.guard(timeoutMs, async () => {
      const joining = this.#outbox.queue.aliasOf(unit);
      if (joining) await within(timeoutMs / 2, joining.done);
      const accept = this.#accepting(experiment, unit);
      // A visitor with no id is never enrolled, but may be due a winner.
      const who = unit ? { unit: this.#standIn(unit) } : { no_id: true };
      const body = JSON.stringify({ ...question, ...who });
      const answer = await this.#send("/choose", { body, timeoutMs: deadline - now() });
      const { ticket } = answer;
      warnOfNoEffect(answer, this.warn);
      if (!question.defer || !ticket) return accept(answer);
      const choice = accept({ ...answer, ticket: null });
      void this.#queue("ticket", [unit], { experiment, unit: answer.unit, ticket });
      return choice;
    });
  }

  /** With consent, a page also saves a copy for the next page, in case it is closed too soon. */
  #queue(kind: Kind, units: string[], body: Json, redraws?: boolean): Promise<Json | undefined> {
    const entry = { kind, units, body, calledAt: stamp() };
    if (this.identity.consents && !this.#outbox.closed) save(this.#owner, entry);
    return this.#outbox.add(entry, redraws);
  }

  /** Sends what earlier pages saved, or removes it if consent has been withdrawn on any host. */
  #restore(): void {
    if (this.identity.consents) loadSaved(this.#owner, (entry) => void this.#outbox.add(entry));
    else if (!readCookie()) removeAllSaved();
  }

  /** Until an alias is delivered, only the id from before it has the visitor's arm. */
  #standIn(unit: string): string {
    return this.#outbox.queue.aliasOf(unit)?.units[0] ?? unit;
  }

  /** Call this before a request, to get the function that reads and remembers its answer. */
  #accepting(experiment: string, unit: string): (answer: Json) => Choice {
    const askedAt = stamp();
    const aliases = this.#aliases;
    const joining = this.#outbox.queue.aliasOf(unit);
    return (answer) => {
      const choice = readChoice(answer, experiment, unit);
      // An answer that may have crossed an alias must not be repeated from the cache.
      const revision = joining || aliases !== this.#aliases ? undefined : answer.revision;
      if (choice.reason !== "preview" && choice.reason !== "forced") {
        this.#cache.remember(choice, revision, askedAt);
      }
      return choice;
    };
  }

  #fallBack(experiment: string, unit: string, options: ChooseOptions, failure: Failure): Choice {
    this.#fallbacks++;
    this.warn("using a fallback", failure);
    const cache = this.#cache;
    // An experiment that has been deleted is over for the units that were in it, too.
    const seen =
      failure.status === 404
        ? undefined
        : (cache.lastArm(experiment, this.#standIn(unit)) ?? cache.lastArm(experiment, unit));
    const arm = seen ?? options?.default;
    const payload = (seen ? null : options?.defaultPayload) ?? cache.payload(experiment, arm);
    return makeChoice({ experiment, unit, arm, payload, reason: "fallback" });
  }

  #report(target: Target, name: string, options?: RewardOptions): void {
    this.identity.withUnit(options?.unit, (unit) => {
      // A choice for a visitor with no id has an empty unit, which may be passed on to here.
      if (inPage() && (unit ?? "") === "") return warnOfNoEffect({ why: "no_id" }, this.warn);
      try {
        const body = rewardBody(target, name, { ...options, unit });
        body.idempotency_key ??= randomId();
        void this.#queue("reward", [body.unit], body);
      } catch (error) {
        this.#outbox.lose("reward", "refused", error);
      }
    });
  }
}
