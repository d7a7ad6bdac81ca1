// The choices that the service has given. Any of them can be fallen back on. A stored decision
// also answers a repeat, while its experiment's revision is known to be the same.
//
// Repeats start the polls, and a revision is trusted only for a while. So there is no timer, an
// idle client is silent, and one that wakes from sleep asks before it answers.

import { age, stamp, type Stamp } from "./time.js";
import type { Json, Send } from "./transport.js";
import type { Choice } from "./types.js";

// A worker hears of a change within a second, so a repeat is never five seconds out of date.
const TRUST_MS = 3500;
const POLL_AFTER_MS = 1500;
// The longest that a cached choice can miss another client's alias, or an erasure.
const KEEP_MS = 1_800_000;
// So many keys of the greatest length fit in the 4,000 characters that /revisions takes.
const KEYS_PER_POLL = 39;

interface Entry {
  choice: Choice;
  /** Only a stored decision has a revision. */
  revision: unknown;
  askedAt: Stamp;
}

interface Experiment {
  /** Kept by arm, so that units share a payload, and as JSON, so that no caller can change it. */
  payloads: Map<string, string>;
  revision?: unknown;
  checkedAt: Stamp;
  /** When a choice in this experiment was last repeated from the cache. */
  usedAt: Stamp;
}

const keyOf = (experiment: string, unit: string) => `${experiment}\0${unit}`;

export class Cache {
  // A Map keeps its order, so the first entry is the one that has gone unused longest.
  #entries = new Map<string, Entry>();
  #experiments = new Map<string, Experiment>();
  #polledAt: Stamp | undefined;
  #send: Send;
  #size: number;

  constructor(send: Send, size: number) {
    this.#send = send;
    this.#size = size;
  }

  /** What the service would answer, if that is known. */
  repeat(experiment: string, unit: string): Choice | undefined {
    const key = keyOf(experiment, unit);
    const entry = this.#entries.get(key);
    const known = this.#experiments.get(experiment);
    if (!entry?.revision || entry.revision !== known?.revision) return undefined;
    if (age(known.checkedAt) >= TRUST_MS || age(entry.askedAt) >= KEEP_MS) return undefined;
    known.usedAt = stamp();
    const { checkedAt } = known;
    if (Math.min(age(checkedAt), age(this.#polledAt ?? checkedAt)) >= POLL_AFTER_MS) this.#poll();
    this.#keep(key, entry);
    return { ...entry.choice, payload: this.payload(experiment, entry.choice.arm) };
  }

  lastArm(experiment: string, unit: string): string | undefined {
    return this.#entries.get(keyOf(experiment, unit))?.choice.arm;
  }

  payload(experiment: string, arm: string): unknown {
    return JSON.parse(this.#experiments.get(experiment)?.payloads.get(arm) ?? "null");
  }

  remember(choice: Choice, revision: unknown, askedAt: Stamp): void {
    const { experiment, unit, arm, payload } = choice;
    const first = { payloads: new Map(), checkedAt: askedAt, usedAt: askedAt };
    const known = this.#experiments.get(experiment) ?? first;
    this.#experiments.set(experiment, known);
    known.payloads.set(arm, JSON.stringify(payload));
    if (revision) this.#confirm(known, revision, askedAt);
    const sticky = { ...choice, payload: null, reason: "sticky" };
    this.#keep(keyOf(experiment, unit), { choice: sticky, revision, askedAt });
  }

  /** The unit's next choices go to the service. Its arms remain to fall back on. */
  distrust(unit: string): void {
    for (const experiment of this.#experiments.keys()) {
      const entry = this.#entries.get(keyOf(experiment, unit));
      if (entry) entry.revision = undefined;
    }
  }

  #keep(key: string, entry: Entry): void {
    this.#entries.delete(key);
    this.#entries.set(key, entry);
    if (this.#entries.size > this.#size) this.#entries.delete(this.#entries.keys().next().value!);
  }

  /** Answers can cross, so the one that was asked for last wins. */
  #confirm(known: Experiment, revision: unknown, askedAt: Stamp): void {
    if (askedAt.monotonic < known.checkedAt.monotonic) return;
    known.revision = revision;
    known.checkedAt = askedAt;
  }

  #poll(): void {
    const askedAt = (this.#polledAt = stamp());
    const asked = [...this.#experiments].filter(([, known]) => age(known.usedAt) < TRUST_MS);
    while (asked.length) {
      const some = asked.splice(0, KEYS_PER_POLL);
      const query = { experiments: some.map(([key]) => key).join() };
      this.#send("/revisions", { query, timeoutMs: TRUST_MS })
        .then(({ revisions }) => {
          for (const [key, known] of some) this.#confirm(known, (revisions as Json)[key], askedAt);
        })
        // The trust then runs out, and the choices that go to the service report the trouble.
        .catch(() => {});
    }
  }
}
