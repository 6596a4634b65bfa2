// The TypeScript client's side of test_doors.py. It prints what it saw as JSON.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { type Action, connect, Fault, RequestError } from "envrig";

const [scenario, address, given] = process.argv.slice(2);
const client = connect(address, { token: process.env.TOKEN });

async function play({ reset, actions }: { reset: object; actions: Action[] }) {
  const episode = await client.reset(reset);
  const seen = [episode.observation];
  for (const action of actions) seen.push((await episode.step(action)).observation);
  const { success, score, details } = await episode.verify();
  const shown = seen.map(({ text, data, choices }) => ({ text, data, choices }));
  return [shown, { success, score, details }];
}

async function history(reset: object) {
  const episode = await client.reset(reset);
  return episode.history.map(({ action, observation }) => [action ?? null, observation.text]);
}

async function advice(reset: object) {
  const episode = await client.reset(reset);
  const { observation } = await episode.step("peek");
  return [observation.hint, episode.tools.map((tool) => tool.readOnly ?? null)];
}

async function endure() {
  const [info] = await client.describe();
  assert.deepEqual([info?.name, info?.replay, info?.hasExpert], ["unruly", "exact", true]);
  assert.equal((await client.tasks({ split: "train" })).length, 9);
  await assert.rejects(client.reset({ task: "99" }), (e) => (e as RequestError).code === "NOT_FOUND");
  const episode = await client.reset({ task: "9" });
  // The reply to the second is cut off on its way.
  await Promise.all([episode.step("add", { n: 1 }), episode.step("add", { n: 2 })]);
  const twin = await episode.fork();
  await sleep(5000); // well past the lease
  await assert.rejects(twin.step("crash"), (e) => e instanceof Fault && e.kind === "environment");
  await assert.rejects(twin.verify(), Fault);
  assert.ok((await client.reset({ group: "g" })).draw);
  assert.equal((await client.reset({ task: "7", group: "r", rigged: true })).draw?.task, "7");
  const nobody = connect(given, { connectTimeout: 0.2 });
  await assert.rejects(nobody.describe(), (e) => e instanceof Fault && e.kind === "transport");
  await nobody.close();
  return (await episode.verify()).details.trail;
}

const scenarios = {
  play: () => play(JSON.parse(given!)),
  history: () => history(JSON.parse(given!)),
  advice: () => advice(JSON.parse(given!)),
  endure,
};
console.log(JSON.stringify(await scenarios[scenario as keyof typeof scenarios]()));
await client.close();
