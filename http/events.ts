import type { SSEStreamingApi } from 'hono/streaming';
import { z } from 'zod';
import type { ConversationEvent } from '../client/index.js';
import { hasPermission } from './access.js';
import { defineEndpoint, type RequestContext } from './endpoint.js';
import { projectEvents, type ProjectionContext } from './projection.js';
import { event, name } from './schemas.js';
import { AUTHORIZATION_LIFETIME_MS, createSseResponse } from './sse.js';

/** The id of a stream's final event. `EventSource` then reconnects with it, and stops when it gets a 204. */
const DONE_EVENT_ID = 'done';

type EventReader = (signal: AbortSignal) => AsyncIterable<ConversationEvent>;

export const EVENTS_ENDPOINT = defineEndpoint('/conversations/{id}/events', {
  operationId: 'events',
  summary: 'Events as they happen. Resumes from `Last-Event-ID` with no gap and no repeat',
  permission: 'read',
  isStream: true,
  query: z.strictObject({
    after: z.string().optional().describe('A `cursor`. Default: the start. `Last-Event-ID` wins over it.'),
    turn: name.optional().describe("Only this turn's events. The stream then ends with the turn."),
  }),
  responseSchema: event,
  async handle(requestContext) {
    const { access, http, scoped, params, query } = requestContext;
    const conversation = await scoped.open(params.id);
    const after = http.req.header('last-event-id') || query.after;
    if (after === DONE_EVENT_ID) return new Response(null, { status: 204 });
    // Validate `after` and `turn` first, because the status code cannot change once the stream has started.
    if (after !== undefined) await conversation.timeline({ before: after, limit: 1 });
    const turn = query.turn === undefined ? undefined : conversation.turn(query.turn);
    const probe = turn?.events();
    await probe?.next();
    await probe?.return(undefined);
    if (http.req.method === 'HEAD') return new Response(null);

    const readEvents: EventReader = (signal) => (turn ?? conversation).events({ after, signal });
    const context = { access, scoped, openConversation: async () => conversation };
    return createSseResponse(http, (stream, controller) =>
      streamEvents(readEvents, stream, controller, requestContext, context),
    );
  },
  // `handle` always returns a `Response`, and `streamEvents` projects each event.
  project: () => null,
});

async function streamEvents(
  readEvents: EventReader,
  stream: SSEStreamingApi,
  streamController: AbortController,
  { access, scoped, handleError }: RequestContext,
  context: ProjectionContext,
): Promise<void> {
  // Closing the stream makes the client reconnect, so that `authorize` runs again.
  const durationTimer = setTimeout(() => streamController.abort(), AUTHORIZATION_LIFETIME_MS);
  try {
    await stream.write('retry: 1000\n\n');
    for await (const event of readEvents(streamController.signal)) {
      if (streamController.signal.aborted) return;
      const publicEvent = await scoped.toPublicEvent(event);
      const [visibleEvent] = hasPermission(access, 'inspect')
        ? [publicEvent]
        : await projectEvents([publicEvent], context);
      if (visibleEvent) await stream.writeSSE({ id: event.cursor, data: JSON.stringify(visibleEvent) });
    }
    await stream.writeSSE({ event: 'done', id: DONE_EVENT_ID, data: '{}' });
  } catch (error) {
    if (streamController.signal.aborted) return;
    const { code, message } = handleError(error);
    await stream.writeSSE({ event: 'failure', data: JSON.stringify({ error: { code, message } }) });
  } finally {
    clearTimeout(durationTimer);
  }
}
