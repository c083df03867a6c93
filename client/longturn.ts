import type { ScheduleHandle } from '@temporalio/client';
import type { Duration } from '@temporalio/common';
import { RETRY_OPTION_NAMES } from '../operations/retry.js';
import { checkOptions } from '../protocol/options.js';
import { checkName } from '../store/conversation.js';
import { listFailureGroups, type FailureGroup } from '../store/failures/groups.js';
import { openJournal } from '../store/journal.js';
import { rotateLinkKey } from '../store/link-key.js';
import { countConversations, listConversations } from '../store/listing.js';
import { SETTING_NAMES } from '../store/settings.js';
import { createApprovalLink, type ApprovalLinkOptions } from './approval-links.js';
import { listWaitingCalls, type WaitFilter } from './approvals.js';
import { listAuditRecords, type AuditRecord, type DecisionFilter } from './audit.js';
import type { Batch } from './batch/job.js';
import type { BatchIdentity, BatchOptions } from './batch/options.js';
import { retryConversations, type BulkRetryOptions, type BulkRetryResult } from './bulk-retry.js';
import { pruneConversations, type BulkOptions } from './bulk.js';
import { Conversation, type ConversationOptions } from './conversation.js';
import { FILTER_NAMES, PAGE_NAMES, toPaging, toQuery, type Filter, type Page } from './filters.js';
import type { ImportOptions } from './import/index.js';
import { createSchedule, type AgentSchedule } from './schedule.js';
import { Session, SESSION, type ConnectOptions } from './session.js';
import { readUsageReport, type UsageOptions, type UsageReport } from './usage.js';
import { toSummary, type Summary, type WaitingCall } from './views.js';
import { checkWorker, listServedAgents } from './workers.js';

export interface ListFilter extends Filter {
  /** A part of the id, in either case. This filter has no index. */
  idContains?: string;
  /** The id of the conversation whose forks are listed. */
  forkedFrom?: string;
}

/** The client. Reads use only the journal, so they need neither a worker nor Temporal. */
export class Longturn {
  readonly #session: Session;

  constructor(session: Session) {
    this.#session = session;
  }

  /** Internal: not part of the public API. */
  get [SESSION](): Session {
    return this.#session;
  }

