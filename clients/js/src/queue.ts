// What is on its way to the service, in the order of the calls, and which of it may go now.

import { now, stamp, type Stamp } from "./time.js";
import type { Json } from "./transport.js";

/** A `choice` is sent by its caller. It stands in the queue only to hold back what follows it. */
export type Kind = "choice" | "ticket" | "alias" | "reward";

export interface Item {
  kind: Kind;
  units: string[];
  body: Json;
  calledAt: Stamp;
  /** The earliest time to send, by the monotonic clock. Infinite while a request has the item. */
  notBefore: number;
  /** Gives the service's answer, or nothing if the item was refused or dropped. */
  done: Promise<Json | undefined>;
  finish(answer?: Json): void;
}

export class Queue {
  // Two maps, so that a flood of rewards neither pushes out other items nor slows their look-up.
  readonly rewards = new Map<Item, number>();
  readonly others = new Map<Item, number>();
  #serial = 0;

  add(kind: Kind, units: string[], body: Json): Item {
    let finish!: Item["finish"];
    const done = new Promise<Json | undefined>((resolve) => (finish = resolve));
    const notBefore = kind === "choice" ? Infinity : 0;
    const item = { kind, units, body, calledAt: stamp(), notBefore, done, finish };
    this.placeOf(kind).set(item, ++this.#serial);
    return item;
  }

  placeOf(kind: Kind): Map<Item, number> {
    return kind === "reward" ? this.rewards : this.others;
  }

  /** Every item that the outbox has to deliver. */
  get items(): Item[] {
    return [...this.others.keys(), ...this.rewards.keys()].filter(({ kind }) => kind !== "choice");
  }

  aliasOf(unit: string): Item | undefined {
    return [...this.others.keys()].find((one) => one.kind === "alias" && one.units.includes(unit));
  }

  /** The rewards of a ticket's unit that were called for after it. */
  rewardsBehind(ticket: Item): Item[] {
    const serial = this.others.get(ticket)!;
    return [...this.rewards]
      .filter(([reward, own]) => own > serial && reward.units[0] === ticket.units[0])
      .map(([reward]) => reward);
  }

  /**
   * What may be sent now, rewards last. A reward that overtook its unit's choice, ticket or alias
   * would find no decision. An alias waits for them too, since it lets the other id's rewards go.
   */
  *ready(inOrder: boolean): Generator<Item> {
    const firstOf = new Map<string, number>();
    const time = now();
    for (const place of [this.others, this.rewards]) {
      for (const [item, serial] of place) {
        const behind = item.units.some((unit) => (firstOf.get(unit) ?? serial) < serial);
        if (item.notBefore <= time && !(inOrder && behind && item.kind !== "ticket")) yield item;
        if (item.kind === "reward") continue;
        for (const unit of item.units) if (!firstOf.has(unit)) firstOf.set(unit, serial);
      }
    }
  }
}
