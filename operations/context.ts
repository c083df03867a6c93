import { isDeepStrictEqual } from 'node:util';
import type { AgentType } from '../protocol/agent-type.js';
import { LongturnError, getErrorMessage } from '../protocol/errors.js';
import { DEPTH_PROBLEM, exceedsDepth } from '../protocol/json.js';
import { isInScope } from '../protocol/scope.js';
import { computeLabels, createUnknownConversationError, type ConversationRecord } from '../store/conversation.js';

type Context = Record<string, unknown>;

const MAX_CONTEXT_BYTES = 1_000_000;

export function toJsonContext(context: unknown): Context {
  const createError = (problem: string) => new LongturnError('invalid_input', `\`context\` ${problem}`);
  if (typeof context !== 'object' || context === null || Array.isArray(context)) {
    throw createError("must be an object, such as { tenant: 'acme' }.");
  }
  if (exceedsDepth(context)) throw createError(`${DEPTH_PROBLEM}.`);
  let json: string;
  try {
    json = JSON.stringify(context);
  } catch (error) {
    throw createError(`must be JSON (${getErrorMessage(error).split('\n')[0]}).`);
  }
  if (Buffer.byteLength(json) > MAX_CONTEXT_BYTES)
    throw createError('is over 1 MB. Keep ids in it, and let tools load the rest.');
  return JSON.parse(json) as Context;
}

/** Validates a new conversation's context against the agent's schema, and returns the JSON to store. */
export async function checkContext(context: unknown, agent: AgentType<unknown>): Promise<Context> {
  const json = toJsonContext(context);
  await agent.parseContext?.(json).catch((error: unknown) => {
    throw new LongturnError(
      'invalid_input',
      `\`context\` does not fit agent "${agent.name}": ${getErrorMessage(error)}`,
    );
  });
  return json;
}

/** Returns `fields` as JSON. Throws if a field is undefined, with an error that ends in `explanation`. */
export function parseContextFields(fields: unknown, explanation: string): Context {
  const json = toJsonContext(fields);
  const undefinedField = Object.keys(fields as Context).find((name) => !Object.hasOwn(json, name));
  if (undefinedField)
    throw new LongturnError('invalid_input', `\`context.${undefinedField}\` is undefined, ${explanation}`);
  return json;
}

export function parseContextFilter(expected: unknown = {}): Context {
  return parseContextFields(expected, 'so it would match every conversation. Give it a value.');
}

/** Throws `unknown_conversation` unless `context` has each field of `scope`. An initial value does not count. */
export function checkScope({ id, context }: Pick<ConversationRecord, 'id' | 'context'>, scope: Context = {}): void {
  if (!isInScope(context, scope)) throw createUnknownConversationError(id);
}

/** Whether each field of `expected` has its current or its initial value. An undefined field must be absent. */
function matchesContext(
  { context, options }: ConversationRecord,
  expected: unknown,
  ignoredFields?: ReadonlySet<string>,
): boolean {
  const json = toJsonContext(expected);
  const isInitialValue = (name: string) => options.initialLabels?.includes(computeLabels({ [name]: json[name] })[0]!);
  return Object.keys(expected as Context).every(
    (name) => isDeepStrictEqual(context[name], json[name]) || ignoredFields?.has(name) || isInitialValue(name),
  );
}

/** Throws `conflict` if `agent` or `context` differs, so that callers with colliding ids share no conversation. */
export function checkSameAgentAndContext(
  conversation: ConversationRecord,
  { agent = conversation.agent, context = {} }: { agent?: string; context?: unknown },
  ignoredFields?: ReadonlySet<string>,
): ConversationRecord {
  if (agent === conversation.agent && matchesContext(conversation, context, ignoredFields)) return conversation;
  const difference = agent === conversation.agent ? 'another context' : `the agent "${conversation.agent}"`;
  const hint =
    agent === conversation.agent ? ', or change it with updateContext() on a handle whose context matches' : '';
  throw new LongturnError(
    'conflict',
    `Conversation "${conversation.id}" was started with ${difference}. Choose another id${hint}.`,
  );
}
