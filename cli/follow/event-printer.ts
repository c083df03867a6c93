import type { ConversationEvent } from '../../client/index.js';
import { describeRewind } from '../../protocol/journal/events.js';
import {
  describeBlock,
  describeDecision,
  describeError,
  describeProgress,
  describeScheduledMessage,
} from '../describe.js';
import { formatTime, truncateLine, toSafeJson, escapeControls, styleLine, type Style } from '../text.js';

type StyledLine = [style: Style, text: string];

/** Prints events on standard output: text as it streams, and one line for each other visible event. */
export class EventPrinter {
  #isMidLine = false;
  #hasStepText = false;

  printEvent(event: ConversationEvent): void {
    // Thinking and tool input are not printed, so their reset needs no warning.
    if (event.type === 'reset' && !this.#hasStepText) return;
    if (['text', 'reset', 'reply'].includes(event.type)) this.#hasStepText = event.type === 'text';
    if (event.type === 'text') return this.#write(escapeControls(event.text));
    if (event.type === 'reply') this.endLine();
    const line = formatEvent(event);
    if (!line) return;
    this.endLine();
    this.#write(`${styleLine(...line)}\n`);
  }

  endLine(): void {
    if (this.#isMidLine) this.#write('\n');
  }

  #write(text: string): void {
    if (text === '') return;
    process.stdout.write(text);
    this.#isMidLine = !text.endsWith('\n');
  }
}

export function describeRetry({ attempt, delayMs, error }: Extract<ConversationEvent, { type: 'retrying' }>): string {
  return `Attempt ${attempt} failed; trying again in ${(delayMs / 1000).toFixed(1)} s. ${describeError(error)}`;
}

function formatEvent(event: ConversationEvent): StyledLine | undefined {
  switch (event.type) {
    case 'message':
      return ['bold', `> ${truncateLine(event.content.map(describeBlock).join(' '))}`];
    case 'scheduled':
      return ['dim', `  scheduled: ${describeScheduledMessage(event)}`];
    case 'unscheduled':
      return ['dim', `  the scheduled message ${event.id} was cancelled`];
    case 'progress':
      return ['dim', `  ${describeProgress(event)}`];
    case 'reset':
      return ['yellow', '! The text above was dropped: it is not part of the conversation.'];
    case 'reply':
      return event.stopReason === 'pause_turn' ? ['dim', '… paused by the API (pause_turn)'] : undefined;
    case 'call':
      return ['cyan', `→ ${event.tool} [${event.kind}, ${event.state}] ${truncateLine(toSafeJson(event.input))}`];
    case 'waiting':
      if (event.reason === 'sleep') return ['dim', `  sleeping until ${formatTime(event.deadline!)}`];
      if (event.reason !== 'agent' && event.reason !== 'workflow') return undefined;
      return ['dim', `  ${event.tool} runs as ${event.reason === 'agent' ? 'conversation' : 'workflow'} ${event.job}`];
    case 'decision':
      return ['dim', `  ${event.tool} ${describeDecision(event)}`];
    case 'escalation':
      return [
        'yellow',
        `! ${event.tool} was escalated${event.roles.length > 0 ? `: ${event.roles.join(' or ')} may decide` : ''}.`,
      ];
    case 'result': {
      const state = event.isError && event.outcome === 'ran' ? 'error' : event.outcome;
      return [event.isError ? 'red' : 'dim', `← ${event.tool} [${state}] ${truncateLine(describeBlock(event.block))}`];
    }
    case 'retrying':
      return ['yellow', `! ${describeRetry(event)}`];
    case 'rewind':
      return ['yellow', `! ${describeRewind(event)}`];
    case 'budget':
    case 'repair':
    case 'notice':
      return ['yellow', `! ${event.text}`];
    default:
      return undefined;
  }
}
