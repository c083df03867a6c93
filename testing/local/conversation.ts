import { setTimeout as sleep } from 'node:timers/promises';
import { ApplicationFailure, asyncLocalStorage, Context, type Info } from '@temporalio/activity';
import { noopMetricMeter } from '@temporalio/common';
import { callModel } from '../../activities/model/call-model.js';
import type { Runtime } from '../../activities/runtime.js';
import { runTool } from '../../activities/tool/run-tool.js';
import { msOptionalToNumber } from '../../protocol/duration.js';
import type { State } from '../../protocol/journal/state.js';
import type { CallProgress, ModelRef, StepResult } from '../../protocol/workflow-contract.js';
import type { ConversationRecord } from '../../store/conversation.js';
import type { Change } from '../../store/transaction.js';
import { decideNextAction } from '../../workflows/decisions.js';

const NEVER_CANCELLED = new Promise<never>(() => {});

/** One conversation of a `LocalEngine`. Its caller schedules the activities, so no timer ever fires. */
export class LocalConversation {
  onCommit?: (change: Change) => void;
  /** The workflow's last decision, which the next model activity commits. */
  #action?: ModelRef['action'];

  constructor(
    readonly runtime: Runtime,
    /** The conversation after its last commit. */
    public record: ConversationRecord,
  ) {}

  get state(): State {
    return this.record.state;
  }

  get hasAction(): boolean {
    return this.#action !== undefined;
  }

  handleCommit(change: Change): void {
    this.record = change.conversation;
    this.onCommit?.(change);
  }

  async commit(mutate: (change: Change) => unknown): Promise<void> {
    await this.runtime.journal.transaction(async (tx) => mutate(await tx.lock(this.record.id)));
  }

  /** Runs the model activity, and passes its result to the workflow's decisions. */
  async runModelActivity(): Promise<StepResult> {
    const ref = { ...this.#createRef(), action: this.#action };
    const result = await this.#runActivity(() => callModel(this.runtime, ref));
    const action = decideNextAction(result);
    this.#action = action && result.revision !== undefined ? { ...action, revision: result.revision } : undefined;
    return result;
  }

  runToolActivity(call: string): Promise<CallProgress> {
    return this.#runActivity(() => runTool(this.runtime, { ...this.#createRef(), call }));
  }

  #createRef() {
    return { journal: this.runtime.journal.id, id: this.record.id, seq: this.state.head };
  }

  /** Runs `activity` in an activity context, and again whenever it asks for a retry. It counts its own attempts. */
  async #runActivity<Result>(activity: () => Promise<Result>): Promise<Result> {
    const { shutdownSignal: signal, log } = this.runtime;
    for (let attempt = 1; ; attempt++) {
      signal.throwIfAborted();
      const info = { attempt, taskQueue: this.record.taskQueue, isLocal: false } as Info;
      const context = new Context(info, NEVER_CANCELLED, signal, () => {}, undefined, log, noopMetricMeter, {});
      try {
        return await asyncLocalStorage.run(context, activity);
      } catch (error) {
        if (!(error instanceof ApplicationFailure)) throw error;
        await sleep(msOptionalToNumber(error.nextRetryDelay ?? undefined), undefined, { signal });
      }
    }
  }
}
