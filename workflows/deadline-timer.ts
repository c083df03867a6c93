import { condition, isCancellation, patched } from '@temporalio/workflow';
import type { CallProgress, ConversationRef } from '../protocol/workflow-contract.js';
import { journalActivities } from './activities.js';

/** A timer fires early if Temporal's clock is ahead of the journal's, and is then set again for at least this long. */
const MIN_REPEAT_DELAY_MS = 1000;
/** Well below the longest timer that Temporal accepts. */
const MAX_DELAY_MS = 365 * 24 * 3_600_000;

/** The timeout of a call's wait, less the time for which no worker has processed the activity's result. */
export function getWaitTimeoutMs({ waitMs, dueAt = Infinity }: CallProgress): number | undefined {
  return waitMs && Math.min(waitMs, Math.max(dueAt - Date.now(), MIN_REPEAT_DELAY_MS));
}

/**
 * The conversation's one timer for `limits.duration` and scheduled messages, which runs beside the loop. An activity
 * decides from the journal what is due, so a deadline that is stale or reported twice is harmless.
 */
export class DeadlineTimer {
  /** The earliest deadline that was reported and has not been applied. */
  deadline?: number;
  /** The earliest deadline that was reported since the timer last fired. */
  #nextDeadline?: number;

  addDeadline(deadline: number | undefined): void {
    if (deadline === undefined) return;
    this.deadline = Math.min(deadline, this.deadline ?? Infinity);
    this.#nextDeadline = Math.min(deadline, this.#nextDeadline ?? Infinity);
  }

  /** Runs until the workflow closes or is cancelled. */
  async run(conversation: ConversationRef): Promise<void> {
    try {
      await condition(() => this.deadline !== undefined);
      if (patched('deadline-timer')) await this.#applyDeadlines(conversation);
    } catch (error) {
      if (!isCancellation(error)) throw error;
    }
  }

  async #applyDeadlines(conversation: ConversationRef): Promise<never> {
    for (let lastDeadline: number | undefined; ;) {
      await condition(() => this.deadline !== undefined);
      const deadline = this.deadline!;
      const minDelayMs = deadline === lastDeadline ? MIN_REPEAT_DELAY_MS : 1;
      const delayMs = Math.min(Math.max(deadline - Date.now(), minDelayMs), MAX_DELAY_MS);
      if (await condition(() => this.deadline !== deadline, delayMs)) continue;
      [lastDeadline, this.#nextDeadline] = [deadline, undefined];
      const result = await journalActivities.longturnApplyDeadlines(conversation);
      this.deadline = this.#nextDeadline;
      this.addDeadline(result.deadline);
    }
  }
}
