import type { Duration } from '@temporalio/common';
import { InvalidArgumentError, Option, type Command } from 'commander';
import type { Conversation, Turn } from '../../client/index.js';
import { parseDurationMs } from '../../protocol/duration.js';
import { parseIsoTimeWithOffset } from '../../protocol/time.js';
import { withConversation } from '../client.js';
import { formatCommand } from '../command-line.js';
import { describeScheduledMessage, toOutcome } from '../describe.js';
import type { GlobalFlags } from '../flags.js';
import { printResult, printStderr } from '../output.js';
import { formatTime, toSingleLine } from '../text.js';

export function registerScheduledCommands(program: Command): void {
  program
    .command('scheduled <id>')
    .description("list a conversation's messages that wait for their --deliver-at")
    .action(async (id: string, flags: GlobalFlags) => {
      const messages = await withConversation(flags, id, (conversation) => conversation.listScheduledMessages());
      printResult(flags, messages, () =>
        messages.length > 0 ? messages.map(describeScheduledMessage) : 'No scheduled messages.',
      );
    });

  program
    .command('unschedule <id> <message>')
    .description('cancel a scheduled message')
    .action(async (id: string, message: string, flags: GlobalFlags) => {
      const cancelled = await withConversation(flags, id, (handle) => handle.cancelScheduledMessage(message));
      printResult(flags, { id, message, cancelled }, () => (cancelled ? 'Cancelled.' : 'It was already cancelled.'));
    });
}

export function createDeliverAtOption(): Option {
  const formats = 'a time with an offset, such as 2030-01-31T09:00Z, or a delay, such as 8h';
  return new Option('--deliver-at <time>', `deliver the message later, and return now: ${formats}`).argParser(
    (text) => {
      const delayMs = parseDurationMs(text as Duration);
      const time = delayMs >= 0 ? Date.now() + delayMs : parseIsoTimeWithOffset(text);
      if (Number.isNaN(time)) throw new InvalidArgumentError(`Expected ${formats}.`);
      return new Date(time);
    },
  );
}

/** Without `--json`, standard output has only the conversation's id, as with `--detach`. */
export async function reportScheduled(conversation: Conversation, turn: Turn, flags: GlobalFlags): Promise<void> {
  const status = await conversation.status();
  const deliverAt = status.scheduled.find(({ id }) => id === turn.id)?.deliverAt;
  printResult(flags, { ...toOutcome(status), message: turn.id, deliverAt }, () => toSingleLine(conversation.id));
  if (deliverAt === undefined)
    return printStderr('The message is not scheduled: its time has passed, or its key was used.');
  const cancelCommand = formatCommand(flags, 'unschedule', conversation.id, turn.id);
  printStderr(`Scheduled for ${formatTime(deliverAt)}. To cancel: ${cancelCommand}`);
}
