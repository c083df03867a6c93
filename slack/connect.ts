import { getSession } from '../client/session.js';
import type { HookEvent } from '../protocol/journal/events.js';
import { importOptional } from '../protocol/optional-import.js';
import type { SlackContext } from './context.js';
import { handleInteraction } from './interactions.js';
import { checkSlackOptions, type SlackOptions } from './options.js';
import { syncCallMessages } from './sync.js';

export interface SlackApprovals {
  /** Pass it to every worker, or call it from your own `onEvent`. It posts and updates the messages. */
  onEvent(event: HookEvent): Promise<void>;
  /** Serve it at the app's interactivity request URL. It needs the request's body unparsed. */
  handler(request: Request): Promise<Response>;
}

const REQUEST_TIMEOUT_MS = 10_000;

/**
 * Posts each approval request to Slack, and decides it when a button is clicked.
 *
 * @example
 * const slack = await connectSlack({ longturn, token, signingSecret, channel: 'C0123456789', authorize });
 * const worker = await createWorker({ agents, onEvent: slack.onEvent });
 * createServer(toNodeListener(slack.handler)).listen(3000);
 */
export async function connectSlack(options: SlackOptions): Promise<SlackApprovals> {
  checkSlackOptions(options);
  const { longturn, token, slackApiUrl, onError = console.error } = options;
  const session = getSession(longturn);
  const { WebClient } = await importOptional('@slack/web-api', import('@slack/web-api'));
  // The outbox retries `onEvent`. The SDK's own retries would repeat a post whose response was lost.
  const client = new WebClient(token, {
    slackApiUrl,
    timeout: REQUEST_TIMEOUT_MS,
    retryConfig: { retries: 0 },
    rejectRateLimitedCalls: true,
  });
  const context: SlackContext = { ...options, session, client, onError };
  return {
    async onEvent(event) {
      if (event.type === 'failure_group' || event.type === 'waiting' || !('call' in event)) return;
      const [uuid, seq] = event.id.split(':') as [string, string];
      const isReminder = event.type === 'reminder' || event.type === 'escalation';
      await syncCallMessages(context, uuid, event.call, isReminder ? Number(seq) : undefined);
    },
    handler: (request) => handleInteraction(context, request),
  };
}
