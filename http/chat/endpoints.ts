// The routes that the AI SDK's `useChat` calls. `ChatTranscript` omits what the caller may not see, so none projects.
import { basePath as getBasePath } from 'hono/route';
import { z } from 'zod';
import { EventLog } from '../../client/events/event-log.js';
import type { Summary } from '../../client/index.js';
import { getSession } from '../../client/session.js';
import { isBusy } from '../../protocol/journal/state.js';
import { isConversationVisible, requirePermission } from '../access.js';
import { defineEndpoint, parseInput, type RequestContext } from '../endpoint.js';
import { HttpError } from '../errors.js';
import { createDownload } from '../files.js';
import { name } from '../schemas.js';
import { defineInterruptEndpoint } from '../writes.js';
import { getAnsweredMessageId } from './assistant-message.js';
import type { ClientPart } from './chunk-writer.js';
import { assistantMessage, recordDecisions } from './decisions.js';
import { chatRequest, readChatRequest, readStopRequest, type ChatRequest } from './request.js';
import { submitMessage, userMessage } from './send.js';
import { streamChat } from './stream.js';
import { ChatTranscript } from './transcript.js';

const chunk = z.object({ type: z.string() }).describe("A chunk of the AI SDK's UI message stream.");
const uiMessage = z.object({
  id: z.string(),
  role: z.enum(['user', 'assistant']),
  metadata: z.unknown().optional().describe("An assistant message's `status`, `stopReason` and `error`."),
  parts: z.array(z.object({ type: z.string() })),
});

export const CHAT_ENDPOINTS = [
  defineEndpoint('/chat', {
    operationId: 'sendChat',
    summary:
      "The request of the AI SDK's `DefaultChatTransport`. A message, an edit or a regeneration also needs the " +
      'permission `send`, and an approval or a tool output needs `decide`',
    permission: 'read',
    isStream: true,
    body: chatRequest,
    readBody: readChatRequest,
    responseSchema: chunk,
    handle(context) {
      const { messages, messageId, trigger } = context.body;
      const headers = messages as ({ id?: unknown; role?: unknown } | null)[];
      const named = headers.findLast((message) => message?.role === 'assistant' && message.id === messageId);
      const message = (messageId && trigger !== 'regenerate-message' && named) || headers.at(-1);
      return (message?.role === 'assistant' ? continueReply : answerMessage)(context, context.body, message);
    },
    project: () => null,
  }),

  defineEndpoint('/chat/{id}', {
    operationId: 'getChat',
    summary: "The conversation as the AI SDK's UI messages",
    permission: 'read',
    responseSchema: z.array(uiMessage),
    async handle(context) {
      const log = await openLog(context, await context.scoped.get(context.params.id));
      const transcript = await createTranscript(context, log);
      await transcript.addRecordedEvents();
      return Response.json(transcript.toUIMessages());
    },
    project: () => null,
  }),

  defineEndpoint('/chat/{id}/stream', {
    operationId: 'resumeChat',
    summary: "The open turn's assistant message from its start. The answer is a 204 if no turn is open",
    permission: 'read',
    isStream: true,
    responseSchema: chunk,
    async handle(context) {
      const { access, http, scoped, params } = context;
      const summary = await scoped.find(params.id);
      // `useChat` also resumes a chat that has no message yet.
      const log = summary && isConversationVisible(summary, access) ? await openLog(context, summary) : undefined;
      if (!log || !isBusy(log.state)) return new Response(null, { status: 204 });
      if (http.req.method === 'HEAD') return new Response(null);
      const transcript = await readTurn(context, log);
      const firstIndex = Math.max(0, transcript.replies.length - 1);
      return streamChat(context, transcript, { findReply: () => transcript.replies[firstIndex], isResumed: true });
    },
    project: () => null,
  }),

  defineEndpoint('/chat/{id}/files/{file}', {
    operationId: 'downloadChatFile',
    summary: "A file that code execution returned, as an attachment. An assistant message's `file` part has its URL",
    permission: 'read',
    mediaType: 'application/octet-stream',
    responseSchema: z.string().meta({ format: 'binary' }),
    async handle(context) {
      const { scoped, params, handleError } = context;
      const summary = await scoped.get(params.id);
      const file = await (await openLog(context, summary)).findSavedFile(params.file);
      if (!file) throw new HttpError('not_found', 'The chat has no such file.');
      return createDownload(await scoped.getHandle(summary).openFiles({ step: file.step }), file.path, handleError);
    },
    project: () => null,
  }),

  defineInterruptEndpoint('/chat/{id}/stop', 'stopChat', readStopRequest),
];

function openLog({ longturn, scoped }: RequestContext, { id }: Pick<Summary, 'id'>): Promise<EventLog> {
  return EventLog.open(getSession(longturn), id, scoped.context);
}

async function createTranscript({ access, http, scoped }: RequestContext, log: EventLog): Promise<ChatTranscript> {
  const basePath = getBasePath(http).replace(/\/$/, '');
  const chatId = encodeURIComponent(await scoped.toPublicId(log.id));
  return new ChatTranscript(log, access, `${basePath}/chat/${chatId}/files/`);
}

async function readTurn(context: RequestContext, log: EventLog, messageId?: string): Promise<ChatTranscript> {
  const transcript = await createTranscript(context, log);
  await log.seekToTurn(messageId);
  await transcript.addRecordedEvents();
  return transcript;
}

async function answerMessage(context: RequestContext, request: ChatRequest, posted: unknown): Promise<Response> {
  const { access, scoped } = context;
  requirePermission(access, 'send', 'A message');
  const message = parseInput(userMessage, posted, 'The last message');
  const { conversation, exists } = await scoped.openForSend(request.id, request.agent);
  const log = exists ? await openLog(context, conversation) : undefined;
  const messageId = await submitMessage({ conversation, log, access, request, message });
  const transcript = await readTurn(context, await openLog(context, conversation), messageId);
  return streamChat(context, transcript, { findReply: () => transcript.findReplyTo(messageId) });
}

async function continueReply(context: RequestContext, request: ChatRequest, posted: unknown): Promise<Response> {
  const { access, scoped } = context;
  requirePermission(access, 'decide', 'An approval or a tool output');
  const { id, parts } = parseInput(assistantMessage, posted, 'The assistant message');
  const conversation = await scoped.open(request.id);
  const messageId = name.safeParse(getAnsweredMessageId(id)).data;
  const transcript = await readTurn(context, await openLog(context, conversation), messageId);
  const namedReply = transcript.replies.find((reply) => reply.id === id);
  const reply = namedReply ?? transcript.lastReply;
  const hasDecision = await recordDecisions(conversation, access, reply?.waitingCalls ?? [], parts);
  if (!namedReply && !hasDecision)
    throw new HttpError('not_found', `The chat has no assistant message ${JSON.stringify(id.slice(0, 300))}.`);
  await transcript.addRecordedEvents();
  return streamChat(context, transcript, { findReply: () => reply, clientParts: parts as ClientPart[] });
}
