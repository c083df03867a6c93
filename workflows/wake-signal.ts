import {
  CancellationScope,
  condition,
  defineSignal,
  isCancellation,
  patched,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import { WAKE_SIGNAL, type Checkpoint, type Wake } from '../protocol/workflow-contract.js';
import { DeadlineTimer } from './deadline-timer.js';

const wakeDefinition = defineSignal<[Wake]>(WAKE_SIGNAL);

/** Handles the wake signal, which notifies a workflow that the journal has changed. */
export class WakeSignal {
  #wakeCount = 0;
  #generalWakeCount = 0;
  readonly #wakeCountByCall = new Map<string, number>();
  #scope?: CancellationScope;
  /** The conversation's last known progress. */
  checkpoint?: Checkpoint;
  readonly timer = new DeadlineTimer();

  /** `seq` is the last entry observed. Interrupts with `interruptedAt <= seq` are ignored: they are already applied. */
  constructor(public seq = 0) {
    setHandler(wakeDefinition, ({ call, interruptedAt = 0, progress = Infinity, deadline } = {}) => {
      this.timer.addDeadline(deadline);
      this.#wakeCount++;
      // A journal behind the checkpoint may have been restored and have different pending calls, so wake all calls.
      if (call === undefined || (progress < (this.checkpoint?.progress ?? 0) && patched('restore-wake')))
        this.#generalWakeCount++;
      else this.#wakeCountByCall.set(call, (this.#wakeCountByCall.get(call) ?? 0) + 1);
      if (interruptedAt <= this.seq) return;
      this.seq = interruptedAt;
      this.#scope?.cancel();
    });
  }

  /** Returns a predicate for whether a wake signal has arrived since now. With `call`, ignores other calls' signals. */
  createWakeCheck(call?: string): () => boolean {
    const getWakeCount = () =>
      call === undefined ? this.#wakeCount : this.#generalWakeCount + (this.#wakeCountByCall.get(call) ?? 0);
    const initialCount = getWakeCount();
    return () => getWakeCount() > initialCount;
  }

  /** Also returns when Temporal suggests continue-as-new, so that a long wait cannot exceed the history limit. */
  async waitUntil(predicate: () => boolean, timeoutMs?: number): Promise<void> {
    const shouldReturn = () => predicate() || workflowInfo().continueAsNewSuggested;
    await (timeoutMs === undefined ? condition(shouldReturn) : condition(shouldReturn, Math.max(1, timeoutMs)));
  }

  /** Runs `callback` in a cancellation scope. An interrupt cancels the scope and runs `callback` again. */
  async restartOnInterrupt<Result>(callback: () => Promise<Result>): Promise<Result> {
    for (;;) {
      this.#scope = new CancellationScope();
      try {
        return await this.#scope.run(callback);
      } catch (error) {
        if (!isCancellation(error) || CancellationScope.current().consideredCancelled) throw error;
      }
    }
  }
}
