// An episode from TypeScript. First: envrig up babyai
import { connect } from "envrig";

const client = connect(process.argv[2] ?? "127.0.0.1:7070");
const episode = await client.reset({ task: "GoToLocal/7" });
while (!episode.done) {
  const { choices } = episode.observation;
  const step = await episode.step(choices[Math.floor(Math.random() * choices.length)]!);
  console.log(step.observation.text);
}
console.log(await episode.verify());
await client.close();
