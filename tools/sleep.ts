import type { Duration } from '@temporalio/common';
import { z } from 'zod';
import { createUserTool } from '../agent/define-tool.js';
import { toDefinitionError } from '../agent/schema.js';
import type { Context, Tool, ToolOptions } from '../agent/types.js';
import { parseDurationMs } from '../protocol/duration.js';
import { checkOptions } from '../protocol/options.js';
import { formatDurationMs, MAX_DELAY, parseIsoTimeWithOffset } from '../protocol/time.js';

const UNTIL_FORMAT = 'an ISO 8601 time with an offset, such as 2030-01-31T09:00:00Z';

const schema = z
  .object({
    seconds: z.number().min(0).optional().describe('How long to sleep.'),
    until: z
      .string()
      .refine((text) => !Number.isNaN(parseIsoTimeWithOffset(text)), `Expected ${UNTIL_FORMAT}`)
      .optional()
      .describe(`When to wake: ${UNTIL_FORMAT}.`),
  })
  .refine(
    ({ seconds, until }) => (seconds === undefined) !== (until === undefined),
    'Give exactly one of `seconds` and `until`',
  );

export type SleepInput = z.output<typeof schema>;

export interface SleepOptions<C = Context> extends Pick<ToolOptions<SleepInput, C>, 'approval' | 'lane'> {
  /** The longest sleep that one call may ask for. Default 24 hours. */
  max?: Duration;
}

/** A tool named `sleep`, which waits on a durable timer and holds no worker. A new message ends the sleep early. */
export function sleepTool<C = Context>(options: SleepOptions<C> = {}): Tool<SleepInput, C> {
  checkOptions('sleepTool()', options, { max: true, approval: true, lane: true }, 'invalid_definition');
  const { max = '24h', ...toolOptions } = options;
  const maxMs = Math.ceil(parseDurationMs(max));
  if (!(maxMs > 0 && maxMs <= MAX_DELAY.ms)) {
    const expected = `milliseconds or a string such as '12h', above 0 and at most ${MAX_DELAY.text}`;
    throw toDefinitionError(`sleepTool(): \`max\` must be ${expected}; got ${JSON.stringify(max)}.`);
  }
  const description =
    `Sleep for \`seconds\`, or \`until\` a time, for at most ${formatDurationMs(maxMs)}. Give one of the two. ` +
    'A new message ends the sleep early. The result has the current time, so use `seconds: 0` to read the clock.';
  const getWakeTime = ({ seconds, until }: SleepInput, now: number) =>
    until === undefined ? now + Math.ceil(seconds! * 1000) : parseIsoTimeWithOffset(until);
  return createUserTool<SleepInput, C>(
    { name: 'sleep', description, input: schema, readOnly: true, ...toolOptions },
    { job: { getWakeTime, maxMs } },
  );
}
