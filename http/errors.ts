import { LongturnError, type ErrorCode } from '../protocol/errors.js';

const STATUS_CODES = {
  invalid_input: 400,
  unauthorized: 401,
  forbidden: 403,
  not_found: 404,
  conflict: 409,
  too_large: 413,
  not_json: 415,
} as const;

/** A 4xx error raised by the HTTP layer. Every caller gets `message`, so it must hold no data that needs `inspect`. */
export class HttpError extends Error {
  constructor(
    readonly code: keyof typeof STATUS_CODES,
    message: string,
  ) {
    super(message);
  }
}

/** Rethrows the client's `invalid_input` as an `HttpError`. Use it only where the message needs no `inspect`. */
export function exposeInvalidInput(error: unknown): never {
  const isInvalidInput = error instanceof LongturnError && error.code === 'invalid_input';
  throw isInvalidInput ? new HttpError('invalid_input', error.message) : error;
}

export interface PublicError {
  status: number;
  code: string;
  message: string;
}

// `message` replaces the error's own message where that can contain addresses, paths or other callers' agents.
const LONGTURN_ERROR_RESPONSES: Partial<Record<ErrorCode, [status: number, message?: string]>> = {
  invalid_input: [400],
  forbidden: [403],
  unknown_agent: [404, 'No worker has that agent.'],
  unknown_conversation: [404, 'There is no such conversation.'],
  unknown_turn: [404],
  not_found: [404],
  unknown_call: [404, 'The conversation has no such open call.'],
  already_decided: [409],
  conflict: [409],
  busy: [409],
  no_worker: [503, 'No worker is running. Try again later.'],
  temporal_unreachable: [503, 'Temporal cannot be reached. Try again later.'],
  file_store_unavailable: [503, 'The content of files cannot be read. Try again later.'],
  journal_unavailable: [503, 'The journal cannot be reached. Try again later.'],
};

/** Maps `error` to the status, code and message that are safe to send to the caller. */
export function toPublicError(error: unknown, getMessage = ({ message }: LongturnError) => message): PublicError {
  if (error instanceof HttpError) return { status: STATUS_CODES[error.code], code: error.code, message: error.message };
  if (error instanceof LongturnError) {
    const [status, message = getMessage(error)] = LONGTURN_ERROR_RESPONSES[error.code] ?? [];
    if (status) return { status, code: error.code, message };
  }
  return { status: 500, code: 'internal', message: 'The server failed. Its log has the cause.' };
}

export function toErrorResponse({ status, code, message }: PublicError): Response {
  return Response.json({ error: { code, message } }, { status });
}
