import type { BetaContentBlock, BetaMessage, BetaRawMessageStreamEvent } from '@anthropic-ai/sdk/resources/beta';
import { TOOL_INPUT_PREFIX, type DeltaRun } from '../../protocol/journal/deltas.js';
import { getToolLabel, isClientCall, isServerCall } from '../../protocol/messages/blocks.js';

/** Thinking and tool input are buffered this long, so that a reply that ends sooner publishes only its text. */
const BUFFER_DELAY_MS = 50;

/** Converts the stream events of one attempt into deltas of text, thinking and tool input, and publishes them in order. */
export class DeltaPublisher {
  /** All the output so far. A run is one block, or consecutive text blocks. */
  readonly #runs: DeltaRun[] = [];
  /** The run of the last block. Undefined if that block is of a type that has no deltas. */
  #openRun?: DeltaRun;
  readonly #charCounts = { text: 0, thinking: 0, tool_input: 0 };
  #buffer: DeltaRun[] = [];
  #flushTimer?: NodeJS.Timeout;
  #hasPublishedToolInput = false;

  constructor(private readonly publish: (delta: DeltaRun) => void) {}

  addEvent(event: BetaRawMessageStreamEvent, { content }: BetaMessage): void {
    if (event.type === 'message_start') for (const block of content) this.#startBlock(block);
    if (event.type === 'content_block_start') this.#startBlock(event.content_block);
    if (event.type !== 'content_block_delta') return;
    const { delta } = event;
    const block = content[event.index];
    if (delta.type === 'text_delta' && block?.type === 'text') this.#append('text', delta.text);
    if (delta.type === 'thinking_delta' && block?.type === 'thinking') this.#append('thinking', delta.thinking);
    if (delta.type === 'input_json_delta' && block && 'id' in block && block.id === this.#openRun?.call)
      this.#append('tool_input', delta.partial_json);
  }

  /** Publishes all the output again, for subscribers that joined late or missed a delta. */
  resend(): void {
    this.#buffer = this.#runs.map((run) => ({ ...run }));
    this.#flush();
  }

  /** Drops the buffer, unless it completes a published tool input: subscribers get the other types from the reply. */
  close(): void {
    if (!this.#hasPublishedToolInput) this.#buffer = [];
    this.#flush();
  }

  #startBlock(block: BetaContentBlock): void {
    if (block.type !== 'text') this.#openRun = undefined;
    if (block.type === 'text') this.#append('text', block.text);
    else if (block.type === 'thinking') this.#append('thinking', block.thinking);
    else if (isClientCall(block) || isServerCall(block)) {
      const tool = isClientCall(block) ? getToolLabel(block) : block.name;
      this.#append('tool_input', TOOL_INPUT_PREFIX, { call: block.id, tool });
    }
  }

  #append(type: DeltaRun['type'], text: string, identity?: Pick<DeltaRun, 'call' | 'tool'>): void {
    if (!text) return;
    const counts = this.#charCounts;
    const start = { offset: counts[type], position: counts.text + counts.thinking + counts.tool_input };
    if (this.#openRun?.type !== type) {
      this.#openRun = { type, ...identity, ...start, runOffset: start.offset, text: '' };
      this.#runs.push(this.#openRun);
    }
    const run = this.#openRun;
    const lastBuffered = this.#buffer.at(-1);
    if (lastBuffered?.type === type && lastBuffered.runOffset === run.runOffset) lastBuffered.text += text;
    else this.#buffer.push({ ...run, ...start, text });
    run.text += text;
    counts[type] += text.length;
    if (type === 'text') this.#flush();
    else this.#flushTimer ??= setTimeout(this.#flush, BUFFER_DELAY_MS);
  }

  readonly #flush = (): void => {
    clearTimeout(this.#flushTimer);
    this.#flushTimer = undefined;
    for (const delta of this.#buffer.splice(0)) {
      this.#hasPublishedToolInput ||= delta.type === 'tool_input';
      this.publish(delta);
    }
  };
}
