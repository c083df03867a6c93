import type {
  BetaContentBlockParam,
  BetaMessageParam,
  BetaToolResultBlockParam,
} from '@anthropic-ai/sdk/resources/beta';
import { selectRefusedContent } from '../repair/candidates.js';
import type { Entry, EntryType, RepairFact } from '../journal/entries.js';
import { filterSendableBlocks, trimTrailingWhitespace } from './blocks.js';
import { toPortableBlocks } from './portable-blocks.js';
import { applyEdits, unpairResults, blockOrigins } from '../repair/edits.js';

export const TRANSCRIPT_TYPES = [
  'message',
  'reply',
  'inserted',
  'result',
  'delivered',
  'summary',
  'repair',
] satisfies EntryType[];

/** Converts entries into API messages. Each request is a prefix of the next, unless a `repair` entry is between them. */
export class Transcript {
  messages: BetaMessageParam[] = [];
  /** The ids of the client calls in `messages`. */
  readonly callIds = new Set<string>();
  /** The ids of the calls that repairs have left out. A background call among them can still deliver a result. */
  omittedCallIds = new Set<string>();
  /** The open step's results, in call order regardless of completion order. */
  readonly #results = new Map<string, BetaToolResultBlockParam | undefined>();
  #pendingResultCount = 0;
  /** The turns that the model has refused since its last reply. */
  #refusedTurns: number[] = [];

  /** `base` is the sequence number of the summary that starts the transcript, or 0 for the full history. */
  constructor(
    readonly base = 0,
    /** Whether imported replies keep the blocks that a request cannot hold. */
    private readonly isForDisplay = false,
  ) {}

  add(entry: Entry): void {
    switch (entry.type) {
      case 'message':
        return this.#pushMessage('user', recordOrigins(entry, entry.content));
      case 'inserted':
        return this.#pushMessage(entry.role, recordOrigins(entry, entry.content));
      case 'delivered':
        return this.#pushMessage('user', recordOrigins(entry, [entry.content]));
      case 'summary':
        return this.#pushMessage('assistant', recordOrigins(entry, entry.content.blocks));
      case 'reply':
        return entry.kept ? this.#addReply(entry) : undefined;
      case 'result':
        this.#results.set(entry.call, recordOrigins(entry, [entry.content])[0]);
        if (--this.#pendingResultCount > 0) return;
        this.#pushMessage('user', [...this.#results.values()] as BetaToolResultBlockParam[]);
        return this.#results.clear();
      case 'repair':
        return this.applyRepair(entry);
      default:
    }
  }

  applyRepair({ cause, edits, refusedTurn, isProbe }: Omit<RepairFact, 'type' | 'content'>): void {
    if (refusedTurn !== undefined) this.#refusedTurns.push(refusedTurn);
    const selectedEdits = refusedTurn === undefined ? edits : selectRefusedContent(this.messages, this.#refusedTurns);
    this.messages = applyEdits(this.messages, { cause, edits: selectedEdits, isProbe }, this.omittedCallIds);
  }

  /** A copy to which the entries that precede one request can be added, without changing this transcript. */
  clone(): Transcript {
    const { messages, omittedCallIds } = this;
    return Object.assign(new Transcript(this.base), {
      messages: [...messages],
      omittedCallIds: new Set(omittedCallIds),
    });
  }

  #addReply(reply: Entry<'reply'>): void {
    const written = reply.content.content;
    const blocks = filterSendableBlocks(
      reply.imported && !this.isForDisplay ? toPortableBlocks(written) : written,
    ).slice(reply.seq === this.base ? reply.cut : 0);
    const content = (reply.move === 'resend' ? trimTrailingWhitespace(blocks) : blocks) as BetaContentBlockParam[];
    this.#pushMessage('assistant', recordOrigins(reply, content));
    for (const { call } of reply.calls) {
      this.callIds.add(call);
      this.#results.set(call, undefined);
    }
    this.#pendingResultCount += reply.calls.length;
    this.#refusedTurns = [];
  }

  #pushMessage(role: 'user' | 'assistant', blocks: BetaContentBlockParam[]): void {
    const content = this.omittedCallIds.size > 0 ? unpairResults(blocks, this.omittedCallIds) : blocks;
    if (content.length > 0) this.messages.push({ role, content } as BetaMessageParam);
  }
}

function recordOrigins<Block extends object>({ type, seq, turn }: Entry, blocks: Block[]): Block[] {
  for (const [index, block] of blocks.entries())
    blockOrigins.set(block, { seq, index, turn, isFromUser: type === 'message' });
  return blocks;
}