  conversation<C = Record<string, unknown>, Output = unknown>(
    id: string,
    options?: ConversationOptions<C, Output>,
  ): Conversation<Output> {
    checkOptions('conversation()', options, { agent: true, context: true, priority: true, batch: true });
    return new Conversation<Output>(this.#session, id, options);
  }

  /** Creates a conversation from an existing history, without running any of it. `isNew` is false for a repeat. */
  async importConversation<C = Record<string, unknown>, Output = unknown>(
    id: string,
    options: ImportOptions<C, Output>,
  ): Promise<Conversation<Output> & { isNew: boolean }> {
    return (await import('./import/index.js')).importConversation(this.#session, id, options);
  }

  /** The conversation with this id, if there is one. */
  async find(id: string): Promise<Summary | undefined> {
    const conversation = await this.#session.journal.findConversation(id);
    return conversation && toSummary(conversation);
  }

  /** Newest first. */
  async list(filter: ListFilter & Page = {}): Promise<(Summary & { cursor: string })[]> {
    checkOptions('list()', filter, { ...FILTER_NAMES, idContains: true, forkedFrom: true, ...PAGE_NAMES });
    const { journal } = this.#session;
    const { idContains, forkedFrom } = filter;
    for (const [name, value] of Object.entries({ idContains, forkedFrom }))
      if (value !== undefined) checkName(`\`${name}\``, value);
    const forkSource = forkedFrom && (await journal.getConversation(forkedFrom)).uuid;
    const page = await listConversations(journal, { ...toQuery(filter), idContains, forkSource }, toPaging(filter));
    return page.map((conversation) => ({ ...toSummary(conversation), cursor: conversation.cursor }));
  }

  async count(filter: Filter = {}): Promise<number> {
    checkOptions('count()', filter, FILTER_NAMES);
    return countConversations(this.#session.journal, toQuery(filter));
  }

  /** Totals tokens and dollars. Each billed request counts once, at the time of its response. */
  getUsage(options: UsageOptions = {}): Promise<UsageReport> {
    return readUsageReport(this.#session.journal, options);
  }

  /** The causes of the failures in the conversations that match, largest first. `newerThan` applies to each failure. */
  async listFailureGroups(filter: Filter & Pick<Page, 'limit'> = {}): Promise<FailureGroup[]> {
    checkOptions('listFailureGroups()', filter, { ...FILTER_NAMES, limit: true });
    return listFailureGroups(this.#session.journal, toQuery(filter), toPaging(filter).limit);
  }

  /** The calls that wait for a person, across conversations, oldest first. `reason` tells which need `respond`. */
  async approvals(filter: WaitFilter & Page = {}): Promise<(WaitingCall & { cursor: string })[]> {
    return listWaitingCalls(this.#session.journal, filter);
  }

  /** The record of approvals, denials and timeouts across conversations, oldest first. */
  async listDecisions(filter: DecisionFilter & Page = {}): Promise<AuditRecord[]> {
    return listAuditRecords(this.#session.journal, filter);
  }

  /** Returns a URL at which one person can approve or deny a waiting call's present input, with no sign-in. */
  createApprovalLink(call: Pick<WaitingCall, 'conversation' | 'call'>, options: ApprovalLinkOptions): Promise<string> {
    return createApprovalLink(this.#session.journal, call, options);
  }

  /** Replaces the key of approval links, which revokes every existing link. */
  async rotateLinkKey(options?: Record<never, never>): Promise<void> {
    checkOptions('rotateLinkKey()', options, {});
    await rotateLinkKey(this.#session.journal);
  }

  /** Retries each conversation that matches; by default, each that failed. It waits only for those of `tryFirst`. */
  async retry(options: BulkRetryOptions = {}): Promise<BulkRetryResult> {
    checkOptions('retry()', options, {
      ...FILTER_NAMES,
      ...RETRY_OPTION_NAMES,
      perSecond: true,
      tryFirst: true,
      signal: true,
      dryRun: true,
      onProgress: true,
    });
    return retryConversations(this.#session, options);
  }

  /** Deletes the conversations that ended longer ago than `olderThan`. */
  async prune(options: Filter & BulkOptions & { olderThan: Duration }): Promise<{ ids: string[] }> {
    checkOptions('prune()', options, { ...FILTER_NAMES, dryRun: true, onProgress: true });
    return pruneConversations(this.#session, options, options);
  }

  /** Starts or resumes one conversation for each row of a file, at batch prices. Resolves once the rows are durable. */
  async batch<C = Record<string, unknown>, Output = unknown>(options: BatchOptions<C, Output>): Promise<Batch<Output>> {
    return (await import('./batch/index.js')).startBatch<Output>(this.#session, options);
  }

  /** Stops a batch's unfinished rows, and returns their count. */
  async cancelBatch<C>(batch: string | BatchIdentity<C>): Promise<{ id: string; cancelled: number }> {
    return (await import('./batch/index.js')).cancelBatch(this.#session, batch);
  }

  /** Runs an agent on a Temporal Schedule, in a new conversation each time. Returns Temporal's schedule handle. */
  schedule<C = Record<string, unknown>>(id: string, options: AgentSchedule<C>): Promise<ScheduleHandle> {
    return createSchedule(this.#session, id, options);
  }

  /** The names of the agents that running workers serve. */
  agents(): Promise<string[]> {
    return listServedAgents(this.#session, this.#session.taskQueue);
  }

  /** Throws an error that names the cause, unless Temporal is up and a worker on this journal serves the agent. */
  checkWorker(agent?: string): Promise<void> {
    return checkWorker(this.#session, { taskQueue: this.#session.taskQueue, agent });
  }

  close(): Promise<void> {
    return this.#session.close();
  }
}

/**
 * Opens the journal. The connection to Temporal is made on the first write.
 *
 * @example
 * const longturn = await connect();
 * const turn = await longturn.conversation('order-17', { agent: 'support' }).send('Refund order 17');
 * const { status, text } = await turn.result();
 */
export async function connect(options: ConnectOptions = {}): Promise<Longturn> {
  checkOptions('connect()', options, { ...SETTING_NAMES, client: true, dataConverter: true });
  const journal = await openJournal(options);
  try {
    return new Longturn(new Session(journal, options));
  } catch (error) {
    await journal.close();
    throw error;
  }
}
