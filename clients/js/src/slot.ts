import type { Client } from "./client.js";
import type { Attributes, Choice, ChooseOptions } from "./types.js";

/** One unit's choice in one experiment, shared by all the components that show it. */
export class Slot {
  #client: Client;
  #choice: Choice | undefined;
  #listeners = new Set<() => void>();
  #awaited: { stores: boolean } | undefined;
  #attributes: string | undefined;
  #offered: string;

  constructor(client: Client, given?: Choice) {
    this.#client = client;
    this.#choice = given;
    this.#offered = JSON.stringify(given);
  }

  current = () => this.#choice;

  subscribe = (listener: () => void) => {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  };

  /** Asks when the first component mounts, and when attributes change. Meanwhile the arm stays. */
  preview(experiment: string, options: ChooseOptions): void {
    const attributes = JSON.stringify(options.attributes ?? {});
    const isShared = this.#awaited || this.#listeners.size > 1;
    if (this.#awaited?.stores || (isShared && attributes === this.#attributes)) return;
    this.#attributes = attributes;
    this.#await(this.#client.choose(experiment, { ...options, preview: true }), false);
  }

  /** Takes a server's latest preview. A parent may give an equal one anew in every render. */
  offer(given: Choice): void {
    const text = JSON.stringify(given);
    if (text === this.#offered) return;
    this.#offered = text;
    if (!this.#awaited?.stores) this.#await(Promise.resolve(given), false);
  }

  redeem(shown: Choice, attributes?: Attributes): void {
    if (shown !== this.#choice) return;
    // Drop the ticket, so that no other component redeems the same preview.
    this.#show({ ...shown, ticket: null });
    this.#await(this.#client.redeem(shown, { attributes }), true);
  }

  /** Only the latest call's answer is shown. */
  #await(answer: Promise<Choice>, stores: boolean): void {
    const call = (this.#awaited = { stores });
    void answer.then((choice) => {
      if (this.#awaited !== call) return;
      this.#awaited = undefined;
      if (choice.reason !== "fallback" || !this.#choice) this.#show(choice);
    });
  }

  #show(choice: Choice): void {
    this.#choice = choice;
    for (const listener of this.#listeners) listener();
  }
}
