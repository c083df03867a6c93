// Implements `reportProgress`, `saveCheckpoint` and `checkpoint` for one attempt at a call.
import { isDeepStrictEqual } from 'node:util';
import type { ToolCall, ToolRunCall } from '../../agent/types.js';
import { LongturnError, getErrorMessage } from '../../protocol/errors.js';
import type { Draft } from '../../protocol/journal/draft.js';
import { DEPTH_PROBLEM, exceedsDepth } from '../../protocol/json.js';
import { readRunState, writeRunState, type RunState } from '../../store/run-states.js';
import { retryCommit, updateConversation } from '../retries.js';
import { findOpenCall, type ToolAttempt } from './attempt.js';

const PROGRESS_INTERVAL_MS = 250;
const MAX_PROGRESS_BYTES = 16_000;
const MAX_CHECKPOINT_BYTES = 1_000_000;

export class RunStateWriter {
  /** The latest argument of `reportProgress`. It is serialized only when it is stored, so frequent calls are cheap. */
  #progress?: { value: unknown };
  #hasUnsavedProgress = false;
  #progressTimer?: NodeJS.Timeout;
  #unsavedValues: RunState = {};
  #queuedWrite = Promise.resolve();
  /** Like `#queuedWrite`, but never rejects. */
  #lastWrite = Promise.resolve();
  #isStopped = false;
  #hasWarned = false;

  /** Makes no query unless an earlier attempt has saved something. */
  static async open(attempt: ToolAttempt): Promise<RunStateWriter> {
    const { runtime, conversation, call } = attempt;
    const saved = call.runState ? await readRunState(runtime.journal, conversation.uuid, call.runState) : {};
    return new RunStateWriter(attempt, saved);
  }

  private constructor(
    private readonly attempt: ToolAttempt,
    private readonly saved: RunState,
  ) {
    this.#progress = saved.progress;
  }

  createCallFields(): Omit<ToolRunCall, keyof ToolCall> {
    return {
      checkpoint: structuredClone(this.saved.checkpoint?.value),
      saveCheckpoint: (value) => this.#saveCheckpoint(value),
      reportProgress: (value) => this.#reportProgress(value),
    };
  }

