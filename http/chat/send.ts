import { createHash } from 'node:crypto';
import { z } from 'zod';
import type { EventLog, MessageVersion } from '../../client/events/event-log.js';
import type { Conversation, Message } from '../../client/index.js';
import { getConversationStatus } from '../../protocol/journal/state.js';
import { buildMessageContent } from '../../protocol/messages/content.js';
import { hasPermission, type Access } from '../access.js';
import { checkMessage } from '../content.js';
import { parseInput } from '../endpoint.js';
import { HttpError } from '../errors.js';
import { name } from '../schemas.js';
import { getAnsweredMessageId } from './assistant-message.js';
import type { ChatRequest } from './request.js';
import { ChatTranscript } from './transcript.js';
import { toContentBlock, userPart } from './user-parts.js';

export const userMessage = z.object({
  id: name,
  role: z.literal('user', 'Expected the role `user` or `assistant`.'),
  parts: z.array(z.looseObject({ type: z.string() })),
});

interface Submission {
  conversation: Conversation;
  /** Undefined if the conversation does not exist yet. */
  log: EventLog | undefined;
  access: Access;
  request: ChatRequest;
  message: z.infer<typeof userMessage>;
}

/** Sends, edits or regenerates `message`, unless the request is a repeat. Returns the id that it has in the journal. */
export async function submitMessage(submission: Submission): Promise<string> {
  const { conversation, log, access, request, message } = submission;
  const { by } = access;
  const version = await log?.findMessage(message.id);
  // The SDK's client also regenerates a message whose first request failed.
  if (!log || !version) {
    const content = toContent(submission);
    const ifBusy = request.ifBusy ?? (log && (await isWaitingForCaller(log, access)) ? 'interrupt' : 'queue');
    return (await conversation.send(content, { by, key: message.id, ifBusy })).id;
  }
  if (version.isSetAside)
    throw new HttpError('conflict', 'An earlier message was edited or regenerated since. Load the chat again.');
  const isRegeneration = request.trigger === 'regenerate-message';
  if (!isRegeneration && request.messageId !== message.id) return version.id;

  const edit = isRegeneration ? undefined : toContent(submission);
  const editJson = edit === undefined ? '' : JSON.stringify(buildMessageContent(edit).blocks);
  const isRepeat = isRegeneration
    ? await isRepeatedRegeneration(log, version, submission)
    : editJson === JSON.stringify(await log.readIfLastMessage(version));
  if (isRepeat) return version.id;
  // Concurrent copies of one request derive the same key.
  const key = createHash('sha256').update(`${version.id}\n${editJson}`).digest('hex').slice(0, 32);
  return (await conversation.rewindToTurn(version.id, { message: edit, by, key })).id;
}

/** `data-` parts are the application's own, and the SDK does not send them to a model either. */
function toContent({ access, message }: Submission): Message {
  const parts = message.parts.filter(({ type }) => !type.startsWith('data-'));
  const blocks = parseInput(z.array(userPart), parts, "The last message's `parts`").map(toContentBlock);
  return checkMessage(access, blocks as { type: string }[]);
}

/** A message that is queued behind a call that waits for its sender would never be answered. */
async function isWaitingForCaller(log: EventLog, access: Access): Promise<boolean> {
  if (log.state.ended || !hasPermission(access, 'decide')) return false;
  const transcript = new ChatTranscript(log, access);
  await log.seekToTurn();
  await transcript.addRecordedEvents();
  return transcript.lastReply?.waitingCalls.some((call) => call.canBeAnswered) ?? false;
}

/** Two requests without `messageId` are identical, so the second is a repeat only while the first one's turn runs. */
async function isRepeatedRegeneration(log: EventLog, version: MessageVersion, { request, message }: Submission) {
  if (version.id === message.id || (await log.readIfLastMessage(version)) === undefined) return false;
  const answeredId = getAnsweredMessageId(request.messageId ?? '');
  if (answeredId === undefined) return getConversationStatus(log.state) === 'running';
  return ((await log.findMessage(answeredId))?.id ?? answeredId) !== answeredId;
}
