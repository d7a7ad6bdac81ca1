// Delivering rewards, tickets and aliases. Each stays queued until the service has accepted or
// refused it. All are safe to send twice, so any doubt is settled by sending again.

import { asFailure, badAnswer, Failure, type Warn } from "./failure.js";
import { Queue, type Entry, type Item, type Kind } from "./queue.js";
import { inBackground, inPage, isHidden, watchEndings } from "./runtime.js";
import { removeSaved } from "./saved.js";
import { age, now, stamp, within } from "./time.js";
import { failureOf, type Json, type Send } from "./transport.js";
import { warnOfNoEffect } from "./wire.js";

export const FLUSH_MS = 5000;
const GATHER_MS = 20;
const ATTEMPT_MS = 10_000;
const FIRST_BACKOFF_MS = 100;
const LONGEST_BACKOFF_MS = 5000;
const SET_ASIDE_MS = 1000;
// The service ignores a reward that happened over 10 s before its decision.
const LATE_TICKET_MS = 5000;
// A page may have 64 KiB of keepalive requests under way, all together.
const MOST_BYTES = 60_000;
const MOST_REQUESTS = 16;

/** One request. `bytes` is the size of its body. */
interface Parcel {
  items: Item[];
  texts: string[];
  bytes: number;
  controller: AbortController;
}

/** A `hidden` page skips the backoff. A page that is `left` skips every wait: it is about to go. */
type Haste = "none" | "hidden" | "left";

const isBatch = (parcel: Parcel) => parcel.items[0]?.kind === "reward";

export class Outbox {
  readonly queue = new Queue();
  readonly counts = { pending: 0, delivered: 0, refused: 0, dropped: 0 };
  closed = false;
  #send: Send;
  #warn: Warn;
  #size: number;
  #underWay = new Set<Parcel>();
  #batchBytes = MOST_BYTES;
  #backoffMs = FIRST_BACKOFF_MS;
  #backoffUntil = 0;
  #retryAfterUntil = 0;
  #timer: number | undefined;
  #timerAt = Infinity;
  #unwatch: (() => void) | undefined;

  constructor(send: Send, warn: Warn, size: number) {
    this.#send = send;
    this.#warn = warn;
    this.#size = size;
  }

