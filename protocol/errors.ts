export type ErrorCode =
  | 'invalid_input'
  | 'invalid_definition'
  | 'unknown_agent'
  | 'unknown_conversation'
  | 'unknown_turn'
  | 'unknown_call'
  | 'not_found'
  | 'already_decided'
  | 'forbidden'
  | 'conflict'
  | 'busy'
  | 'no_api_key'
  | 'no_worker'
  | 'temporal_unreachable'
  | 'journal_unavailable'
  | 'file_store_unavailable'
  | 'journal_too_new'
  | 'wrong_journal'
  | 'wrong_key'
  | 'missing_dependency'
  | 'compaction_failed'
  /** For a tool to throw when it cannot know whether its call took effect. The tool's `onUnknown` then applies. */
  | 'outcome_unknown';

const BRAND = Symbol.for('longturn.error');

/** An error that the caller can correct. Its message is one line that states the cause and the fix. */
export class LongturnError extends Error {
  override readonly name = 'LongturnError';
  readonly [BRAND] = true;

  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }

  // Check the brand, not the prototype: an agent file may load its own copy of this package.
  static override [Symbol.hasInstance](value: unknown): boolean {
    return typeof value === 'object' && value !== null && BRAND in value;
  }
}

/** Returns a message for any thrown value. Never throws. */
export function getErrorMessage(thrown: unknown): string {
  try {
    if (thrown instanceof Error) return String(thrown.message || thrown.name);
    return String(typeof thrown === 'object' ? JSON.stringify(thrown) : thrown);
  } catch {
    return 'a value that cannot be printed';
  }
}

/** Returns the `code` of a system error, such as `ENOENT`, or '' if it has none. */
export function getErrorCode(error: unknown): string {
  return (error as { code?: string } | undefined)?.code ?? '';
}
