// What differs between a page, Node and an edge runtime. Nothing here runs on import, since edge
// runtimes forbid timers, requests and random numbers outside a request.

interface NodeProcess {
  versions?: { node?: string };
  on(event: string, listener: () => void): void;
  off(event: string, listener: () => void): void;
}

/** Whether this is a real browser. A server's DOM shim has a `document` too, but not a native one. */
export const inPage = () => /Document\(\) {\s*\[native/.test(String(globalThis.Document));

/** Gives nothing outside a page, or where cookies and storage throw, as in a sandboxed frame. */
export function withStorage<T>(use: () => T): T | undefined {
  try {
    return inPage() ? use() : undefined;
  } catch {
    return undefined;
  }
}

/** Listens to a page's events, by their type. Gives the function that stops listening. */
export function listen(listeners: Record<string, () => void>): () => void {
  const entries = inPage() ? Object.entries(listeners) : [];
  // The capture phase brings the document's events to the window too.
  for (const [type, listener] of entries) addEventListener(type, listener, true);
  return () => entries.forEach(([type, listener]) => removeEventListener(type, listener, true));
}

export const isHidden = () => inPage() && document.visibilityState === "hidden";

/** 128 random bits. `randomUUID` would need HTTPS, and Node 18 has no global `crypto`. */
export function randomId(): string {
  const bytes = new Uint8Array(16);
  const random = globalThis.crypto?.getRandomValues(bytes) ?? bytes.map(() => Math.random() * 256);
  return [...random].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** A timer that does not keep Node alive. */
export function inBackground(ms: number, run: () => void): number {
  const timer = setTimeout(run, ms);
  (timer as { unref?: () => void }).unref?.();
  return timer;
}

interface Endings {
  /** The page may come back, or be discarded with no further event. */
  hidden(): void;
  /** The page is being left or closed, and will see no more answers. */
  left(): void;
  /** Node has nothing else to do, and waits for whatever this starts. */
  exiting(): void;
}

/** Gives the function that stops listening. */
export function watchEndings({ hidden, left, exiting }: Endings): () => void {
  if (inPage()) return listen({ visibilitychange: () => isHidden() && hidden(), pagehide: left });
  // Some edge runtimes have a `process` whose methods throw.
  const host = (globalThis as { process?: NodeProcess }).process;
  const node = host?.versions?.node ? host : undefined;
  node?.on("beforeExit", exiting);
  return () => node?.off("beforeExit", exiting);
}
