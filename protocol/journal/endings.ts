import type { TurnEnd, TurnError } from '../outcome.js';
import type { Draft } from './draft.js';

type TurnOutput = { text?: string; output?: unknown; error?: TurnError; timedOut?: true };

export function endTurn(draft: Draft, ending: Omit<TurnEnd, 'kind'>, turnOutput: TurnOutput): void {
  const { text = '', output, error, timedOut } = turnOutput;
  const usage = draft.state.spent.usage;
  draft.add({
    type: 'end',
    ending: { ...ending, kind: error?.kind },
    timedOut,
    usage,
    content: { text, output, error },
  });
}

export function failTurn(draft: Draft, error: TurnError): void {
  endTurn(draft, { status: 'failed', stopReason: null }, { error });
}
