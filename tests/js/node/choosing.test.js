import assert from "node:assert/strict";
import test from "node:test";

import { Client } from "fanmill-client";

import { down, hang, refuse, reply, world } from "./world.js";

test("a wrong setting throws in the constructor", () => {
  const good = { url: "http://127.0.0.1", key: "k" };
  for (const wrong of [{ url: undefined }, { url: "x:80" }, { key: "k\n" }, { timeoutMs: NaN }]) {
    const message = new RegExp(Object.keys(wrong)[0]);
    assert.throws(() => new Client({ ...good, ...wrong }), { name: "TypeError", message });
  }
});

for (const [part, route] of Object.entries({
  response: hang,
  body: () => ({ ...reply(200), json: hang }),
})) {
  test(`a ${part} that never comes gives the default at the deadline`, async (t) => {
    const { choose, clock, routes, requests } = world(t);
    routes["/choose"] = route;
    let choice;
    choose("u", { defaultPayload: 7 }).then((given) => (choice = given));
    await clock.pass(249);
    assert.equal(choice, undefined);
    await clock.pass(1);
    assert.deepEqual([choice.arm, choice.payload, choice.reason], ["blue", 7, "fallback"]);
    assert.ok(requests[0].signal.aborted);
  });
}

for (const [name, route] of Object.entries({
  "no connection": down,
  "a wrong key": refuse(401, "unauthorized"),
  "a proxy's page": () => reply(502),
  "a page with a 200": () => reply(200),
  "another experiment": () => reply(200, { experiment: "other", arm: "red", reason: "assigned" }),
})) {
  test(`${name} gives the default, and one warning a minute`, async (t) => {
    const { client, choose, clock, routes, logged } = world(t);
    routes["/choose"] = route;
    assert.equal((await choose()).arm, "blue");
    await choose();
    assert.deepEqual([logged.length, client.stats.fallbacks], [1, 2]);
    await clock.pass(60_000);
    await choose();
    assert.equal(logged.length, 2);
  });
}

test("wrong arguments and a broken logger throw nothing, and send nothing", async (t) => {
  const { client, choose, requests } = world(t, { log: () => assert.fail() });
  for (const unit of ["", NaN, 1.5, {}, "\ud800", "x".repeat(257)]) {
    assert.equal((await choose(unit)).reason, "fallback");
    client.reward("exp", { unit });
    await client.alias(unit, "u");
  }
  assert.equal((await client.choose()).reason, "fallback");
  for (const wrong of [{ value: NaN }, { value: "1" }, { at: 5 }, { at: new Date(NaN) }]) {
    client.track("purchase", { unit: "u", ...wrong });
  }
  client.track("purchase");
  await client.flush();
  assert.deepEqual([requests, client.stats.refused], [[], 17]);
});

test("a bad attribute is left out, and the unit is still enrolled", async (t) => {
  const { choose, sent } = world(t);
  const sound = { country: "DE", roles: ["admin", 7, null], tags: [] };
  const bad = { cart: {}, age: NaN, plan: undefined, rows: [[1]], ids: Array(101).fill(1) };
  await choose(42, { attributes: { ...sound, ...bad } });
  const [{ unit, attributes }] = sent("/choose");
  assert.deepEqual([unit, attributes], ["42", sound]);
});

test("on a server, calls with no unit never share one", async (t) => {
  const { client, choose } = world(t);
  assert.notEqual((await choose(null)).unit, (await choose(null)).unit);
  assert.equal(client.anonymousId, undefined);
});

test("a server's preview makes up no id", async (t) => {
  const { choose, sent } = world(t);
  assert.equal((await choose(null, { preview: true })).unit, "");
  assert.deepEqual(sent("/choose"), [{ experiment: "exp", preview: true, no_id: true }]);
});

test("under a DOM shim a server is still a server", async (t) => {
  // A class behind a proxy is printed as native code.
  globalThis.Document = new Proxy(class Document {}, {});
  globalThis.document = { cookie: "fanmill_id=shared" };
  t.after(() => delete globalThis.Document && delete globalThis.document);
  const { client, choose, requests } = world(t, { consent: true });
  assert.notEqual((await choose(null)).unit, (await choose(null)).unit);
  assert.equal(client.anonymousId, undefined);
  assert.deepEqual([requests[0].search, requests[0].headers.Authorization], ["", "Bearer k"]);
});

test("Next.js hears of every choice while it prerenders, however many it stops", async (t) => {
  const { choose, routes, requests } = world(t);
  routes["/choose"] = () => Promise.reject({ digest: "DYNAMIC_SERVER_USAGE" });
  for (let page = 0; page < 9; page++) await choose(page);
  assert.deepEqual(
    requests.map(({ next }) => next),
    Array(9).fill({ revalidate: 0 }),
  );
});

test("an outage keeps a unit on its last arm, but a deleted experiment does not", async (t) => {
  const { choose, clock, routes } = world(t);
  await choose();
  await clock.pass(5000);
  routes["/choose"] = down;
  const { arm, payload, reason } = await choose();
  assert.deepEqual([arm, payload, reason], ["green", { color: "green" }, "fallback"]);
  routes["/choose"] = refuse(404, "not_found");
  assert.equal((await choose()).arm, "blue");
});

test("after five failures nobody waits, until a probe is answered", async (t) => {
  const { choose, clock, routes, requests } = world(t);
  routes["/choose"] = down;
  for (let unit = 0; unit < 9; unit++) await choose(unit);
  assert.equal(requests.length, 5);
  delete routes["/choose"];
  await clock.pass(500);
  const both = await Promise.all([choose("a"), choose("b")]);
  assert.deepEqual([both[0].reason, both[1].reason], ["assigned", "fallback"]);
  assert.equal((await choose("c")).reason, "assigned");
});

test("while an alias cannot be delivered, the new id gets the old one's arm", async (t) => {
  const { client, choose, clock, routes, sent } = world(t);
  routes["/alias"] = refuse(503, "unavailable");
  const both = Promise.all([client.alias("anon", "user"), choose("user")]);
  await clock.pass(250);
  assert.equal((await both)[1].unit, "user");
  assert.equal(sent("/choose")[0].unit, "anon");
});
