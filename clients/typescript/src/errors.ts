import { Code, ConnectError } from "@connectrpc/connect";
import { FaultSchema } from "./gen/envrig/v1/values_pb.js";

/** The base of every envrig error. */
export class EnvrigError extends Error {}

/**
 * A failure that is not the agent's doing. It has no score: drop the rollout.
 *
 * `kind` is "environment", "verifier", "harness", "transport" or "capacity"; more may come. If
 * `retryable`, nothing was harmed, and the same call may succeed later.
 */
export class Fault extends EnvrigError {
  override name = "Fault";

  constructor(
    readonly kind: string,
    message: string,
    readonly retryable = false,
  ) {
    super(`${kind} fault: ${message}`);
  }
}

/** A request was refused, and changed nothing. `code` names a gRPC status, as "NOT_FOUND". */
export class RequestError extends EnvrigError {
  override name = "RequestError";

  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

const REFUSALS = new Set([
  Code.AlreadyExists,
  Code.FailedPrecondition,
  Code.InvalidArgument,
  Code.NotFound,
  Code.OutOfRange,
  Code.PermissionDenied,
  Code.ResourceExhausted,
  Code.Unauthenticated,
  Code.Unimplemented,
]);

/** What the server answered, or undefined if no answer came. */
export function answerOf(error: ConnectError): EnvrigError | undefined {
  const [fault] = error.findDetails(FaultSchema);
  if (fault) return new Fault(fault.kind, fault.message, fault.retryable);
  if (!REFUSALS.has(error.code)) return undefined;
  const code = Code[error.code].replace(/(?<=.)[A-Z]/g, "_$&").toUpperCase();
  return new RequestError(code, error.rawMessage);
}
