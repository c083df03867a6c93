import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { requireAgent, requireOverride, requirePermission, requireRetryOverride, type Access } from './access.js';
import type { readJson } from './body.js';
import { checkMessage } from './content.js';
import { defineEndpoint } from './endpoint.js';
import { HttpError } from './errors.js';
import { allowFields } from './projection.js';
import { jsonObject, limits, message, name, NEEDS_INSPECT } from './schemas.js';

const NEEDS_OVERRIDE = 'Needs the permission `override`.';
const turnResponse = z.object({ id: z.string(), turn: z.string() });

/** Throws `forbidden` if `context` has another value for a field of `serverContext`. */
function checkServerFields(access: Access, serverContext: object, context: object = {}): void {
  // Comparing `context` with values that the caller cannot see would tell it whether a guess is correct.
  if (Object.keys(context).some((field) => Object.hasOwn(serverContext, field)))
    requirePermission(access, 'inspect', 'A `context` field that the server sets');
  if (!isDeepStrictEqual({ ...serverContext, ...context }, { ...context, ...serverContext }))
    throw new HttpError('forbidden', '`context` cannot change a field that the server sets.');
}

export function defineInterruptEndpoint(
  path: '/conversations/{id}/interrupt' | '/chat/{id}/stop',
  operationId: string,
  readBody?: typeof readJson,
) {
  return defineEndpoint(path, {
    operationId,
    summary: 'Stop the turn and its sub-agents',
    permission: 'send',
    body: z.strictObject({}),
    readBody,
    responseSchema: z.object({ interrupted: z.boolean() }),
    handle: async ({ scoped, params }) => ({ interrupted: await (await scoped.open(params.id)).interrupt() }),
    project: allowFields('interrupted'),
  });
}

