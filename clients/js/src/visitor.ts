// How React and the script tag follow and name the visitor. The main entry needs none of this.

import type { Identity } from "./identity.js";
import { listen } from "./runtime.js";
import type { Unit } from "./types.js";

/** Calls the listener whenever the anonymous id may have changed, here or in another tab. */
export function watchVisitor({ listeners }: Identity, listener: () => void): () => void {
  listeners.add(listener);
  const stop = listen({ focus: listener, visibilitychange: listener });
  return () => {
    listeners.delete(listener);
    stop();
  };
}

/** Makes a provider's unit the client's default. Gives the function that takes it back. */
export function nameVisitor(identity: Identity, unit: Unit | undefined, loading: boolean) {
  const waiting: (() => void)[] = [];
  identity.named = unit;
  identity.waiting = loading ? waiting : undefined;
  if (unit != null && !loading) identity.history.add(String(unit));
  return () => {
    identity.named = identity.waiting = undefined;
    // Not at once: a provider takes its old props back just before it gives the new ones.
    for (const retry of waiting) void Promise.resolve().then(retry);
  };
}
