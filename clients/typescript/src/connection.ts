import { randomBytes } from "node:crypto";
import type { SecureClientSessionOptions } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import { type CallOptions, type Client, ConnectError, createClient } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { answerOf, Fault, RequestError } from "./errors.js";
import { EnvironmentService } from "./gen/envrig/v1/environment_pb.js";

export interface ConnectOptions {
  /** The bearer token that the server asks for. */
  token?: string;
  /** Turns TLS on. Without `ca`, the public authorities vouch for the server. */
  tls?: Pick<SecureClientSessionOptions, "ca" | "cert" | "key">;
  /** Seconds that the first call waits for the server: 5. */
  connectTimeout?: number;
  /** Seconds for which a call is repeated once the connection has broken: 45. */
  reconnectTimeout?: number;
}

type Service = Client<typeof EnvironmentService>;
const PAUSE_MS = 100;

export const newEpisodeId = (): string => randomBytes(16).toString("hex");

/** A link to one address. Every call that it is given must be safe to repeat. */
export class Connection {
  readonly #service: Service;
  readonly #sessions: Http2SessionManager;
  readonly #headers: Record<string, string>;
  readonly #reconnectTimeout: number;
  #patience: number;
  #closed = false;

  constructor(
    readonly address: string,
    { token, tls, connectTimeout = 5, reconnectTimeout = 45 }: ConnectOptions,
  ) {
    const baseUrl = `${tls ? "https" : "http"}://${address}`;
    const pings = { pingIntervalMs: 30_000, pingTimeoutMs: 20_000 };
    this.#sessions = new Http2SessionManager(baseUrl, pings, tls);
    const transport = createGrpcTransport({ baseUrl, sessionManager: this.#sessions });
    this.#service = createClient(EnvironmentService, transport);
    this.#headers = token ? { authorization: `Bearer ${token}` } : {};
    this.#patience = connectTimeout;
    this.#reconnectTimeout = reconnectTimeout;
  }

  /** `timeout` is how long the call may wait for a place, and also the most that it is repeated. */
  async call<T>(
    send: (service: Service, options: CallOptions) => Promise<T>,
    timeout?: number,
  ): Promise<T> {
    const timeoutMs = timeout === undefined ? undefined : Math.max(1, Math.ceil(timeout * 1000));
    let giveUpAt: number | undefined;
    for (;;) {
      if (this.#closed) throw new RequestError("FAILED_PRECONDITION", "the client is closed");
      try {
        const response = await send(this.#service, { headers: this.#headers, timeoutMs });
        this.#patience = this.#reconnectTimeout;
        return response;
      } catch (thrown) {
        const error = ConnectError.from(thrown);
        const answer = answerOf(error);
        if (answer) throw answer;
        const seconds = Math.min(this.#patience, timeout ?? Infinity);
        giveUpAt ??= performance.now() + seconds * 1000;
        if (performance.now() >= giveUpAt) {
          const silence = `no envrig server answered at ${this.address} for ${seconds} s`;
          throw new Fault("transport", `${silence}: ${error.rawMessage}`, true);
        }
      }
      await sleep(PAUSE_MS);
    }
  }

  close(): void {
    this.#closed = true;
    this.#sessions.abort();
  }
}
