import { getErrorMessage } from '../errors.js';

const MAX_MESSAGE_CHARS = 2000;
const MAX_STACK_CHARS = 8000;
const MAX_NAME_CHARS = 100;
const MAX_CAUSES = 10;

/** One thrown value. */
export interface ErrorRecord {
  /** Its class, such as `TypeError`. Absent unless it is an `Error` that a tool threw. */
  type?: string;
  /** Its `code` property, such as `ECONNREFUSED`. */
  code?: string;
  message: string;
  stack?: string;
}

/** A thrown value as operators see it. The model gets only `message`. */
export interface ErrorDetail extends ErrorRecord {
  /** The chain of `cause` properties and the `errors` of an `AggregateError`, outermost first. */
  causes?: ErrorRecord[];
}

type Redact = (text: string) => string;

/** Returns a bounded, redacted record of any thrown value. Never throws, and ends on a cycle of causes. */
export function captureError(thrown: unknown, redact: Redact): ErrorDetail {
  // Iteration of a set also visits the values that are added during it.
  const chain = new Set([thrown]);
  for (const value of chain) {
    const errors = readProperty(value, 'errors');
    const nestedErrors = Array.from({ length: MAX_CAUSES }, (_, index) => readProperty(errors, index)).filter(isError);
    for (const cause of [readProperty(value, 'cause'), ...nestedErrors])
      if (cause != null && chain.size <= MAX_CAUSES) chain.add(cause);
  }
  const [error, ...causes] = [...chain].map((value) => toErrorRecord(value, redact));
  return { ...error!, ...(causes.length > 0 && { causes }) };
}

function toErrorRecord(value: unknown, redact: Redact): ErrorRecord {
  // Redact before truncating, because a truncated credential is no longer recognized.
  const readText = (source: unknown, name: string) => {
    const property = readProperty(source, name);
    return typeof property === 'string' || typeof property === 'number' ? redact(String(property)) : undefined;
  };
  const fullMessage = readText(value, 'message') || redact(getErrorMessage(value));
  const message = truncateText(fullMessage, MAX_MESSAGE_CHARS)!;
  const name = readText(value, 'name');
  // A subclass that does not set `name` inherits "Error".
  const type = name === 'Error' ? readText(readProperty(value, 'constructor'), 'name') || name : name;
  // A stack starts with the message, which must not displace the frames.
  const stack = readText(value, 'stack')?.replace(fullMessage, () => message);
  return {
    type: isError(value) ? truncateText(type, MAX_NAME_CHARS) : undefined,
    code: truncateText(readText(value, 'code'), MAX_NAME_CHARS),
    message,
    stack: truncateText(stack, MAX_STACK_CHARS),
  };
}

/** Not `instanceof`, which is false for an error of another realm. */
function isError(value: unknown): boolean {
  return typeof readProperty(value, 'stack') === 'string';
}

/** Returns undefined if `value` is nullish, or if a getter or a proxy throws. */
function readProperty(value: unknown, name: string | number): unknown {
  try {
    return (value as Record<string, unknown>)[name];
  } catch {
    return undefined;
  }
}

function truncateText(text: string | undefined, maxChars: number): string | undefined {
  return text?.slice(0, maxChars).toWellFormed();
}

/** Formats `error` and its causes as Node.js prints a stack trace. */
export function formatErrorDetail(error: ErrorDetail): string {
  const formatRecord = ({ type, code, message, stack }: ErrorRecord) => {
    const heading = type ? `${type}: ${message}` : message;
    // A message that was changed after the error was created is not in its stack.
    const text = stack?.includes(message) ? stack : [heading, stack ?? []].flat().join('\n');
    return code ? `${text}\n    code: ${code}` : text;
  };
  return [error, ...(error.causes ?? [])].map(formatRecord).join('\nCaused by: ');
}
