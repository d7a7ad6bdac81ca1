// Checking what goes out and what comes back. JSON would turn NaN into null, which counts as 1.

import { badAnswer, Failure, invalid, type Warn } from "./failure.js";
import type { Json } from "./transport.js";
import type { Attributes, Choice, RewardOptions } from "./types.js";

const MAX_ATTRIBUTES = 50;
const MAX_LIST_ITEMS = 100;

/** Half a surrogate pair is not UTF-8, and would spoil its whole batch. */
const isText = (value: unknown, longest: number): value is string =>
  typeof value === "string" && !/[\0\p{Cs}]/u.test(value) && [...value].length <= longest;

const isScalar = (value: unknown) =>
  value === null || typeof value === "boolean" || Number.isFinite(value) || isText(value, 256);

export function identifier(field: string, value: unknown): string {
  const text = typeof value === "bigint" || Number.isSafeInteger(value) ? String(value) : value;
  if (text && isText(text, 256)) return text;
  throw invalid(`\`${field}\` must be an integer, or a string of 1 to 256 characters`);
}

/** A bad attribute is left out: refusing the unit would skew who is in the experiment. */
export function soundAttributes(given: Attributes | undefined, warn: Warn): Attributes | undefined {
  if (!given) return undefined;
  let room = MAX_ATTRIBUTES;
  const kept = Object.entries(given).filter(([name, value]) => {
    if (value === undefined) return false;
    const items = [value].flat();
    const sound = items.length <= MAX_LIST_ITEMS && items.every(isScalar);
    if (sound && name && isText(name, 100) && room-- > 0) return true;
    const detail = `\`${name}\` is not one of up to 50 short scalars or lists`;
    warn("an attribute was left out", invalid(detail));
    return false;
  });
  return Object.fromEntries(kept);
}

export type Target = "experiment" | "event";

export function rewardBody(target: Target, name: string, options: RewardOptions) {
  const { unit, value, currency, idempotencyKey, at } = options;
  if (value != null && typeof value !== "boolean" && !Number.isFinite(value)) {
    throw invalid("`value` must be a finite number or a boolean");
  }
  if (at != null && !Number.isFinite(at.getTime?.())) throw invalid("`at` must be a valid Date");
  return {
    [target]: identifier(target, name),
    unit: identifier("unit", unit),
    value,
    currency: currency == null ? undefined : identifier("currency", currency),
    idempotency_key:
      idempotencyKey == null ? undefined : identifier("idempotencyKey", idempotencyKey),
    at: at ? at.getTime() / 1000 : undefined,
  };
}

export const makeChoice = (fields: Pick<Choice, "experiment" | "unit"> & Json) =>
  ({
    experiment: fields.experiment,
    unit: fields.unit,
    arm: fields.arm,
    payload: fields.payload ?? null,
    reason: fields.reason,
    probability: fields.probability ?? null,
    epoch: fields.epoch ?? null,
    why: fields.why ?? null,
    ticket: fields.ticket ?? null,
  }) as Choice;

/** Logs what the service accepted, and yet did not count. */
export function warnOfNoEffect({ why, joined, results }: Json, warn: Warn): void {
  const say = (code: string, detail: string, quietMs?: number) =>
    warn("not counted", new Failure(code, detail), quietMs);
  if (why === "no_id") say(why, "give a `unit`, or consent with `setConsent(true)`", Infinity);
  if (why === "crawler") say(why, "this user agent is a crawler's or a headless browser's");
  if (joined === false) say("not_joined", "an alias's `unit` belongs to someone else");
  if (Array.isArray(results) && results.some((one) => one?.status === "conflict")) {
    say("conflict", "a reward's `idempotencyKey` was sent before with another value");
  }
}

export function readChoice(answer: Json, experiment: string, unit: string): Choice {
  const { arm, reason } = answer;
  if (answer.experiment !== experiment || typeof arm !== "string" || typeof reason !== "string") {
    throw badAnswer();
  }
  return makeChoice({ ...answer, experiment, unit });
}
