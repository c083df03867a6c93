// Pins a definition that depends on the context. User code must not run inside a transaction, so the functions are
// evaluated first, and the result is committed only if its inputs have not changed since.
import { dependsOnContext, resolveDefinition } from '../../agent/contextual-definition.js';
import type { Agent } from '../../agent/types.js';
import { getErrorMessage } from '../../protocol/errors.js';
import type { Draft } from '../../protocol/journal/draft.js';
import { canReplaceDefinition, isBusy, type State } from '../../protocol/journal/state.js';
import { failPendingTurn, pinDefinition } from '../../protocol/journal/turns.js';
import type { Definition } from '../../protocol/messages/definition.js';
import { readTurnContext } from '../../store/context.js';
import type { ConversationRecord } from '../../store/conversation.js';
import type { Runtime } from '../runtime.js';
import { runContextFunctions } from '../tool/check-timeout.js';

export type PinEvaluation = { version: string } & ({ pinned?: Definition; next: Definition } | { problem: string });

/** An imported conversation can be compacted before any turn has pinned its definition. */
export function isCompactingUnpinned({ compact, pin }: State): boolean {
  return compact !== undefined && pin === undefined;
}

export function needsEvaluation(state: State, agent: Agent): boolean {
  if (state.repin?.upgrade) return true;
  if (!dependsOnContext(agent) || !(isBusy(state) || isCompactingUnpinned(state))) return false;
  return !state.pin || canReplaceDefinition(state) || (state.repin !== undefined && !state.deferredContextSeq);
}

/** Identifies the inputs of an evaluation. */
export function getEvaluationVersion(state: State): string {
  return [state.contextSeq, state.pin?.seq, canReplaceDefinition(state)].join();
}

export async function evaluateDefinition(
  { cache, journal, redact }: Runtime,
  conversation: ConversationRecord,
  agent: Agent,
): Promise<PinEvaluation | undefined> {
  const { state } = conversation;
  if (!needsEvaluation(state, agent)) return undefined;
  const version = getEvaluationVersion(state);
  const pinned = state.pin && (await cache.getPinnedDefinition(conversation));
  const deployed = { ...agent.definition, model: state.repin?.model ?? agent.definition.model };
  const base = !pinned || state.repin?.upgrade || canReplaceDefinition(state) ? deployed : pinned;
  const context = await readTurnContext(journal, conversation);
  return runContextFunctions('`system` or `isEnabled`', resolveDefinition(agent, context, base)).then(
    (next) => ({ version, pinned, next }),
    (error: unknown) => ({ version, problem: redact(getErrorMessage(error)) }),
  );
}

/** Pins the evaluated definition, or fails the open turn or compaction. After a failure, the next turn or retry evaluates it again. */
export function applyEvaluation(draft: Draft, evaluation: PinEvaluation): void {
  const { state } = draft;
  if ('next' in evaluation) {
    const droppedThinking = pinDefinition(draft, evaluation.pinned, evaluation.next);
    if (state.repin) draft.add({ type: 'repinned', ok: true, droppedThinking });
  } else if (state.ended && !isCompactingUnpinned(state))
    draft.add({ type: 'repinned', ok: false, droppedThinking: 0 });
  else failPendingTurn(draft, { kind: 'invalid_request', step: state.step + 1, message: evaluation.problem });
}
