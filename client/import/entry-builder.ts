import type { BetaContentBlock, BetaMessage, BetaToolUseBlock } from '@anthropic-ai/sdk/resources/beta';
import { closePendingCalls, recordToolResult } from '../../protocol/journal/calls.js';
import { Draft } from '../../protocol/journal/draft.js';
import { endTurn } from '../../protocol/journal/endings.js';
import { createInitialState, type Call } from '../../protocol/journal/state.js';
import { appendModelNotice } from '../../protocol/journal/turns.js';
import {
  createUnavailableResult,
  getResultCallId,
  getToolLabel,
  isClientCall,
  isServerCall,
  joinTextBlocks,
  type ServerCall,
} from '../../protocol/messages/blocks.js';
import { buildMessageContent, buildResultContent, MAX_MESSAGE_BYTES } from '../../protocol/messages/content.js';
import { createEmptyMedia } from '../../protocol/messages/images.js';
import { isPortableServerBlock } from '../../protocol/messages/portable-blocks.js';
import { createEmptyUsage } from '../../protocol/usage.js';
import { quoteValue, rejectHistory, type HistoryItem, type ImportedResult } from './items.js';

type Item<Role> = Extract<HistoryItem, { role: Role }>;

const MAX_OPEN_CALLS = 1000;
const SERVER_ID_PREFIX = 'srvtoolu_';
/** A message keeps its id if that is a valid turn id. */
const VALID_MESSAGE_ID = /^(?! )[ -~]{1,200}$/;

/** Writes a history as the entries that running it would have written, with no usage and no pinned definition. */
export class EntryBuilder {
  readonly #draft = new Draft(createInitialState(), 0);
  readonly #messageIds = new Set<string>();
  readonly #callIds = new Set<string>();
  /** The calls that have no result yet, by their id in the input. */
  readonly #clientCalls = new Map<string, Call>();
  readonly #serverCalls = new Map<string, ServerCall & { isPortable: boolean }>();
  readonly #runningCalls = new Map<string, Call>();
  /** By id in the input: the index of the last item that has a result for that server call. */
  readonly #serverResultIndexes = new Map<string, number>();
  /** The text of the open turn's last reply. Undefined while it has none. */
  #replyText?: string;

  constructor(private readonly items: HistoryItem[]) {
    for (const [index, item] of items.entries()) {
      const callIds = item.role === 'assistant' ? item.content.flatMap((block) => getResultCallId(block) ?? []) : [];
      for (const id of callIds) this.#serverResultIndexes.set(id, index);
    }
  }

  build(): Draft {
    for (const [index, item] of this.items.entries()) {
      if (item.role === 'user') this.#addUserItem(item);
      else if (item.role === 'assistant') this.#addReply(item, index);
      else this.#addNote(item.path, `A system message from before this conversation was imported: ${item.text}`);
    }
    this.#closeCalls();
    this.#endTurn({ hasNextTurn: false });
    return this.#draft;
  }

