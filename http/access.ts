import { z } from 'zod';
import type { RetryOptions, Summary } from '../client/index.js';
import { checkOptions } from '../protocol/options.js';
import { HttpError } from './errors.js';

export const PERMISSIONS = ['read', 'inspect', 'send', 'decide', 'fork', 'override'] as const;

/**
 * - `read`: lists, transcripts and events, with only messages, the assistant's text, and the names and states of calls.
 * - `inspect`: adds context, thinking, tool inputs and results, `output`, error details, cost and sub-agents to `read`.
 * - `send`: send, interrupt and retry.
 * - `decide`: approve, deny and respond. Adds the input of a waiting call to what `read` shows.
 * - `fork`: fork, with the fork's side effects held for approval.
 * - `override`: set values that are otherwise server-controlled: context, limits, model, tool results, stored files.
 */
export type Permission = (typeof PERMISSIONS)[number];

/** Context fields, such as `{ tenant: 'acme' }`. */
export type Scope = Record<string, string | number | boolean>;

/** What `authorize` grants to one request. */
export interface Access {
  /** Who is calling. Messages and decisions are recorded under this name. */
  by: string;
  /** The caller's roles, which a call's `approval.role` is checked against. Default: none. */
  roles?: readonly string[];
  /** The `channel` that the caller's decisions are recorded with. Default: `http`. */
  channel?: string;
  /** The caller reaches only conversations whose context has these fields, and those that it starts get them. */
  scope: Scope | 'all';
  can: readonly Permission[] | 'all';
  /** The agents whose conversations the caller may start, write to and fork. Default: none. */
  agents?: readonly string[] | 'all';
  /** More context for the conversations that the caller starts. */
  context?: Record<string, unknown>;
}

const allLiteral = z.literal('all');
const scopeSchema = z
  .record(z.string(), z.union([z.string().min(1), z.number(), z.boolean()]))
  .refine((fields) => Object.keys(fields).length > 0);

const FIELD_RULES = {
  by: [z.string().trim().min(1), "the caller's name"],
  roles: [z.array(z.string().trim().min(1)).optional(), 'an array of names'],
  channel: [z.string().trim().min(1).max(40).optional(), 'a name of at most 40 characters'],
  scope: [allLiteral.or(scopeSchema), "'all', or one or more context fields, none of them undefined, null or empty"],
  can: [allLiteral.or(z.array(z.enum(PERMISSIONS))), `'all' or an array of: ${PERMISSIONS.join(', ')}`],
  agents: [allLiteral.or(z.array(z.string())).optional(), "'all' or an array of names"],
  context: [z.record(z.string(), z.unknown()).optional(), 'an object'],
} as const;

/** Throws if a field of `access` is missing or invalid: `{ tenant: undefined }` must never match every tenant. */
export function checkAccess(access: Access): Access {
  // `invalid_definition` maps to a 500, because the defect is in the server's code and not in the request.
  const knownFields = {
    by: true,
    roles: true,
    channel: true,
    scope: true,
    can: true,
    agents: true,
    context: true,
  } as const;
  checkOptions('The grant from `authorize`', access, knownFields, 'invalid_definition');
  for (const [field, [schema, expected]] of Object.entries(FIELD_RULES)) {
    if (!schema.safeParse(access[field as keyof Access]).success)
      throw new Error(`Invalid grant: \`authorize\` must return \`${field}\`: ${expected}.`);
  }
  return access;
}

export function hasPermission({ can }: Access, permission: Permission): boolean {
  return can === 'all' || can.includes(permission);
}

export function requirePermission(access: Access, permission: Permission, subject = 'This request'): void {
  if (hasPermission(access, permission)) return;
  throw new HttpError('forbidden', `${subject} needs the permission "${permission}".`);
}

/** Throws if any of `fields` is defined and `access` lacks the permission `override`. */
export function requireOverride(access: Access, fields: Record<string, unknown>): void {
  for (const [name, value] of Object.entries(fields)) {
    if (value !== undefined) requirePermission(access, 'override', `\`${name}\``);
  }
}

export function requireRetryOverride(access: Access, { limits, upgrade, rerunTool }: RetryOptions): void {
  requireOverride(access, { limits, upgrade: upgrade || undefined, rerunTool: rerunTool || undefined });
}

/** A sub-agent's first message is its parent's tool input, and its answer is its parent's tool result. */
export function isConversationVisible({ parent }: Summary, access: Access): boolean {
  return parent === null || hasPermission(access, 'inspect');
}

export function canUseAgent({ agents = [] }: Access, agent: string): boolean {
  return agents === 'all' || agents.includes(agent);
}

export function requireAgent(access: Access, agent: string): void {
  if (canUseAgent(access, agent)) return;
  throw new HttpError('forbidden', `${JSON.stringify(agent)} is not among the \`agents\` that this caller may use.`);
}
