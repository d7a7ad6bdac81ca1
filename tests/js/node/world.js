// A client with a pretend service and a pretend clock, so that no test waits or depends on speed.
import { Client } from "fanmill-client";

export const problem = (status, code) => ({ status, code, detail: code });

/** An answer of the service other than a 200. It needs no I/O, so it is read at once. */
export const reply = (status, body, headers = {}) => ({
  ok: status === 200,
  status,
  headers: { get: (name) => headers[name] ?? null },
  json: async () => body ?? JSON.parse("<html>"),
});

export const refuse = (status, code, headers) => () =>
  reply(status, problem(status, code), headers);
export const down = () => Promise.reject(new TypeError("fetch failed"));
export const hang = () => new Promise(() => {});

const settle = () => new Promise((resolve) => setImmediate(resolve));

function pretendClock(t) {
  const clock = { monotonic: 0, offset: 1_800_000_000_000, timers: new Set() };
  t.mock.method(performance, "now", () => clock.monotonic);
  t.mock.method(Date, "now", () => clock.monotonic + clock.offset);
  t.mock.method(globalThis, "clearTimeout", (timer) => clock.timers.delete(timer));
  t.mock.method(globalThis, "setTimeout", (run, ms) => {
    const timer = { run, at: clock.monotonic + Math.max(ms, 1), unref: () => (timer.idle = true) };
    clock.timers.add(timer);
    return timer;
  });
  clock.pass = async (ms) => {
    const end = clock.monotonic + ms;
    for (;;) {
      await settle();
      const [next] = [...clock.timers].filter(({ at }) => at <= end).sort((a, b) => a.at - b.at);
      clock.monotonic = next?.at ?? end;
      if (!next) return;
      clock.timers.delete(next);
      next.run();
    }
  };
  return clock;
}

/** Set `routes[path]` to change what the service does, and delete it to put that back. */
export function world(t, options = {}) {
  const clock = pretendClock(t);
  const service = { arm: "green", reason: "assigned", revision: "r1" };
  const usual = {
    "/choose": ({ experiment, unit, preview }) =>
      reply(200, {
        ...{ experiment, unit, payload: { color: service.arm }, ...service },
        ...(preview && { reason: "preview", ticket: "t", revision: null }),
      }),
    "/alias": (body) => reply(200, body),
    "/reward/batch": ({ requests }) =>
      reply(200, { results: requests.map(() => ({ results: [] })) }),
    "/revisions": ({ experiments }) => {
      const pairs = experiments.split(",").map((key) => [key, service.revision]);
      return reply(200, { revisions: Object.fromEntries(pairs) });
    },
  };
  const [routes, requests, logged] = [{}, [], []];
  const fetch = async (address, init) => {
    const { pathname: path, search, searchParams } = new URL(address);
    const body = init.body ? JSON.parse(init.body) : Object.fromEntries(searchParams);
    requests.push({ ...init, path, search, body, at: clock.monotonic });
    return (routes[path] ?? usual[path])(body);
  };
  const log = (message) => logged.push(message);
  const client = new Client({ url: "http://127.0.0.1", key: "k", fetch, log, ...options });
  t.after(() => Promise.all([client.close(0), clock.pass(1)]));
  const sent = (path) => requests.filter((one) => one.path === path).map((one) => one.body);
  return {
    ...{ client, clock, service, usual, routes, requests, logged, sent },
    paths: () => requests.map((one) => one.path),
    rewards: () => sent("/reward/batch").flatMap((body) => body.requests),
    choose: (unit = "u", more = {}) => client.choose("exp", { unit, default: "blue", ...more }),
    /** Keeps a route's answers back until the function that it gives is called. */
    delay(path) {
      let open;
      const opened = new Promise((resolve) => (open = resolve));
      routes[path] = (body) => opened.then(() => usual[path](body));
      return open;
    },
  };
}