  #addUserItem({ path, id, results, content, isSteering }: Item<'user'>): void {
    const laterResults = results.filter((result) => !this.#addResult(result));
    for (const result of laterResults) this.#addLaterResult(result);
    if (!content) return;
    const message = buildMessageContent(content, (problem) => rejectHistory(path, problem));
    this.#prepareForInput(path);
    if (!isSteering && this.#replyText !== undefined) this.#endTurn({ hasNextTurn: true });
    this.#addMessage(id, message);
  }

  #addMessage(requestedId: string | undefined, { blocks, media }: ReturnType<typeof buildMessageContent>): void {
    if (this.#draft.state.ended) this.#draft.add({ type: 'turn' });
    const isValid = requestedId !== undefined && VALID_MESSAGE_ID.test(requestedId);
    const id = reserveId(this.#messageIds, isValid ? requestedId : `imported-${this.#messageIds.size + 1}`);
    this.#draft.add({ type: 'message', id, media, content: blocks });
  }

  /** Returns false if no open call has the result's id. */
  #addResult({ call: id, value, isError, outcome, isRunning }: ImportedResult): boolean {
    const call = this.#clientCalls.get(id);
    if (!call) return false;
    this.#clientCalls.delete(id);
    if (isRunning) this.#runningCalls.set(id, call);
    recordToolResult(this.#draft, call, { outcome, isError, content: buildResultContent(value, MAX_MESSAGE_BYTES) });
    return true;
  }

  /** Only an agent with async tools can send a second result for a call, so it becomes a note. */
  #addLaterResult({ path, call: id, value, isRunning }: ImportedResult): void {
    const call = this.#runningCalls.get(id);
    if (!call)
      rejectHistory(
        path,
        `this result is for ${quoteValue(id)}, which is not an unanswered call of the preceding assistant message`,
      );
    if (!isRunning) this.#runningCalls.delete(id);
    const { blocks } = buildResultContent(value, MAX_MESSAGE_BYTES);
    this.#addNote(path, `A later result of the call ${call.id}: ${joinTextBlocks(blocks as BetaContentBlock[])}`);
  }

  #addNote(path: string, text: string): void {
    this.#prepareForInput(path);
    appendModelNotice(this.#draft, text);
  }

  #prepareForInput(path: string): void {
    const [openId] = this.#serverCalls.keys();
    if (openId !== undefined)
      rejectHistory(path, `only tool results can come between the server call ${quoteValue(openId)} and its result`);
    this.#closeCalls();
  }

  #closeCalls(): void {
    closePendingCalls(this.#draft, 'the conversation was imported');
    this.#clientCalls.clear();
  }