export const WRITE_ENDPOINTS = [
  defineEndpoint('/conversations/{id}/messages', {
    operationId: 'send',
    summary: 'Send a message. The first one starts the conversation',
    permission: 'send',
    status: 202,
    body: z.strictObject({
      message,
      agent: name.optional().describe('Needed to start a conversation.'),
      key: name.optional().describe('The same key twice is one message.'),
      ifBusy: z.enum(['queue', 'interrupt', 'reject']).optional(),
      deliverAt: z
        .union([z.number(), z.string().max(40)])
        .optional()
        .describe('Delivers the message later: ISO 8601 with an offset, or milliseconds since 1970.'),
      context: jsonObject
        .optional()
        .describe(
          `${NEEDS_OVERRIDE} Also needs \`inspect\` if the conversation exists, or if it has a field that the server sets.`,
        ),
      limits: limits.optional().describe(NEEDS_OVERRIDE),
    }),
    responseSchema: turnResponse,
    async handle({ access, scoped, params: { id }, body }) {
      const { key, ifBusy, context, limits, deliverAt } = body;
      requireOverride(access, { context, limits });
      const content = checkMessage(access, body.message);
      const serverContext = { ...access.context, ...scoped.context };
      checkServerFields(access, serverContext, context);
      const { conversation } = await scoped.openForSend(id, body.agent, context);
      return { id, turn: (await conversation.send(content, { by: access.by, key, ifBusy, limits, deliverAt })).id };
    },
    project: allowFields('id', 'turn'),
  }),

  defineEndpoint('/conversations/{id}/context', {
    operationId: 'updateContext',
    summary: 'Merge fields into the context, from the next turn on',
    permission: 'override',
    body: z.strictObject({
      context: jsonObject.describe(
        `${NEEDS_INSPECT} It cannot change a field of the grant's \`scope\` or \`context\`.`,
      ),
    }),
    responseSchema: z.object({ id: z.string() }),
    async handle({ access, scoped, params: { id }, body: { context } }) {
      // An update to the current value records nothing, which would confirm a guess.
      requirePermission(access, 'inspect', '`context` for an existing conversation');
      checkServerFields(access, { ...access.context, ...scoped.context }, context);
      const conversation = await scoped.get(id);
      requireAgent(access, conversation.agent);
      await scoped.getHandle(conversation).updateContext(context, { by: access.by });
      return { id };
    },
    project: allowFields('id'),
  }),

  defineEndpoint('/conversations/{id}/scheduled/{turn}/cancel', {
    operationId: 'cancelScheduledMessage',
    summary: 'Cancel a message that waits for its `deliverAt`',
    permission: 'send',
    body: z.strictObject({}),
    responseSchema: z.object({ cancelled: z.boolean().describe('False if it was already cancelled.') }),
    handle: async ({ scoped, params }) => ({
      cancelled: await (await scoped.open(params.id)).cancelScheduledMessage(params.turn),
    }),
    project: allowFields('cancelled'),
  }),

  defineInterruptEndpoint('/conversations/{id}/interrupt', 'interrupt'),

  defineEndpoint('/conversations/{id}/retry', {
    operationId: 'retry',
    summary: 'Resume from the step that failed or stopped',
    permission: 'send',
    status: 202,
    body: z.strictObject({
      limits: limits.optional().describe(NEEDS_OVERRIDE),
      upgrade: z.boolean().optional().describe(NEEDS_OVERRIDE),
      rerunTool: z.boolean().optional().describe(`Runs a call that threw again. ${NEEDS_OVERRIDE}`),
    }),
    responseSchema: turnResponse,
    async handle({ access, scoped, params: { id }, body }) {
      requireRetryOverride(access, body);
      const conversation = await scoped.get(id);
      requireAgent(access, conversation.agent);
      return { id, turn: (await scoped.getHandle(conversation).retry(body)).id };
    },
    project: allowFields('id', 'turn'),
  }),

  defineEndpoint('/conversations/{id}/rewind', {
    operationId: 'rewind',
    summary: 'Set a turn and the later ones aside, and start a turn in its place',
    permission: 'send',
    status: 202,
    body: z.strictObject({
      turn: name.describe("The turn's id."),
      message: message.optional().describe("Replaces the turn's message. Default: that message again."),
      key: name.optional().describe('The same key twice is one rewind.'),
      gate: z.boolean().optional().describe(`False lets side effects repeat without approval. ${NEEDS_OVERRIDE}`),
    }),
    responseSchema: turnResponse,
    async handle({ access, scoped, params: { id }, body: { turn, key, gate, ...body } }) {
      requireOverride(access, { gate: gate === false || undefined });
      const content = body.message === undefined ? undefined : checkMessage(access, body.message);
      const conversation = await scoped.get(id);
      requireAgent(access, conversation.agent);
      const options = { message: content, by: access.by, key, gate };
      return { id, turn: (await scoped.getHandle(conversation).rewindToTurn(turn, options)).id };
    },
    project: allowFields('id', 'turn'),
  }),

  defineEndpoint('/conversations/{id}/fork', {
    operationId: 'fork',
    summary: 'Start a conversation with all that came before a step',
    permission: 'fork',
    status: 201,
    body: z.strictObject({
      at: z.number().int().min(1).optional().describe('Default: after the last step.'),
      id: name.optional(),
      message: message.optional().describe('Replaces the message that the step answered.'),
      agent: name.optional().describe(NEEDS_OVERRIDE),
      model: name.optional().describe(NEEDS_OVERRIDE),
      results: jsonObject.optional().describe(`Other results for earlier calls, by call id. ${NEEDS_OVERRIDE}`),
      gate: z.boolean().optional().describe(`False lets side effects repeat without approval. ${NEEDS_OVERRIDE}`),
    }),
    responseSchema: z.object({ id: z.string() }),
    async handle({ access, scoped, params, body }) {
      const { at, agent, model, results, gate, id = `fork-${randomUUID().slice(0, 13)}` } = body;
      requireOverride(access, { agent, model, results, gate: gate === false || undefined });
      const content = body.message === undefined ? undefined : checkMessage(access, body.message);
      const source = await scoped.get(params.id);
      requireAgent(access, agent ?? source.agent);
      if (await scoped.find(id))
        throw new HttpError('conflict', `There is already a conversation "${id}". Choose another id for the fork.`);
      const options = { by: access.by, at, agent, model, results, gate, message: content, id: scoped.toJournalId(id) };
      await scoped.getHandle(source).fork(options);
      return { id };
    },
    project: allowFields('id'),
  }),
];
