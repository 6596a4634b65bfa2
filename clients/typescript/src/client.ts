import { Connection, type ConnectOptions, newEpisodeId } from "./connection.js";
import { Episode } from "./episode.js";
import { drawOf, type EnvironmentInfo, historyOf, infoOf, type Task } from "./values.js";

export interface ResetOptions {
  /** May be left out where one environment is served. */
  env?: string;
  /** Without it, the curriculum draws a task, a seed and a harness: the same for a whole `group`. */
  task?: string;
  seed?: number | bigint;
  /** One that the proxy has, by name or digest. */
  harness?: string;
  group?: string;
  /** Has the curriculum draw the harness for `task`. It needs a `group`. */
  rigged?: boolean;
  /** Pins the version of the curriculum to draw from. */
  curriculumVersion?: number;
  /** Rules out the harnesses that change the tools. */
  fixedTools?: boolean;
  episodeId?: string;
  /** Seconds to wait for a place, before a "capacity" fault: 300. */
  timeout?: number;
}

/** A client of a proxy or an environment server. It connects at its first call. */
export function connect(address = "127.0.0.1:7070", options: ConnectOptions = {}): Client {
  return new Client(new Connection(address, options));
}

export class Client {
  readonly #connection: Connection;
  // Weakly, so that the lease of an episode that you drop runs out.
  readonly #open = new Set<WeakRef<Episode>>();

  /** @internal Use `connect`. */
  constructor(connection: Connection) {
    this.#connection = connection;
  }

  async describe(): Promise<EnvironmentInfo[]> {
    const response = await this.#connection.call((rpc, options) => rpc.describe({}, options));
    return response.environments.map(infoOf);
  }

  async tasks({ env, split }: { env?: string; split?: string } = {}): Promise<Task[]> {
    const tasks: Task[] = [];
    let pageToken = "";
    do {
      const request = { env, split, pageToken };
      const page = await this.#connection.call((rpc, options) => rpc.listTasks(request, options));
      for (const task of page.tasks) tasks.push({ id: task.id, split: task.split });
      pageToken = page.nextPageToken;
    } while (pageToken);
    return tasks;
  }

  async reset({ timeout, curriculumVersion, ...wanted }: ResetOptions = {}): Promise<Episode> {
    const request = {
      ...wanted,
      seed: BigInt(wanted.seed ?? 0),
      curriculumVersion: curriculumVersion === undefined ? undefined : BigInt(curriculumVersion),
      episodeId: wanted.episodeId ?? newEpisodeId(),
    };
    const opening = await this.#connection.call((rpc, how) => rpc.reset(request, how), timeout);
    const draw = opening.draw && drawOf(opening.draw);
    const identity = {
      env: opening.env,
      task: { id: opening.task?.id ?? "", split: opening.task?.split ?? "" },
      statement: opening.statement || (opening.observation?.text ?? ""),
      seed: draw?.seed ?? request.seed,
      draw,
      maxSteps: opening.maxSteps || undefined,
      history: historyOf(opening.history),
    };
    return new Episode(this.#connection, this.#open, identity, opening);
  }

  /** Closes the episodes that are still open, and then the connection. */
  async close(): Promise<void> {
    await Promise.all([...this.#open].map((held) => held.deref()?.close()));
    this.#connection.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