  #addReply({ path, content: inputBlocks }: Item<'assistant'>, itemIndex: number): void {
    const { state } = this.#draft;
    // The API merges consecutive assistant messages, so their calls are answered together.
    if (this.items[itemIndex - 1]?.role !== 'assistant') this.#closeCalls();
    // A turn is identified by its message, so a greeting gets one with no content.
    if (state.ended) this.#addMessage(undefined, { blocks: [], media: createEmptyMedia() });
    if (itemIndex === 0) appendModelNotice(this.#draft, 'The assistant starts the conversation.');

    const earlierServerCalls = [...this.#serverCalls.values()];
    const calls = new Map<string, BetaToolUseBlock>();
    const content = inputBlocks.flatMap((block) => {
      if (!isClientCall(block)) return this.#convertServerBlock(block, path, itemIndex);
      if (calls.has(block.id) || this.#clientCalls.has(block.id))
        rejectHistory(path, `two of its calls have the id ${quoteValue(block.id)}`);
      // The API takes an id with the server's prefix for that of a server call.
      const id = reserveId(this.#callIds, toApiName(block.id).replace(new RegExp(`^${SERVER_ID_PREFIX}`), 'toolu_'));
      return calls.set(block.id, { ...block, id, name: toApiName(block.name) }).get(block.id)!;
    });
    if (state.calls.length + calls.size + this.#serverCalls.size > MAX_OPEN_CALLS)
      rejectHistory(path, `at most ${MAX_OPEN_CALLS} calls can be open at once`);

    const openServerCalls = new Set(this.#serverCalls.values());
    const stopReason = calls.size > 0 ? 'tool_use' : 'end_turn';
    const firstCallIndex = state.calls.length;
    this.#draft.add({
      type: 'reply',
      imported: true,
      stopReason,
      move: calls.size > 0 ? 'settle' : 'complete',
      kept: true,
      attempt: 'imported',
      startedAt: 0,
      calls: [...calls.values()].map((block) => ({
        call: block.id,
        tool: getToolLabel(block),
        kind: block.toolset_name ? 'anthropic-schema' : 'user-defined',
      })),
      deferred: [...openServerCalls].filter(({ isPortable }) => isPortable).map(toServerCall),
      joined: earlierServerCalls.filter((call) => !openServerCalls.has(call)).map(toServerCall),
      thinking: 0,
      usage: createEmptyUsage(),
      content: createApiMessage(state.step + 1, content, stopReason),
    });
    for (const [index, id] of [...calls.keys()].entries())
      this.#clientCalls.set(id, state.calls[firstCallIndex + index]!);
    this.#replyText = joinTextBlocks(content);
  }

  /** Pairs server calls with their results, and closes a call that has none. Returns other blocks unchanged. */
  #convertServerBlock(block: BetaContentBlock, path: string, itemIndex: number): BetaContentBlock[] {
    if (isServerCall(block)) {
      if (this.#serverCalls.has(block.id))
        rejectHistory(path, `two open server calls have the id ${quoteValue(block.id)}`);
      const mcp = block.type === 'mcp_tool_use' || undefined;
      const prefix = mcp || block.id.startsWith(SERVER_ID_PREFIX) ? '' : SERVER_ID_PREFIX;
      const id = reserveId(this.#callIds, prefix + toApiName(block.id));
      const call = { id, tool: toApiName(block.name), mcp, isPortable: isPortableServerBlock(block) };
      if ((this.#serverResultIndexes.get(block.id) ?? -1) < itemIndex)
        return [{ ...block, id }, createUnavailableResult(call) as BetaContentBlock];
      this.#serverCalls.set(block.id, call);
      return [{ ...block, id }];
    }
    const callId = getResultCallId(block);
    if (callId === undefined) return [block];
    const call = this.#serverCalls.get(callId);
    const isMismatch =
      call && (call.isPortable || isPortableServerBlock(block)) && block.type !== createUnavailableResult(call).type;
    if (!call || isMismatch)
      rejectHistory(
        path,
        `its block of type ${quoteValue(block.type)} answers ${quoteValue(callId)}, which is not an open call of that tool`,
      );
    this.#serverCalls.delete(callId);
    return [{ ...block, tool_use_id: call.id } as BetaContentBlock];
  }

  #endTurn({ hasNextTurn }: { hasNextTurn: boolean }): void {
    const { state, entries } = this.#draft;
    const text = this.#replyText;
    this.#replyText = undefined;
    const last = entries.findLast(({ type }) => type !== 'inserted')!;
    // An application may end a turn at its tool results, as the AI SDK does by default.
    if (last.type === 'reply' || (hasNextTurn && last.type === 'result' && last.outcome !== 'interrupted'))
      return endTurn(this.#draft, { status: 'completed', stopReason: 'end_turn' }, { text });
    const error = { kind: 'interrupted', message: 'The imported turn has no final reply.', step: state.step } as const;
    endTurn(this.#draft, { status: 'stopped', stopReason: 'interrupted' }, { text, error });
  }
}

/** Other providers allow characters in ids and tool names that the API does not. */
function toApiName(name: string): string {
  return name.slice(0, 128).replace(/[^\w-]/g, '_');
}

/** Returns `id`, with a suffix if `usedIds` has it, and adds the result. Some providers restart their ids in each reply. */
function reserveId(usedIds: Set<string>, id: string): string {
  let uniqueId = id;
  for (let suffix = usedIds.size; usedIds.has(uniqueId); suffix++) uniqueId = `${id.slice(0, 100)}_${suffix}`;
  usedIds.add(uniqueId);
  return uniqueId;
}

const toServerCall = ({ id, tool, mcp }: ServerCall): ServerCall => ({ id, tool, mcp });

function createApiMessage(step: number, content: BetaContentBlock[], stop_reason: string): BetaMessage {
  const usage = { input_tokens: 0, output_tokens: 0 };
  return {
    id: `imported-${step}`,
    type: 'message',
    role: 'assistant',
    model: 'imported',
    content,
    stop_reason,
    usage,
  } as BetaMessage;
}
