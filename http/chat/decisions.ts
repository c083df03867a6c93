import { z } from 'zod';
import { LongturnError, type Conversation } from '../../client/index.js';
import type { Access } from '../access.js';
import { checkToolResult } from '../content.js';
import { getDecider } from '../decisions.js';
import type { ToolCall } from './tool-call.js';

const clientPart = z.looseObject({
  type: z.string(),
  state: z.string().optional(),
  toolCallId: z.string().optional(),
  approval: z
    .looseObject({ id: z.string(), approved: z.boolean().optional(), reason: z.string().max(10_000).optional() })
    .optional(),
  output: z.unknown().optional(),
  errorText: z.string().optional(),
});

export const assistantMessage = z.object({ id: z.string(), parts: z.array(clientPart) });

type PostedPart = z.infer<typeof clientPart>;

/**
 * Records the responses and outputs that `parts` have for `waitingCalls`, and ignores the rest of `parts`. If one is
 * refused, the others are still recorded, since the SDK's client cannot send them separately. Returns whether there
 * were any.
 */
export async function recordDecisions(
  conversation: Conversation,
  access: Access,
  waitingCalls: ToolCall[],
  parts: PostedPart[],
): Promise<boolean> {
  const partsByCallId = new Map(parts.map((part) => [part.toolCallId, part]));
  const errors: unknown[] = [];
  let hasDecision = false;
  for (const call of waitingCalls) {
    const part = partsByCallId.get(call.id);
    try {
      if (part && (await recordDecision(conversation, access, call, part))) hasDecision = true;
    } catch (error) {
      // A repeated request, or another person, has decided the call. The stream shows the outcome.
      if (error instanceof LongturnError && error.code === 'already_decided') hasDecision = true;
      else errors.push(error);
    }
  }
  if (errors.length > 0) throw errors[0];
  return hasDecision;
}

async function recordDecision(
  conversation: Conversation,
  access: Access,
  { wait, approvalId }: ToolCall,
  { state, approval, output = null, errorText }: PostedPart,
): Promise<boolean> {
  const target = { conversation: wait!.conversation, call: wait!.call };
  if (wait!.type === 'waiting') {
    if (state !== 'output-available' && state !== 'output-error') return false;
    const isError = state === 'output-error';
    checkToolResult(access, output);
    await conversation.respond(target, isError ? (errorText ?? '') : output, { isError, by: access.by });
    return true;
  }
  if (state !== 'approval-responded' || approval?.id !== approvalId || approval.approved === undefined) return false;
  const options = { ...getDecider(access), version: wait!.version };
  if (approval.approved) await conversation.approve(target, options);
  else await conversation.deny(target, { ...options, reason: approval.reason });
  return true;
}
