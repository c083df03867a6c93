import type { BetaMessageParam } from '@anthropic-ai/sdk/resources/beta';
import { checkContext, checkSameAgentAndContext } from '../../operations/context.js';
import type { AgentType } from '../../protocol/agent-type.js';
import { LongturnError } from '../../protocol/errors.js';
import { convertHistory } from './history.js';
import { checkOptions } from '../../protocol/options.js';
import { checkName } from '../../store/conversation.js';
import { Conversation } from '../conversation.js';
import type { Session } from '../session.js';
import { isServed } from '../workers.js';

/** The AI SDK's `UIMessage`, as far as an import reads it. */
interface UIMessage {
  id?: string;
  role: string;
  parts: readonly { type: string }[];
}

export interface ImportOptions<C = Record<string, unknown>, Output = unknown> {
  /** The agent that continues the conversation, or its name. */
  agent: string | AgentType<C, Output>;
  context?: NoInfer<C>;
  /** Messages of the Messages API, or UI messages of the AI SDK. */
  messages: readonly (BetaMessageParam | { role: string; content: string | readonly { type: string }[] } | UIMessage)[];
}

/** Writes only to the journal, in one transaction, so it needs neither a worker nor Temporal. */
export async function importConversation<C, Output>(
  session: Session,
  id: string,
  options: ImportOptions<C, Output>,
): Promise<Conversation<Output> & { isNew: boolean }> {
  checkName("A conversation's id", id);
  checkOptions('importConversation()', options, { agent: true, context: true, messages: true });
  const agent = typeof options?.agent === 'string' ? { name: options.agent } : options?.agent;
  checkName('`agent`', agent?.name);
  const { journal, taskQueue } = session;
  const context = await checkContext(options.context ?? {}, agent);
  const { draft, digest } = convertHistory(options.messages);
  await isServed(session, { taskQueue, agent: agent.name });

  const isNew = await journal.transaction(async (tx) => {
    const change = await tx.createConversation({ id, agent: agent.name, taskQueue, context, options: {} }, draft.state);
    if (change) {
      // The state already includes these entries. Only their time was unknown.
      for (const entry of draft.entries) {
        entry.at = change.now;
        if (entry.type === 'reply') entry.startedAt = change.now;
        change.entries.push(entry);
      }
      return true;
    }
    const { uuid, state } = checkSameAgentAndContext(await tx.getConversation(id), { agent: agent.name, context });
    if (state.imported && (await tx.getEntry(uuid, state.imported.seq, 'imported')).content.digest === digest)
      return false;
    const problem = state.imported ? 'was imported with other messages' : 'already exists, and was not imported';
    throw new LongturnError('conflict', `Conversation "${id}" ${problem}. Choose another id, or delete it first.`);
  });
  return Object.assign(new Conversation<Output>(session, id, { agent }), { isNew });
}
