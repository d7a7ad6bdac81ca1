import { Client } from "./client.js";
import { randomId } from "./runtime.js";
import type { Attributes, Choice, ChooseOptions, RewardOptions, Unit } from "./types.js";
import { identifier, makeChoice, rewardBody, type Target } from "./wire.js";

export interface SentChoose {
  experiment: string;
  unit: string;
  attributes?: Attributes;
  force?: string;
  preview?: boolean;
}

export interface SentReward {
  experiment?: string;
  event?: string;
  unit: string;
  value?: number | boolean;
  currency?: string;
  at?: Date;
}

/** So that a test can compare a call with an object that names only what was given. */
const given = <T extends object>(fields: T) =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as T;

/**
 * A `Client` that needs no server, and lists its calls as they are made.
 *
 * An experiment that you give no arm falls back. An argument that a real client would log and
 * refuse throws here, so that the test fails.
 */
export class FakeClient extends Client {
  readonly chooses: SentChoose[] = [];
  readonly redeemed: Choice[] = [];
  readonly rewards: SentReward[] = [];
  readonly aliases: [unit: string, alias: string][] = [];
  #arms = new Map<string, { arm: string; payload?: unknown }>();
  #seen = new Set<string>();

  /** `arms` gives the arm that everyone gets, by experiment. */
  constructor(arms: Record<string, string> = {}, options: { anonymousId?: string } = {}) {
    // In a test's pretend DOM, the fake stands for a page whose visitor has consented.
    const { anonymousId = typeof document === "undefined" ? undefined : randomId() } = options;
    super({ url: "http://fanmill.invalid", key: "unused", anonymousId });
    for (const [experiment, arm] of Object.entries(arms)) this.assign(experiment, arm);
  }

  /** From now on give this arm to everyone or, with `unit`, to that unit and its aliases. */
  assign(experiment: string, arm: string, options: { payload?: unknown; unit?: Unit } = {}): void {
    this.#arms.set(`${experiment}\0${options.unit ?? ""}`, { arm, payload: options.payload });
  }

  override async choose<Payload>(experiment: string, options: ChooseOptions<Payload>) {
    const { attributes, force, preview } = options;
    const known = options.unit ?? this.identity.unit;
    const control = { arm: options.default, payload: options.defaultPayload };
    // The visitor of a pretend page has no id once the test has withdrawn consent.
    if (known == null && typeof document !== "undefined") {
      const outside = { ...control, reason: "not_enrolled", why: "no_id" };
      return makeChoice({ experiment, unit: "", ...outside }) as Choice<Payload>;
    }
    const unit = identifier("unit", known ?? randomId());
    this.chooses.push(given({ experiment, unit, attributes, force, preview }));
    const set = this.#armOf(experiment, unit);
    let fields;
    if (force) {
      fields = { arm: force, payload: force === set?.arm ? set.payload : null, reason: "forced" };
    } else if (!set) {
      fields = { ...control, reason: "fallback" };
    } else if (preview) {
      fields = { ...set, reason: "preview", ticket: "fake" };
    } else {
      fields = { ...set, reason: "assigned" };
    }
    return makeChoice({ experiment, unit, ...fields }) as Choice<Payload>;
  }

  override async redeem<Payload>(shown: Choice<Payload>): Promise<Choice<Payload>> {
    if (!shown.ticket) return shown;
    this.redeemed.push(shown);
    return { ...shown, reason: "assigned", ticket: null };
  }

  override reward(experiment: string, options?: RewardOptions): void {
    this.#record("experiment", experiment, options);
  }

  override track(event: string, options?: RewardOptions): void {
    this.#record("event", event, options);
  }

  override async alias(unit: Unit, alias: Unit): Promise<void> {
    this.aliases.push([identifier("unit", unit), identifier("alias", alias)]);
  }

  #armOf(experiment: string, unit: string) {
    const ids = new Set([unit]);
    for (const id of ids) {
      for (const pair of this.aliases) if (pair.includes(id)) ids.add(pair[0]).add(pair[1]);
    }
    return [...ids, ""].map((id) => this.#arms.get(`${experiment}\0${id}`)).find(Boolean);
  }

  #record(target: Target, name: string, options: RewardOptions = {}): void {
    this.identity.withUnit(options.unit, (known) => {
      if ((known ?? "") === "" && typeof document !== "undefined") return;
      const body = rewardBody(target, name, { ...options, unit: known });
      const { unit, value, currency } = body;
      const token = [target, name, unit, body.idempotency_key ?? randomId()].join("\0");
      if (this.#seen.has(token)) return;
      this.#seen.add(token);
      this.rewards.push(given({ [target]: name, unit, value, currency, at: options.at }));
    });
  }
}
