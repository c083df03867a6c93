import type { BudgetStatus } from './budgets.js';
import type { Limits } from './limits.js';
import type { Usage } from './usage.js';

export const STATUSES = ['running', 'waiting', 'completed', 'stopped', 'failed'] as const;
export type Status = (typeof STATUSES)[number];

export const ERROR_KINDS = [
  // A failed turn.
  'invalid_request',
  'authentication',
  'billing',
  'permission',
  'not_found',
  'request_too_large',
  'spend_limit',
  'rate_limit',
  'overloaded',
  'api',
  'connection',
  'tool',
  'missing_tool',
  'unknown_agent',
  // Only in journals of format 1.
  'no_price',
  'internal',
  // The turn fails if the API rejected the request, and stops if the API truncated the reply.
  'context_window',
  // A stopped turn.
  'limit',
  'refusal',
  'interrupted',
  'cut_off',
  'invalid_output',
  'unexpected_stop',
] as const;
export type ErrorKind = (typeof ERROR_KINDS)[number];

/** Why a turn did not complete. */
export interface TurnError {
  kind: ErrorKind;
  message: string;
  step: number;
  tool?: string;
  call?: string;
  requestId?: string;
  /** The HTTP status, if the API rejected the request. */
  status?: number;
  limit?: keyof Limits;
  /** The value of `limit` that the turn reached. */
  max?: number;
  /** The budget that stopped the turn. */
  budget?: BudgetStatus;
}

export interface TurnEnd {
  status: 'completed' | 'stopped' | 'failed';
  /** The API's stop reason, or `limit`, `budget`, `interrupted` or `invalid_output`. Null for a failure. */
  stopReason: string | null;
  kind?: ErrorKind;
}

export interface TurnResult<Output = unknown> {
  /** The conversation's id. */
  id: string;
  status: TurnEnd['status'];
  stopReason: string | null;
  text: string;
  /** The validated answer of an agent with `output`, if the turn completed. */
  output?: Output;
  usage: Usage;
  error: TurnError | null;
}