  /** Waits for the writes that the tool has started, and ignores later progress. */
  async stop(): Promise<void> {
    this.#isStopped = true;
    clearTimeout(this.#progressTimer);
    await this.#writeProgress();
    await this.#lastWrite;
  }

  /** Keeps the last progress value as an entry, since the row is deleted when the call ends. */
  addProgressEntry(draft: Draft): void {
    const { id: call, tool } = this.attempt.call;
    if (this.#progress) draft.add({ type: 'progress', call, tool, content: this.#serializeProgress() });
  }

  get hasProgress(): boolean {
    return this.#progress !== undefined;
  }

  async #saveCheckpoint(value: unknown): Promise<void> {
    const checkpoint = this.#toStoredValue('saveCheckpoint()', value, MAX_CHECKPOINT_BYTES);
    if (this.attempt.isIdempotent) return this.#write({ checkpoint });
    this.#warnOnce('saveCheckpoint() has no effect, since a tool that is not `idempotent` has no next attempt');
  }

  #reportProgress(value: unknown): void {
    if (this.#isStopped) return;
    [this.#progress, this.#hasUnsavedProgress] = [{ value }, true];
    if (!this.#progressTimer) this.#throttleProgress();
  }

  /** Writes at once, and again after the interval if there is a newer value. One write is in flight at a time. */
  #throttleProgress(): void {
    this.#progressTimer = undefined;
    if (!this.#hasUnsavedProgress) return;
    const write = this.#writeProgress();
    this.#progressTimer = setTimeout(() => void write.then(() => this.#throttleProgress()), PROGRESS_INTERVAL_MS);
  }

  async #writeProgress(): Promise<void> {
    if (!this.#hasUnsavedProgress) return;
    this.#hasUnsavedProgress = false;
    await this.#write({ progress: this.#serializeProgress() }).catch((error: unknown) =>
      this.#warnOnce(`A progress value was not stored: ${getErrorMessage(error)}`),
    );
  }

  /** Replaces an invalid value with its error message: progress is reported from callbacks, which must not throw. */
  #serializeProgress(): { value: unknown } {
    try {
      return this.#toStoredValue('reportProgress()', this.#progress!.value, MAX_PROGRESS_BYTES);
    } catch (error) {
      this.#warnOnce(getErrorMessage(error));
      return { value: `[${getErrorMessage(error)}]` };
    }
  }

  /** Writes run in order, and the values that arrive during one share the next. */
  #write(values: RunState): Promise<void> {
    const { runtime } = this.attempt;
    const isWriteQueued = Object.keys(this.#unsavedValues).length > 0;
    Object.assign(this.#unsavedValues, values);
    if (isWriteQueued) return this.#queuedWrite;
    this.#queuedWrite = this.#lastWrite.then(() => {
      const unsavedValues = this.#unsavedValues;
      this.#unsavedValues = {};
      return retryCommit(runtime, () => this.#commit(unsavedValues));
    });
    this.#lastWrite = this.#queuedWrite.catch(() => {});
    return this.#queuedWrite;
  }

  async #commit(values: RunState): Promise<void> {
    const { runtime, conversation, call } = this.attempt;
    const { uuid, readAt } = conversation;
    await updateConversation(runtime, conversation, async (change, tx) => {
      const openCall = findOpenCall(change.state, call);
      if (!openCall) return;
      // A rerun that gets further than the last attempt does not count towards `MAX_RERUNS`.
      const advanced =
        openCall.rerunCount && values.checkpoint && !isDeepStrictEqual(values.checkpoint, this.saved.checkpoint);
      if (advanced || !openCall.runState)
        change.add({ type: 'run_state', call: call.id, advanced: advanced || undefined });
      await writeRunState(tx, { conversation: uuid, seq: openCall.runState!, attempt: readAt }, values);
    });
    if (values.progress) runtime.journal.live.publish(uuid, { type: 'progress' });
  }

  /** Returns a copy of `value` without credentials. Throws if JSON would lose a part of it, or it is too large. */
  #toStoredValue(owner: string, value: unknown, maxBytes: number): { value: unknown } {
    const { redact } = this.attempt.runtime;
    try {
      if (exceedsDepth(value)) throw new Error(`it ${DEPTH_PROBLEM}`);
      const json = JSON.stringify(value, rejectNonJson);
      const byteCount = Buffer.byteLength(json ?? '');
      if (byteCount > maxBytes) throw new Error(`it has ${byteCount} bytes`);
      return { value: json && JSON.parse(redact(json)) };
    } catch (error) {
      const problem = redact(getErrorMessage(error)).split('\n')[0];
      throw new LongturnError(
        'invalid_input',
        `${owner}: \`value\` must be JSON of at most ${maxBytes} bytes; ${problem}.`,
      );
    }
  }

  #warnOnce(message: string): void {
    const { runtime, conversation, call } = this.attempt;
    if (!this.#hasWarned) runtime.log.warn(message, { conversation: conversation.id, tool: call.tool, call: call.id });
    this.#hasWarned = true;
  }
}

/** A `JSON.stringify` replacer that throws on what would otherwise be dropped, or stored as `{}` or `null`. */
function rejectNonJson(_key: string, item: unknown): unknown {
  const typeName = Object.prototype.toString.call(item).slice('[object '.length, -1);
  if (typeName === 'Number' && !Number.isFinite(item)) throw new Error(`it contains ${item as number}`);
  if (['Undefined', 'Null', 'Boolean', 'Number', 'String', 'Array', 'Object'].includes(typeName)) return item;
  throw new Error(`it contains a value of type ${typeName}`);
}
