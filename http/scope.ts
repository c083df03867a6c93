import { createHash } from 'node:crypto';
import { stringify } from 'safe-stable-stringify';
import { Conversation } from '../client/conversation.js';
import type { ConversationEvent, ConversationOptions, Longturn, Summary } from '../client/index.js';
import { getSession } from '../client/session.js';
import { LongturnError } from '../protocol/errors.js';
import { isInScope } from '../protocol/scope.js';
import { isConversationVisible, requireAgent, requirePermission, type Access, type Scope } from './access.js';
import { HttpError } from './errors.js';

/** Marks the rest of an id as a literal journal id, to which the scope's prefix is not added. */
const EXACT_PREFIX = 'exact:';
const MAX_NEW_ID_BYTES = 180;

/** The journal's id for a conversation that a caller with this scope started as `id`. */
export function scopedId(scope: Scope | 'all', id: string): string {
  if (scope === 'all') return id;
  return `${createHash('sha256').update(stringify(scope)).digest('hex').slice(0, 16)}:${id}`;
}

/** `.` and `..` are excluded because URL parsing removes them from a path. */
const isUnambiguousId = (id: string) => !id.startsWith(EXACT_PREFIX) && !/^\.\.?$/.test(id);

function throwUnknownConversation(): never {
  throw new LongturnError('unknown_conversation', 'There is no such conversation.');
}

/** Restricts access to the conversations in one caller's scope, and maps between public ids and journal ids. */
export class ScopedConversations {
  /** The scope's context fields, for filters and conversation handles. Empty only if the scope is 'all'. */
  readonly context: Scope;
  readonly #prefix: string;

  constructor(
    private readonly longturn: Longturn,
    private readonly access: Access,
  ) {
    const { scope } = access;
    this.context = scope === 'all' ? {} : scope;
    this.#prefix = scopedId(scope, '');
  }

  /** Looks up `id` with the scope's prefix, then without it. A match must have every context field of the scope. */
  async find(id: string): Promise<Summary | undefined> {
    const isExact = id.startsWith(EXACT_PREFIX);
    for (const journalId of isExact ? [id.slice(EXACT_PREFIX.length)] : new Set([this.#prefix + id, id])) {
      const summary = await this.longturn.find(journalId);
      if (summary && isInScope(summary.context, this.context)) return summary;
    }
    return undefined;
  }

  async get(id: string): Promise<Summary> {
    return this.requireVisible(await this.find(id));
  }

  /** `find` also returns sub-agents' conversations. For a caller without `inspect`, this treats them as absent. */
  requireVisible(summary: Summary | undefined): Summary {
    return summary && isConversationVisible(summary, this.access) ? summary : throwUnknownConversation();
  }

  /** Like `open`, but includes sub-agents' conversations, whose calls can be decided without `inspect`. */
  async openForDecision(id: string): Promise<Conversation> {
    return this.getHandle((await this.find(id)) ?? throwUnknownConversation());
  }

  /** The handle checks the scope again at each read and write. */
  async open(id: string): Promise<Conversation> {
    return this.getHandle(await this.get(id));
  }

  /** Returns a handle whose `send` starts the conversation with `agentName` and the grant's context, unless it exists. */
  async openForSend(id: string, agentName: string | undefined, context?: Record<string, unknown>) {
    const { access } = this;
    const summary = await this.find(id);
    const existing = summary || agentName === undefined ? this.requireVisible(summary) : undefined;
    if (existing && context) requirePermission(access, 'inspect', '`context` for an existing conversation');
    const agent = agentName ?? existing!.agent;
    requireAgent(access, agent);
    const options = { agent, context: { ...context, ...(!existing && access.context), ...this.context } };
    return { conversation: this.getHandle(existing ?? { id: this.toJournalId(id) }, options), exists: !!existing };
  }

  getHandle({ id }: Pick<Summary, 'id'>, options?: ConversationOptions): Conversation {
    return new Conversation(getSession(this.longturn), id, options, this.context);
  }

  /** Returns the journal id for a new conversation. The prefix prevents collisions with other scopes. */
  toJournalId(id: string): string {
    if (isUnambiguousId(id) && Buffer.byteLength(id) <= MAX_NEW_ID_BYTES) return this.#prefix + id;
    const rule = `at most ${MAX_NEW_ID_BYTES} bytes, and not start with "${EXACT_PREFIX}"`;
    throw new HttpError('invalid_input', `A new conversation's id must be ${rule}.`);
  }

  /** The inverse of `find`. Returns an `exact:` id if the short form would resolve to another conversation. */
  async toPublicId(journalId: string): Promise<string> {
    const hasScopePrefix = journalId.startsWith(this.#prefix);
    const id = hasScopePrefix ? journalId.slice(this.#prefix.length) : journalId;
    const isShadowed = !hasScopePrefix && (await this.longturn.find(this.#prefix + id)) !== undefined;
    return isUnambiguousId(id) && !isShadowed ? id : EXACT_PREFIX + journalId;
  }

  async toPublicSummary<Item extends Omit<Summary, 'context'>>(item: Item): Promise<Item> {
    const { id, parent, forkedFrom } = item;
    return {
      ...item,
      id: await this.toPublicId(id),
      parent: parent && (await this.toPublicId(parent)),
      forkedFrom: forkedFrom && { ...forkedFrom, id: await this.toPublicId(forkedFrom.id) },
    };
  }

  async toPublicEvent(event: ConversationEvent): Promise<ConversationEvent> {
    return 'conversation' in event ? { ...event, conversation: await this.toPublicId(event.conversation) } : event;
  }

  toPublicCalls<Item extends { conversation: string }>(items: Item[]): Promise<Item[]> {
    return Promise.all(
      items.map(async (call) => ({ ...call, conversation: await this.toPublicId(call.conversation) })),
    );
  }
}
