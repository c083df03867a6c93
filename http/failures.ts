// Failure groups and the bulk retry. Errors quote content, so every route here needs `inspect`.
import { z } from 'zod';
import type { Filter } from '../client/index.js';
import { requireAgent, requirePermission, requireRetryOverride } from './access.js';
import { defineEndpoint, defineInspectEndpoint } from './endpoint.js';
import { HttpError } from './errors.js';
import { allowFields } from './projection.js';
import { errorKind, failure, limits, name, pageParams, status } from './schemas.js';
import type { ScopedConversations } from './scope.js';

const age = z.string().max(40).optional();
const filterFields = {
  status: status.optional(),
  agent: name.optional(),
  errorKind: errorKind.optional(),
  failureGroup: name.optional(),
  newerThan: age.describe('Such as `12h` or `30d`.'),
  olderThan: age,
};
const thrownCall = z.object({ conversation: z.string(), call: z.string() });
const ids = z.array(z.string());

const failureGroup = z.object({
  id: z.string(),
  title: z.string(),
  kind: errorKind,
  tool: z.string().optional(),
  count: z.number().describe('The number of conversations.'),
  failureCount: z.number(),
  openCount: z.number().describe('Failures that ended a turn which has not been retried.'),
  reportedCount: z.number().describe('Tool errors that the model was told of.'),
  firstAt: z.number(),
  lastAt: z.number(),
  builds: z.array(z.string()),
  trend: z.object({ startAt: z.number(), intervalMs: z.number(), counts: z.array(z.number()) }),
  examples: z.array(failure),
});

/** The client validates the ages. */
function toScopedFilter(scoped: ScopedConversations, fields: { newerThan?: string; olderThan?: string }): Filter {
  return { ...(fields as Filter), context: scoped.context };
}

export const FAILURE_ENDPOINTS = [
  defineInspectEndpoint('/failures', {
    operationId: 'listFailureGroups',
    summary: 'The causes of failures, largest first',
    query: z.strictObject({ ...filterFields, limit: pageParams.limit }),
    responseSchema: z.array(failureGroup),
    async handle({ longturn, scoped, query }) {
      const groups = await longturn.listFailureGroups(toScopedFilter(scoped, query));
      return Promise.all(
        groups.map(async (group) => ({ ...group, examples: await scoped.toPublicCalls(group.examples) })),
      );
    },
  }),

  defineInspectEndpoint('/conversations/{id}/failures', {
    operationId: 'listFailures',
    summary: "A conversation's failures, with their stacks and causes",
    responseSchema: z.array(failure),
    async handle({ scoped, params }) {
      const conversation = await scoped.open(params.id);
      return scoped.toPublicCalls(await conversation.listFailures());
    },
  }),

  defineEndpoint('/retry', {
    operationId: 'retryAll',
    summary: 'Retry each conversation that matches; by default, each that failed. Also needs `inspect`',
    permission: 'send',
    status: 202,
    body: z.strictObject({
      ...filterFields,
      rerunTool: z.boolean().optional().describe('Needs the permission `override`, as do `limits` and `upgrade`.'),
      limits: limits.optional(),
      upgrade: z.boolean().optional(),
      tryFirst: z.number().int().min(1).optional().describe('The response waits for these turns.'),
      perSecond: z.number().positive().optional(),
      dryRun: z.boolean().optional(),
    }),
    responseSchema: z.object({
      ids,
      droppedThinking: z.number(),
      rerunCalls: z.array(thrownCall),
      skippedCalls: z.array(thrownCall.extend({ reason: z.enum(['not_idempotent', 'already_reported']) })),
      excludedIds: ids,
      stopped: z.object({ failedIds: ids, remainingCount: z.number() }).optional(),
    }),
    async handle({ longturn, access, scoped, http, body }) {
      requirePermission(access, 'inspect');
      requireRetryOverride(access, body);
      if (body.agent !== undefined) requireAgent(access, body.agent);
      else if (access.agents !== 'all')
        throw new HttpError('forbidden', '`agent` is required, because this caller may use only some agents.');
      const result = await longturn.retry({ ...toScopedFilter(scoped, body), signal: http.req.raw.signal });
      const toPublicIds = (journalIds: string[]) => Promise.all(journalIds.map((id) => scoped.toPublicId(id)));
      return {
        ids: await toPublicIds(result.ids),
        droppedThinking: result.droppedThinking,
        rerunCalls: await scoped.toPublicCalls(result.rerunCalls),
        skippedCalls: await scoped.toPublicCalls(result.skippedCalls),
        excludedIds: await toPublicIds(result.excludedIds),
        stopped: result.stopped && { ...result.stopped, failedIds: await toPublicIds(result.stopped.failedIds) },
      };
    },
    project: allowFields('ids'),
  }),
];
