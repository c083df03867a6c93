import { z } from 'zod';
import type { Access } from './access.js';
import { checkToolResult } from './content.js';
import { defineEndpoint, defineInspectEndpoint } from './endpoint.js';
import { exposeInvalidInput } from './errors.js';
import { allowFields } from './projection.js';
import { auditRecord, name, pageParams, timeParam } from './schemas.js';

const responseSchema = z.object({ call: z.string(), by: z.string() });
const COMMON_SPEC = { permission: 'decide', responseSchema, project: allowFields('call', 'by') } as const;

const decisionFields = {
  note: z.string().max(10_000).optional().describe('For the record. The model does not see it.'),
  version: z
    .int()
    .optional()
    .describe("The waiting call's `version`. If its input has changed since, the answer is a 409."),
};

export const getDecider = ({ by, roles, channel = 'http' }: Access) => ({ by, roles, channel });

export const DECISION_ENDPOINTS = [
  defineInspectEndpoint('/decisions', {
    operationId: 'listDecisions',
    summary: 'The record of approvals, denials and timeouts, oldest first',
    query: z.strictObject({
      since: timeParam,
      until: timeParam,
      conversation: name.optional(),
      agent: name.optional(),
      tool: name.optional(),
      by: name.optional(),
      decision: auditRecord.shape.decision.optional(),
      newestFirst: z.stringbool().optional(),
      ...pageParams,
    }),
    responseSchema: z.array(auditRecord),
    async handle({ longturn, scoped, query }) {
      const conversation = query.conversation && (await scoped.get(query.conversation)).id;
      return scoped.toPublicCalls(await longturn.listDecisions({ ...query, conversation, context: scoped.context }));
    },
  }),

  defineEndpoint('/conversations/{id}/calls/{call}/approve', {
    operationId: 'approve',
    summary: 'Approve a call of the conversation or of one of its sub-agents',
    permission: 'decide',
    body: z.strictObject({
      input: z.unknown().optional().describe('Runs the call with this input instead.'),
      always: z.boolean().optional().describe("Also approves this tool's later calls in this conversation."),
      ...decisionFields,
    }),
    responseSchema: responseSchema.extend({
      status: z.enum(['approved', 'pending']).describe('`pending` if the call needs more approvals.'),
      approvedBy: z.array(z.string()),
      quorum: z.number(),
    }),
    async handle({ access, scoped, params: { id, call }, body }) {
      const conversation = await scoped.openForDecision(id);
      // An edit's validation error has the same information as a waiting call's `problem`, which `decide` shows.
      const result = await conversation.approve(call, { ...body, ...getDecider(access) }).catch(exposeInvalidInput);
      return { call, by: access.by, ...result };
    },
    project: allowFields('call', 'by', 'status', 'approvedBy', 'quorum'),
  }),

  defineEndpoint('/conversations/{id}/calls/{call}/deny', {
    operationId: 'deny',
    summary: 'Refuse a call',
    ...COMMON_SPEC,
    body: z.strictObject({
      reason: z.string().max(10_000).optional().describe('The model is told.'),
      ...decisionFields,
    }),
    async handle({ access, scoped, params: { id, call }, body }) {
      await (await scoped.openForDecision(id)).deny(call, { ...body, ...getDecider(access) });
      return { call, by: access.by };
    },
  }),

  defineEndpoint('/conversations/{id}/calls/{call}/respond', {
    operationId: 'respond',
    summary: 'Submit the result of an outside tool, or of a call whose outcome is unknown',
    ...COMMON_SPEC,
    body: z.strictObject({
      result: z.unknown().nonoptional('Expected text, content blocks or any JSON value.'),
      isError: z.boolean().optional(),
    }),
    async handle({ access, scoped, params: { id, call }, body: { result, isError } }) {
      const { by } = access;
      checkToolResult(access, result);
      await (await scoped.openForDecision(id)).respond(call, result, { isError, by });
      return { call, by };
    },
  }),
];
