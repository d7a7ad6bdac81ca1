import assert from "node:assert/strict";
import test from "node:test";

import { FanmillProvider, useChoice } from "fanmill-client/react";
import { FakeClient } from "fanmill-client/testing";
import { createElement } from "react";
import { renderToString } from "react-dom/server";

test("a unit's own arm follows its aliases, and an unknown experiment falls back", async () => {
  const fake = new FakeClient({ exp: "green" });
  fake.assign("exp", "red", { unit: 7, payload: 1 });
  await fake.alias(7, "user");
  const armOf = async (key, unit) => (await fake.choose(key, { unit, default: "blue" })).arm;
  const arms = [await armOf("exp", "user"), await armOf("exp", 8), await armOf("other", 7)];
  assert.deepEqual(arms, ["red", "green", "blue"]);
  assert.deepEqual(fake.chooses[0], { experiment: "exp", unit: "user" });
});

test("a repeated key is listed once, and a wrong argument fails the test", () => {
  const fake = new FakeClient({}, { anonymousId: "anon" });
  for (const idempotencyKey of ["a", "a", undefined]) fake.reward("exp", { idempotencyKey });
  assert.deepEqual(fake.rewards, Array(2).fill({ experiment: "exp", unit: "anon" }));
  assert.throws(() => fake.track("purchase", { value: NaN }), /finite/);
});

test("in a pretend DOM the visitor has an id, which follows log-out and consent", async (t) => {
  globalThis.document = {};
  t.after(() => delete globalThis.document);
  const fake = new FakeClient({ exp: "green" });
  const first = await fake.choose("exp", { default: "blue" });
  fake.track("purchase", { value: 5, currency: "EUR" });
  fake.reset();
  assert.notEqual(fake.anonymousId ?? first.unit, first.unit);
  fake.setConsent(false);
  fake.track("purchase");
  assert.equal((await fake.choose("exp", { default: "blue" })).arm, "blue");
  const sent = { event: "purchase", unit: first.unit, value: 5, currency: "EUR" };
  assert.deepEqual(fake.rewards, [sent]);
});

test("rendering on a server shows the given arm or the default, and calls nothing", async () => {
  const client = new FakeClient({ exp: "green" });
  const choices = [await client.choose("exp", { default: "blue", preview: true })];
  const Arm = ({ name }) => useChoice(name, { default: "blue" }).arm;
  const render = (name) =>
    renderToString(
      createElement(FanmillProvider, { client, choices }, createElement(Arm, { name })),
    );
  assert.deepEqual([render("exp"), render("other")], ["green", "blue"]);
  assert.deepEqual([client.chooses.length, client.redeemed], [1, []]);
});
