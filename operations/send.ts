import { randomUUID } from 'node:crypto';
import { inspect } from 'node:util';
import type { BetaContentBlockParam } from '@anthropic-ai/sdk/resources/beta';
import { LongturnError } from '../protocol/errors.js';
import { mergeNames } from '../protocol/journal/approvals.js';
import { wakeSleepingCalls } from '../protocol/journal/calls.js';
import type { Fact } from '../protocol/journal/entries.js';
import { isBusy } from '../protocol/journal/state.js';
import { checkLimits, type Limits } from '../protocol/limits.js';
import { buildMessageContent } from '../protocol/messages/content.js';
import { MAX_DELAY, parseIsoTimeWithOffset } from '../protocol/time.js';
import { checkName } from '../store/conversation.js';
import type { Change, Transaction } from '../store/transaction.js';
import { interruptWithSubAgents } from './sub-agents.js';

export type Message = string | readonly BetaContentBlockParam[];

export interface SendOptions {
  /** The message's author, who cannot approve the turn's calls that name a role. */
  by?: string;
  /** An idempotency key: a second message with the same key is ignored. It is also the turn's id. */
  key?: string;
  /** If a turn is in progress: join it at its next step (the default), interrupt it first, or throw. */
  ifBusy?: 'queue' | 'interrupt' | 'reject';
  /** Overrides the agent's limits for the turn that this message starts. */
  limits?: Partial<Limits>;
  /** Delivers the message at this time: a `Date`, milliseconds since 1970, or ISO 8601 with an offset. */
  deliverAt?: Date | number | string;
}

const MAX_QUEUED_MESSAGES = 1000;
const MAX_QUEUED_BYTES = 1_000_000_000;
/** A smaller `deliverAt`, which is before September 2001, is probably in seconds or is a delay. */
const MIN_TIMESTAMP = 1e12;

export function toAuthors(by: string | undefined): string[] | undefined {
  if (by === undefined) return undefined;
  checkName('`by`', by);
  return [by];
}

/** Validates a message before any write, and returns its id and a function that enqueues or schedules it. */
export function prepareMessage(message: Message, options: SendOptions) {
  const { by, key = randomUUID(), ifBusy = 'queue', limits } = options;
  const { blocks, media } = buildMessageContent(message);
  checkName('A key', key);
  const fields = { id: key, media, limits: limits && checkLimits(limits), content: blocks, authors: toAuthors(by) };
  if (!['queue', 'interrupt', 'reject'].includes(ifBusy)) {
    throw new LongturnError('invalid_input', `\`ifBusy\` must be 'queue', 'interrupt' or 'reject'; got ${ifBusy}.`);
  }
  const deliverAt = options.deliverAt === undefined ? undefined : parseDeliverAt(options.deliverAt);
  if (deliverAt !== undefined && ifBusy === 'reject') {
    const problem = "`ifBusy: 'reject'` cannot be used with `deliverAt`, since no caller would get the error.";
    throw new LongturnError('invalid_input', `${problem} Use 'queue' or 'interrupt'.`);
  }

  async function enqueue(tx: Transaction, change: Change): Promise<void> {
    const { state, conversation } = change;
    const filter = { ref: key, types: ['scheduled', 'queued', 'message'] } as const;
    const isRepeat = state.head > 0 && (await tx.readEntryMetadata(conversation.uuid, filter)).length > 0;
    if (isRepeat) return;
    if (ifBusy === 'reject' && isBusy(state)) {
      throw new LongturnError(
        'busy',
        `Conversation "${conversation.id}" is in the middle of a turn. Wait for it, or interrupt it.`,
      );
    }
    if (deliverAt !== undefined && deliverAt > change.now) {
      checkCapacity(change, 'scheduled', state.scheduled ?? [], media.bytes);
      return void change.add({
        type: 'scheduled',
        ...fields,
        deliverAt,
        interrupts: ifBusy === 'interrupt' || undefined,
      });
    }
    if (ifBusy === 'interrupt') await interruptWithSubAgents(tx, change);
    checkCapacity(
      change,
      'queued',
      state.queue.map((queued) => queued.media),
      media.bytes,
    );
    queueMessage(change, fields);
  }
  return { id: key, enqueue };
}

export function queueMessage(change: Change, fields: Omit<Extract<Fact, { type: 'queued' }>, 'type'>): void {
  // Each turn of a sub-agent serves its parent's turn, whose authors therefore remain.
  const inheritedAuthors = change.conversation.options.parent && change.state.authors;
  change.add({ type: 'queued', ...fields, authors: mergeNames(fields.authors, inheritedAuthors) });
  wakeSleepingCalls(change);
  change.requestWake();
}

function checkCapacity({ conversation }: Change, kind: string, messages: { bytes: number }[], addedBytes: number) {
  const createError = (problem: string) =>
    new LongturnError('busy', `Conversation "${conversation.id}" has ${problem}. Wait until it has processed some.`);
  const totalBytes = messages.reduce((sum, { bytes }) => sum + bytes, 0);
  if (totalBytes + addedBytes > MAX_QUEUED_BYTES)
    throw createError(`${totalBytes} bytes of ${kind} messages, and the limit is ${MAX_QUEUED_BYTES / 1e9} GB`);
  if (messages.length >= MAX_QUEUED_MESSAGES) throw createError(`${MAX_QUEUED_MESSAGES} ${kind} messages`);
}

function parseDeliverAt(value: unknown): number {
  let time = typeof value === 'string' ? parseIsoTimeWithOffset(value) : NaN;
  if (value instanceof Date || (typeof value === 'number' && value >= MIN_TIMESTAMP)) time = Math.ceil(Number(value));
  if (time <= Date.now() + MAX_DELAY.ms) return time;
  const expected = Number.isNaN(time)
    ? 'a Date, milliseconds since 1970, or an ISO 8601 time with an offset, such as 2030-01-31T09:00:00Z'
    : `at most ${MAX_DELAY.text} from now`;
  const actual = inspect(value, { maxStringLength: 60, depth: 0, breakLength: Infinity });
  throw new LongturnError('invalid_input', `\`deliverAt\` must be ${expected}; got ${actual}.`);
}
