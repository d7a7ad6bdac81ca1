// What is on its way to the service, in the order of the calls, and which of it may go now.

import { now, type Stamp } from "./time.js";
import type { Json } from "./transport.js";

export type Kind = "ticket" | "alias" | "reward";

/** Plain JSON, so that it can be saved for the next page. */
export interface Entry {
  kind: Kind;
  units: string[];
  body: Json;
  calledAt: Stamp;
  /** The key of the entry's copy in the browser's storage. */
  savedAs?: string;
}

export interface Item extends Entry {
  /** For a ticket: whether its caller will show another arm, should the ticket have gone stale. */
  redraws?: boolean;
  /** The earliest time to send, by the monotonic clock. Infinite while a request has the item. */
  notBefore: number;
  /** Gives the service's answer, or nothing if the item was refused or dropped. */
  done: Promise<Json | undefined>;
  finish(answer?: Json): void;
}

export class Queue {
  // Two sets, so that a flood of rewards neither pushes out other items nor slows their look-up.
  readonly rewards = new Set<Item>();
  readonly others = new Set<Item>();

  add(entry: Entry, redraws?: boolean): Item {
    const item = { ...entry, redraws, notBefore: 0 } as Item;
    item.done = new Promise((resolve) => (item.finish = resolve));
    this.placeOf(item.kind).add(item);
    return item;
  }

  placeOf(kind: Kind): Set<Item> {
    return kind === "reward" ? this.rewards : this.others;
  }

  get items(): Item[] {
    return [...this.others, ...this.rewards];
  }

  aliasOf(unit: string): Item | undefined {
    return [...this.others].find((one) => one.kind === "alias" && one.units.includes(unit));
  }

  /**
   * What may be sent now, rewards last. An item waits for its units' tickets and aliases: a late
   * ticket changes its rewards' times, and of two aliases of one id the first wins.
   */
  *ready(inOrder: boolean): Generator<Item> {
    const awaited = new Set<string>();
    for (const item of this.items) {
      const waits = inOrder && item.kind !== "ticket" && item.units.some((u) => awaited.has(u));
      if (item.notBefore <= now() && !waits) yield item;
      if (item.kind !== "reward") for (const unit of item.units) awaited.add(unit);
    }
  }
}
