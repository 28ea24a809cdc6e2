import type * as api from "./api.js";

/** The base of this package's errors. */
export class PosternError extends Error {
  override name: string = this.constructor.name;
}

/** No answer came, or a stream was cut. A change may or may not have been made. */
export class UnreachableError extends PosternError {}

/** The node refused a call. */
export class APIError extends PosternError {
  readonly code: api.Error["code"];
  /** What to do instead. */
  readonly hint?: string;

  constructor(error: api.Error) {
    super(error.message);
    this.code = error.code;
    this.hint = error.hint;
  }
}

/** The request or its rules are wrong. Nothing has changed. */
export class InvalidError extends APIError {}
/** The token is missing or unknown. */
export class UnauthenticatedError extends APIError {}
/** The token's scope or project does not cover the call. */
export class PermissionDeniedError extends APIError {}
/** There is no such sandbox. */
export class NotFoundError extends APIError {}
/** The name is taken, or the record is in use. */
export class ConflictError extends APIError {}
/** The sandbox has changed since the revision given. */
export class PreconditionFailedError extends APIError {}
/** The request is past a limit. */
export class TooLargeError extends APIError {}
/** The node cannot do this now. */
export class UnavailableError extends APIError {}

const byCode: Record<api.Error["code"], typeof APIError> = {
  invalid: InvalidError,
  unauthenticated: UnauthenticatedError,
  permission_denied: PermissionDeniedError,
  not_found: NotFoundError,
  conflict: ConflictError,
  precondition_failed: PreconditionFailedError,
  too_large: TooLargeError,
  unavailable: UnavailableError,
  internal: APIError,
};

/** @internal Returns the error in the body of a failed response. */
export function errorIn(status: number | undefined, body: string): APIError {
  try {
    const { error } = JSON.parse(body) as api.Failure;
    return new (byCode[error.code] ?? APIError)(error);
  } catch {
    return new APIError({ code: "internal", message: `the node answered ${status}` });
  }
}
