// Reads journal entries, recorded or new, as turns and calls.
import type { BetaToolResultBlockParam } from '@anthropic-ai/sdk/resources/beta';
import type { Entry, NewEntry, Outcome } from '../../protocol/journal/entries.js';
import type { Limits } from '../../protocol/limits.js';
import {
  getResultCallId,
  getToolLabel,
  isClientCall,
  isServerCall,
  type Block,
} from '../../protocol/messages/blocks.js';
import { createEmptyMedia, type Media } from '../../protocol/messages/images.js';
import { addUsage, createEmptyUsage, type Usage } from '../../protocol/usage.js';
import { getConnectorToolName } from './connector-tools.js';
import type { RunEnd, Run, RunCall, RunTurn } from './types.js';

export interface TurnCall extends Pick<RunCall, 'step' | 'tool' | 'input' | 'isServerCall'> {
  id: string;
  result?: { outcome: Outcome; isError: boolean; media: Media; content: BetaToolResultBlockParam['content'] };
  /** Set if it ran in the background: the number of steps after which it finished. */
  backgroundSteps?: number;
}

export interface Turn {
  /** `afterSteps` is the number of the turn's steps that precede the message. */
  messages: { entry: Entry<'message'>; afterSteps: number }[];
  calls: TurnCall[];
  steps: number;
  end?: Entry<'end'>;
  /** The limits that its messages and retries set. */
  limits: Partial<Limits>;
  /** A request for a summary that precedes the turn. */
  compact?: Entry<'compact'>['content'];
  /** The context that a recorded turn had. */
  context?: Record<string, unknown>;
  usage: Usage;
}

/** Groups entries into turns. Unless `startsTurn` says otherwise, each `turn` entry starts one. */
export function readTurns(
  entries: readonly NewEntry[],
  startsTurn = (entry: NewEntry): boolean => entry.type === 'turn',
): Turn[] {
  const turns: Turn[] = [];
  const callsById = new Map<string, TurnCall>();
  const queuedById = new Map<string, Entry<'queued'>>();
  let compact: Turn['compact'];
  for (const entry of entries as Entry[]) {
    if (startsTurn(entry)) {
      turns.push({ messages: [], calls: [], steps: 0, limits: {}, compact, usage: createEmptyUsage() });
      compact = undefined;
    }
    if (entry.type === 'queued') queuedById.set(entry.id, entry);
    if (entry.type === 'compact') compact = entry.content;
    const turn = turns.at(-1);
    if (!turn) continue;
    if (entry.type === 'message') {
      const { limits, content = entry.content } = queuedById.get(entry.id) ?? {};
      if (content.length > 0) turn.messages.push({ entry: { ...entry, content }, afterSteps: turn.steps });
      Object.assign(turn.limits, limits);
    }
    if (entry.type === 'retry') Object.assign(turn.limits, entry.limits);
    if (entry.type === 'reply' || entry.type === 'summary') turn.usage = addUsage(turn.usage, entry.usage);
    if (entry.type === 'reply') turn.steps++;
    if (entry.type === 'reply' && entry.kept) addReplyCalls(turn, entry, callsById);
    if (entry.type === 'result' || entry.type === 'finished') addResult(callsById.get(entry.call), entry);
    if (entry.type === 'end') turn.end = entry;
    else if (entry.type === 'retry' || entry.type === 'reply') turn.end = undefined;
  }
  return turns;
}

function addReplyCalls(turn: Turn, { step, calls, content }: Entry<'reply'>, callsById: Map<string, TurnCall>): void {
  const addCall = (call: TurnCall) => callsById.set(call.id, turn.calls[turn.calls.push(call) - 1]!);
  for (const block of content.content) {
    if (isClientCall(block)) {
      // The API's `wait` tool only reflects how long background calls took.
      const fact = calls.find(({ call }) => call === block.id);
      if (fact && !(fact.tool === 'wait' && fact.kind === 'anthropic-schema'))
        addCall({ id: block.id, step, tool: getToolLabel(block), input: block.input });
    } else if (block.type === 'mcp_tool_use') {
      addCall({ id: block.id, step, tool: getConnectorToolName(block.server_name, block.name), input: block.input });
    } else if (isServerCall(block)) {
      addCall({ id: block.id, step, tool: block.name, input: block.input, isServerCall: true });
    }
    const call = callsById.get(getResultCallId(block) ?? '');
    if (!call) continue;
    const isConnectorResult = block.type === 'mcp_tool_result';
    const text = isConnectorResult ? formatContent(block.content) : JSON.stringify(Reflect.get(block, 'content'));
    call.result = {
      outcome: 'ran',
      isError: isConnectorResult && block.is_error,
      media: createEmptyMedia(),
      content: text,
    };
  }
}

function addResult(call: TurnCall | undefined, entry: Entry<'result' | 'finished'>): void {
  if (!call || (entry.type === 'result' && entry.running)) return;
  const { outcome, isError, media, content } = entry;
  call.result = { outcome, isError, media, content: content.content };
  if (entry.type === 'finished') call.backgroundSteps = entry.step - call.step;
}

function formatContent(content: string | readonly { type: string }[] = ''): string {
  if (typeof content === 'string') return content;
  return (content as Block[]).map((block) => (block.type === 'text' ? block.text : `[${block.type}]`)).join('\n');
}

export function getAnswer({ end }: Pick<Turn, 'end'> = {}): RunEnd {
  const { text = '', output, error = null } = end?.content ?? {};
  return { status: end?.ending.status ?? 'running', text, ...(output !== undefined && { output }), error };
}

/** Converts turns to their public form. Results longer than `maxResultChars` are truncated. */
export function toRun(turns: Turn[], maxResultChars = Infinity): Run {
  // A slice would keep the whole result in memory, so copy it.
  const truncate = (text: string) =>
    text.length > maxResultChars ? `${Buffer.from(text.slice(0, maxResultChars)).toString()}…` : text;
  const runTurns = turns.map((turn): RunTurn => ({
    messages: turn.messages.map(({ entry }) => formatContent(entry.content)),
    calls: turn.calls.map(({ step, tool, input, result, isServerCall }) => ({
      step,
      tool,
      input,
      result: result ? truncate(formatContent(result.content)) : null,
      isError: result?.isError ?? false,
      ...(isServerCall && { isServerCall }),
    })),
    steps: turn.steps,
    ...getAnswer(turn),
  }));
  return {
    ...getAnswer(turns.at(-1)),
    turns: runTurns,
    calls: runTurns.flatMap(({ calls }) => calls),
    steps: turns.reduce((sum, { steps }) => sum + steps, 0),
    usd: turns.reduce((sum, { usage }) => addUsage(sum, usage), createEmptyUsage()).usd,
  };
}
