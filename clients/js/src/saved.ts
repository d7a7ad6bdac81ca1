// Copies of a page's undelivered rewards and tickets, for the next page to send. Each has a key of
// its own in `localStorage`, so tabs never overwrite each other. Sending one twice is harmless.

import type { Entry } from "./queue.js";
import { randomId, withStorage } from "./runtime.js";
import { now } from "./time.js";

const PREFIX = "fanmill:";
// About 400 kB, which leaves the site nearly all of its storage.
const MOST_KEYS = 1000;

const keysOf = (owner: string) =>
  withStorage(() => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX + owner))) ??
  [];

/** `owner` tells one client's entries from those of a client with another key. */
export const save = (owner: string, entry: Entry) =>
  withStorage(() => {
    if (localStorage.length >= MOST_KEYS) return;
    entry.savedAs = PREFIX + owner + Date.now() + randomId();
    localStorage.setItem(entry.savedAs, JSON.stringify(entry));
  });

/** Gives each saved entry to `take`, oldest first. */
export function loadSaved(owner: string, take: (entry: Entry) => void): void {
  for (const key of keysOf(owner).sort()) {
    withStorage(() => {
      const entry: Entry = JSON.parse(localStorage.getItem(key)!);
      // Each page has its own monotonic clock.
      entry.calledAt.monotonic = now();
      take(entry);
    });
  }
}

export const removeSaved = (key: string) => withStorage(() => localStorage.removeItem(key));

export const removeAllSaved = () => keysOf("").forEach(removeSaved);