  /** Gives the service's answer, or nothing if the item is refused or dropped. */
  async add(entry: Entry, redraws?: boolean): Promise<Json | undefined> {
    const { kind } = entry;
    if (this.closed || this.queue.placeOf(kind).size >= this.#size) {
      const code = this.closed ? "closed" : "queue_full";
      this.lose(kind, "dropped", new Failure(code, "the queue takes no more"));
      return undefined;
    }
    const { done } = this.queue.add(entry, redraws);
    this.counts.pending++;
    this.#unwatch ??= watchEndings({
      hidden: () => this.#dispatch("hidden"),
      left: () => this.#dispatch("left"),
      exiting: () => void this.flush(FLUSH_MS).then(() => this.dropAll()),
    });
    // A hidden page's timers are slowed, and it may be on its way out.
    if (isHidden()) this.#dispatch("hidden");
    else if (kind === "reward") this.#wakeIn(GATHER_MS);
    else this.#dispatch();
    return done;
  }

  lose(kind: Kind, fate: "refused" | "dropped", error: unknown): void {
    this.counts[fate]++;
    this.#warn(`${kind} ${fate}`, error);
  }

  /** Sends what is queued now, and says whether all of it left. */
  async flush(timeoutMs: number): Promise<boolean> {
    const { dropped } = this.counts;
    const all = Promise.all(this.queue.items.map((item) => item.done));
    this.#backoffMs = FIRST_BACKOFF_MS;
    this.#backoffUntil = 0;
    this.#dispatch();
    return !!(await within(timeoutMs, all)) && this.counts.dropped === dropped;
  }

  dropAll(): void {
    const failure = new Failure("unsent", "the service was not reached in time");
    for (const item of this.queue.items) this.#finish(item, failure);
    for (const parcel of this.#underWay) parcel.controller.abort();
  }

  #wakeIn(ms: number): void {
    if (this.#timerAt <= now() + ms) return;
    clearTimeout(this.#timer);
    this.#timerAt = now() + ms;
    this.#timer = inBackground(ms, () => {
      this.#timerAt = Infinity;
      this.#dispatch();
    });
  }

  #dispatch(haste: Haste = "none"): void {
    if (!this.counts.pending) return;
    const due = Math.max(this.#retryAfterUntil, haste === "none" ? this.#backoffUntil : 0);
    const pauseMs = haste === "left" ? 0 : due - now();
    this.#wakeIn(pauseMs > 0 ? pauseMs : SET_ASIDE_MS);
    if (pauseMs <= 0) for (const parcel of this.#pack(haste)) void this.#deliver(parcel);
  }

  /** A request for each ticket and alias, and one batch of rewards, as far as there is room. */
  #pack(haste: Haste): Parcel[] {
    const underWay = [...this.#underWay];
    const parcels: Parcel[] = [];
    const calm = haste === "none";
    let used = underWay.reduce((sum, parcel) => sum + parcel.bytes, 0);
    let batch: Parcel | undefined;
    for (const item of this.queue.ready(haste !== "left")) {
      const isReward = item.kind === "reward";
      // One batch at a time keeps the rewards in order.
      if (calm && isReward && underWay.some(isBatch)) break;
      if (calm && !batch && underWay.length + parcels.length >= MOST_REQUESTS) break;
      const text = JSON.stringify(isReward ? this.#timed(item) : item.body);
      const bytes = new TextEncoder().encode(text).length + 1;
      if (used && used + bytes > MOST_BYTES) break;
      if (calm && batch && batch.bytes + bytes > this.#batchBytes) break;
      const parcel = batch ?? { items: [], texts: [], bytes: 0, controller: new AbortController() };
      if (!batch) parcels.push(parcel);
      if (isReward) batch = parcel;
      parcel.items.push(item);
      parcel.texts.push(text);
      parcel.bytes += bytes;
      used += bytes;
    }
    return parcels;
  }

  /** The service goes by `sent_at` less `at`, so an error in this machine's clock cancels out. */
  #timed({ body, calledAt }: Item): Json {
    if (body.at !== undefined) return body;
    // A page's device may have slept. A server does not, but its clock may have been set.
    const waitedMs = Math.round(inPage() ? age(calledAt) : now() - calledAt.monotonic);
    const sentAt = Math.max(Date.now(), waitedMs);
    return { ...body, at: (sentAt - waitedMs) / 1000, sent_at: sentAt / 1000 };
  }

  async #deliver(parcel: Parcel): Promise<void> {
    const { items } = parcel;
    this.#underWay.add(parcel);
    for (const item of items) item.notBefore = Infinity;
    try {
      const answers = await this.#post(parcel);
      this.#backoffMs = FIRST_BACKOFF_MS;
      this.#batchBytes = Math.min(2 * this.#batchBytes, MOST_BYTES);
      items.forEach((item, place) => this.#settle(item, answers[place]!));
    } catch (error) {
      for (const item of items) item.notBefore = 0;
      // The batch may have been too much for a proxy, for the rate limit or for the time allowed.
      if (isBatch(parcel)) this.#batchBytes = parcel.bytes / 2;
      if (!parcel.controller.signal.aborted || this.counts.pending) this.#backOff(asFailure(error));
    }
    this.#underWay.delete(parcel);
    this.#dispatch();
  }

  /** An answer or a refusal for each item. Rejects if the service gave no answer. */
  async #post(parcel: Parcel): Promise<(Json | Failure)[]> {
    const { items, texts, bytes, controller } = parcel;
    const call = { timeoutMs: ATTEMPT_MS, keepalive: bytes <= MOST_BYTES, controller };
    try {
      if (!isBatch(parcel)) {
        const path = items[0]!.kind === "alias" ? "/alias" : "/choose";
        const answer = await this.#send(path, { ...call, body: texts[0] });
        if (!answer.unit) throw badAnswer();
        if (answer.reason === "degraded") throw new Failure("degraded", "nothing was stored");
        return [answer];
      }
      const body = `{"requests":[${texts.join()}]}`;
      const { results } = await this.#send("/reward/batch", { ...call, body });
      if (!Array.isArray(results) || results.length !== items.length) throw badAnswer();
      return results.map((one: Json) => (one.results ? one : failureOf(one.error)));
    } catch (error) {
      const failure = asFailure(error);
      if (failure.temporary && failure.code !== "unreadable_experiment") throw failure;
      return items.map(() => failure);
    }
  }

  #backOff(failure: Failure): void {
    this.#backoffUntil = now() + this.#backoffMs * (0.5 + Math.random() / 2);
    this.#backoffMs = Math.min(2 * this.#backoffMs, LONGEST_BACKOFF_MS);
    const askedMs = failure.retryAfterMs * (1 + Math.random() / 5);
    this.#retryAfterUntil = Math.max(this.#retryAfterUntil, now() + askedMs);
    this.#warn("delivery failed and will be retried", failure);
  }

  #settle(item: Item, answer: Json | Failure): void {
    const failure = answer instanceof Failure ? answer : undefined;
    item.notBefore = 0;
    if (failure?.temporary) {
      item.notBefore = now() + SET_ASIDE_MS;
    } else if (failure?.code === "stale_ticket" && item.redraws) {
      // Ask for a new draw and store whichever arm it gives: keeping only the same arm is biased.
      item.body.ticket = item.redraws = undefined;
    } else {
      this.#finish(item, answer);
    }
  }

  #finish(item: Item, answer: Json | Failure): void {
    const place = this.queue.placeOf(item.kind);
    if (!place.has(item)) return;
    const isDropped = answer instanceof Failure && answer.temporary;
    if (item.savedAs && !isDropped) removeSaved(item.savedAs);
    if (answer instanceof Failure) {
      this.lose(item.kind, isDropped ? "dropped" : "refused", answer);
      item.finish();
    } else {
      warnOfNoEffect(answer, this.#warn);
      // The decision dates from now, and what the visitor did meanwhile must count for it.
      if (answer.reason === "assigned" && age(item.calledAt) > LATE_TICKET_MS) {
        for (const reward of this.queue.rewards) {
          const isAfter = reward.calledAt.wall >= item.calledAt.wall;
          if (isAfter && reward.units[0] === item.units[0]) reward.calledAt = stamp();
        }
      }
      this.counts.delivered++;
      item.finish(answer);
    }
    place.delete(item);
    if (--this.counts.pending) return;
    // An idle client leaves nothing behind, so that it can be collected without a `close`.
    clearTimeout(this.#timer);
    this.#timerAt = Infinity;
    this.#unwatch?.();
    this.#unwatch = undefined;
  }
}
