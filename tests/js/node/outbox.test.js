import assert from "node:assert/strict";
import test from "node:test";

import { down, hang, problem, refuse, reply, world } from "./world.js";

const BATCH = "/reward/batch";
const units = (rewards) => rewards.map(({ unit }) => unit);
const waited = ({ at, sent_at }) => Math.round((sent_at - at) * 1000);

/** A route that fails the items for which `errorOf` gives a problem. */
const failing = (errorOf) => (body) => {
  const results = body.requests.map((one) => errorOf(one));
  return reply(200, { results: results.map((error) => (error ? { error } : { results: [] })) });
};

test("rewards share a batch, each with its own key", async (t) => {
  const { client, clock, requests, rewards } = world(t);
  const listeners = process.listenerCount("beforeExit");
  client.reward("exp", { unit: "a", value: 2 });
  client.track("purchase", { unit: "a" });
  client.track("purchase", { unit: "a", idempotencyKey: 7, at: new Date(1500) });
  await clock.pass(20);
  const [first, second, third] = rewards();
  assert.deepEqual([requests.length, first.experiment, first.value], [1, "exp", 2]);
  assert.notEqual(first.idempotency_key, second.idempotency_key);
  assert.deepEqual(third, { event: "purchase", unit: "a", idempotency_key: "7", at: 1.5 });
  assert.deepEqual([clock.timers.size, process.listenerCount("beforeExit")], [0, listeners]);
});

for (const [name, route] of Object.entries({
  "no connection": down,
  "no answer": hang,
  "a 503": refuse(503, "unavailable"),
  "a proxy's 404": () => reply(404),
  "too few results": () => reply(200, { results: [] }),
  "an item's 503": failing(() => problem(503, "unavailable")),
})) {
  test(`after ${name} a reward is sent again, with the same key and time`, async (t) => {
    const { client, clock, routes, rewards, requests } = world(t);
    routes[BATCH] = route;
    client.reward("exp", { unit: "a" });
    await clock.pass(30_000);
    delete routes[BATCH];
    // A server's clock that is set does not change how long the reward has waited.
    clock.offset += 3_600_000;
    await clock.pass(20_000);
    assert.equal(new Set(rewards().map((one) => one.idempotency_key)).size, 1);
    assert.ok(Math.abs(waited(rewards().at(-1)) - requests.at(-1).at) <= 1);
    assert.ok(requests.length > 2 && requests.length < 40, `${requests.length} requests`);
    assert.equal(client.stats.delivered, 1);
  });
}

test("no timer of a waiting reward keeps Node alive", async (t) => {
  const { client, clock, routes } = world(t);
  routes[BATCH] = down;
  client.reward("exp", { unit: "a" });
  await clock.pass(1000);
  assert.deepEqual(
    [...clock.timers].map((timer) => timer.idle),
    [true],
  );
});

test("Retry-After holds, even against a flush", async (t) => {
  const { client, clock, routes, requests } = world(t);
  routes[BATCH] = refuse(429, "rate_limited", { "Retry-After": "30" });
  client.reward("exp", { unit: "a" });
  await clock.pass(20);
  delete routes[BATCH];
  const [flushed] = await Promise.all([client.flush(), clock.pass(29_000)]);
  assert.deepEqual([flushed, requests.length], [false, 1]);
  await clock.pass(8000);
  assert.equal(client.stats.delivered, 1);
});

test("a refused or unreadable reward holds up no other", async (t) => {
  const { client, clock, routes, logged } = world(t);
  const errors = { gone: problem(404, "not_found"), new: problem(409, "unreadable_experiment") };
  routes[BATCH] = failing(({ experiment }) => errors[experiment]);
  for (const experiment of ["gone", "new", "exp"]) client.reward(experiment, { unit: "a" });
  await clock.pass(20);
  assert.deepEqual(client.stats, {
    fallbacks: 0,
    pending: 1,
    delivered: 1,
    refused: 1,
    dropped: 0,
  });
  assert.match(logged[0], /reward refused.*not_found/);
});

