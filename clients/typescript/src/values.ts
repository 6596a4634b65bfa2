/** The plain values that users see, and how they are read from the protocol's messages. */

import * as rpc from "./gen/envrig/v1/environment_pb.js";
import type * as pb from "./gen/envrig/v1/values_pb.js";

export type Json = Record<string, unknown>;

export interface Task {
  id: string;
  split: string;
}

/** Something that the agent may call. `parameters` is the JSON Schema of its arguments. */
export interface Tool {
  name: string;
  description: string;
  parameters: Json;
  /** Whether no call of it changes the environment. Absent where the environment does not say. */
  readOnly?: boolean;
}

export interface Action {
  tool: string;
  args: Json;
}

/** Binary content, such as a screenshot. */
export interface Part {
  mediaType: string;
  data: Uint8Array;
}

/** What the agent sees. `choices` are the valid actions, where the environment lists them. */
export interface Observation {
  text: string;
  data: Json;
  parts: Part[];
  choices: Action[];
  /** A harness's advice. Send it to a model as a user's turn after the result, never inside one. */
  hint?: string;
}

/** An action that a Stage played for the agent, with its result. The opening has no action. */
export interface Turn {
  action: Action | undefined;
  observation: Observation;
}

/** What came of an action. Show the agent only `observation`; the rest is for the trainer. */
export interface Step {
  observation: Observation;
  reward: number;
  terminated: boolean;
  truncated: boolean;
  invalid: boolean;
  blocked: boolean;
}

/** What the benchmark's verifier says. */
export interface Verdict {
  success: boolean;
  score: number;
  details: Json;
  legs: Leg[];
}

/** One task of a Chain. If it was never reached, it has a verdict only where that scores below 0. */
export interface Leg {
  env: string;
  task: string;
  verdict: Verdict | undefined;
}

/** What the curriculum chose. It is for the trainer, and not for the agent. */
export interface Draw {
  task: string;
  seed: bigint;
  harness: string | undefined;
  harnessDigest: string | undefined;
  curriculumVersion: number;
}

export interface EnvironmentInfo {
  name: string;
  instructions: string;
  tools: Tool[];
  splits: { name: string; heldOut: boolean; taskCount: number }[];
  maxSteps: number | undefined;
  maxEpisodes: number | undefined;
  replay: "exact" | "outcome" | "never";
  canFork: boolean;
  hasExpert: boolean;
  hasSolution: boolean;
  stateSchema: Json | undefined;
  answerTool: string | undefined;
  curriculumVersion: number;
}

const REPLAYS = new Map<rpc.Replay, EnvironmentInfo["replay"]>([
  [rpc.Replay.EXACT, "exact"],
  [rpc.Replay.OUTCOME, "outcome"],
]);

const json = (text: string): Json => (text ? JSON.parse(text) : {});

const actionOf = ({ tool, argsJson }: pb.Action): Action => ({ tool, args: json(argsJson) });

export function toolsOf(tools: pb.Tool[]): Tool[] {
  return tools.map(({ name, description, parametersJson, readOnly }) => ({
    name,
    description,
    parameters: json(parametersJson),
    ...(readOnly !== undefined && { readOnly }),
  }));
}

export function observationOf(seen: pb.Observation | undefined): Observation {
  return {
    text: seen?.text ?? "",
    data: json(seen?.dataJson ?? ""),
    parts: seen?.parts.map(({ mediaType, data }) => ({ mediaType, data })) ?? [],
    choices: seen?.choices.map(actionOf) ?? [],
    ...(seen?.hint ? { hint: seen.hint } : {}),
  };
}

export function historyOf(turns: pb.Turn[]): Turn[] {
  return turns.map(({ action, observation }) => ({
    action: action && actionOf(action),
    observation: observationOf(observation),
  }));
}

export function stepOf(response: rpc.StepResponse): Step {
  const { reward, terminated, truncated, invalid, blocked } = response;
  const observation = observationOf(response.observation);
  return { observation, reward, terminated, truncated, invalid, blocked };
}

export function verdictOf({ success, score, detailsJson, legs }: pb.Verdict): Verdict {
  return {
    success,
    score: score ?? Number(success),
    details: json(detailsJson),
    legs: legs.map(({ env, task, verdict }) => ({
      env,
      task,
      verdict: verdict && verdictOf(verdict),
    })),
  };
}

export function drawOf(draw: rpc.Draw): Draw {
  return {
    task: draw.task,
    seed: draw.seed,
    harness: draw.harness || undefined,
    harnessDigest: draw.harnessDigest || undefined,
    curriculumVersion: Number(draw.curriculumVersion),
  };
}

export function infoOf(info: rpc.EnvironmentInfo): EnvironmentInfo {
  return {
    name: info.name,
    instructions: info.instructions,
    tools: toolsOf(info.tools),
    splits: info.splits.map(({ name, heldOut, taskCount }) => ({ name, heldOut, taskCount })),
    maxSteps: info.maxSteps || undefined,
    maxEpisodes: info.maxEpisodes || undefined,
    replay: REPLAYS.get(info.replay) ?? "never",
    canFork: info.canFork,
    hasExpert: info.hasExpert,
    hasSolution: info.hasSolution,
    stateSchema: info.stateSchemaJson ? json(info.stateSchemaJson) : undefined,
    answerTool: info.answerTool || undefined,
    curriculumVersion: Number(info.curriculumVersion),
  };
}
