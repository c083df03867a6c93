import type { Sleep } from '../../agent/types.js';
import { endSleep, recordToolResult, wakeSleepingCalls } from '../../protocol/journal/calls.js';
import type { Draft } from '../../protocol/journal/draft.js';
import type { Call } from '../../protocol/journal/state.js';
import { formatDurationMs, formatIsoTime } from '../../protocol/time.js';
import type { ParsedInput } from './attempt.js';

/** Records a `sleep` call's wait, which the workflow's timer or a new message ends. */
export function startSleep(draft: Draft, call: Call, { value, input }: ParsedInput, sleep: Sleep): void {
  const { now } = draft;
  const deadline = sleep.getWakeTime(value, now);
  if (deadline <= now) return endSleep(draft, call, 'No sleep was needed: that time is not in the future.');
  if (deadline - now > sleep.maxMs) {
    const content =
      `Error: one sleep can last at most ${formatDurationMs(sleep.maxMs)}, which is until ` +
      `${formatIsoTime(now + sleep.maxMs)}. The time is ${formatIsoTime(now)}.`;
    return recordToolResult(draft, call, { outcome: 'ran', content, isError: true });
  }
  draft.add({ type: 'waiting', call: call.id, tool: call.tool, reason: 'sleep', deadline, content: { input } });
  wakeSleepingCalls(draft);
}