test("batches shrink until a proxy takes them, and keep their order", async (t) => {
  const { client, clock, routes, usual } = world(t);
  const taken = [];
  routes[BATCH] = (body) => {
    if (body.requests.length > 50) return reply(413);
    taken.push(...units(body.requests));
    return usual[BATCH](body);
  };
  const all = Array.from({ length: 1000 }, (_, unit) => String(unit));
  for (const unit of all) client.reward("exp", { unit });
  await clock.pass(30_000);
  assert.deepEqual(taken, all);
});

const previewed = { experiment: "exp", unit: "a", arm: "green", ticket: "t" };

for (const [name, path, start] of [
  ["ticket", "/choose", (client) => client.redeem(previewed)],
  ["alias", "/alias", (client) => client.alias("anon", "a")],
]) {
  test(`a reward waits for its own unit's ${name}, and another's does not`, async (t) => {
    const { client, clock, delay, rewards } = world(t);
    const answer = delay(path);
    start(client);
    client.reward("exp", { unit: "a" });
    client.reward("exp", { unit: "b" });
    await clock.pass(200);
    assert.deepEqual(units(rewards()), ["b"]);
    answer();
    await clock.pass(20);
    assert.deepEqual(units(rewards()), ["b", "a"]);
  });
}

test("a reward under the new id waits for the old id's ticket", async (t) => {
  const { client, clock, delay, paths } = world(t);
  const answer = delay("/choose");
  client.redeem(previewed);
  client.alias("a", "user");
  client.reward("exp", { unit: "user" });
  await clock.pass(200);
  assert.deepEqual(paths(), ["/choose"]);
  answer();
  await clock.pass(20);
  assert.deepEqual(paths(), ["/choose", "/alias", BATCH]);
});

test("a reward behind a ticket that was long delayed is not dated before its decision", async (t) => {
  const { client, clock, routes, rewards } = world(t);
  routes["/choose"] = down;
  const stored = client.redeem(previewed);
  client.reward("exp", { unit: "a" });
  await clock.pass(60_000);
  delete routes["/choose"];
  await clock.pass(5000);
  assert.deepEqual([(await stored).reason, rewards().map(waited)], ["assigned", [0]]);
});

test("a ticket that meets a database outage is kept until it is stored", async (t) => {
  const { client, clock, service } = world(t);
  service.reason = "degraded";
  const stored = client.redeem(previewed);
  await clock.pass(3000);
  service.reason = "assigned";
  await clock.pass(5000);
  assert.equal((await stored).reason, "assigned");
});

test("a wrong ticket stores nothing, and leaves the arm that is shown", async (t) => {
  const { client, routes, requests } = world(t);
  routes["/choose"] = refuse(422, "wrong_ticket");
  assert.deepEqual(await client.redeem(previewed), { ...previewed, ticket: null });
  assert.deepEqual([requests.length, client.stats.refused], [1, 1]);
});

test("a conflict, and an alias that joined nothing, are logged", async (t) => {
  const { client, clock, routes, logged, rewards } = world(t);
  routes["/alias"] = (body) => reply(200, { ...body, joined: false });
  routes[BATCH] = () => reply(200, { results: [{ results: [{ status: "conflict" }] }] });
  await client.alias("anon", "user");
  client.track("purchase", { unit: "user", value: 5, currency: "EUR", idempotencyKey: 1 });
  await clock.pass(20);
  assert.equal(rewards()[0].currency, "EUR");
  assert.match(logged.join(), /\(not_joined\),.*\(conflict\)$/);
});

test("a full queue drops rewards, and still takes an alias", async (t) => {
  const { client, sent } = world(t, { queueSize: 2 });
  for (const unit of "abc") client.reward("exp", { unit });
  await client.alias("x", "y");
  assert.deepEqual([client.stats.dropped, sent("/alias").length], [1, 1]);
});

test("close gives up on time, and ends its request", async (t) => {
  const { client, choose, clock, routes, requests } = world(t);
  routes[BATCH] = hang;
  client.reward("exp", { unit: "a" });
  await Promise.all([client.close(), clock.pass(5000)]);
  client.reward("exp", { unit: "a" });
  assert.equal((await choose()).reason, "fallback");
  assert.deepEqual([client.stats.dropped, requests.map((one) => one.signal.aborted)], [2, [true]]);
});
