import { CircleHelp, Hand, ShieldQuestion } from 'lucide-react';
import type { WaitingCall } from '../../../client/index.js';
import { findNameProblem, hasRequiredRole, includesPerson } from '../../../protocol/journal/approvals.js';
import type { Session, User } from '../../session.js';
import { isEdited, type CallRecord } from '../conversation/items.js';

const REASON_DISPLAYS = {
  approval: { icon: ShieldQuestion, label: 'Needs approval' },
  result: { icon: Hand, label: 'Needs a result' },
  unknown: { icon: CircleHelp, label: 'Outcome unknown' },
};

/** Undefined if the call does not wait for a person. */
export const getReasonDisplay = ({ reason }: { reason: string }) =>
  REASON_DISPLAYS[reason as keyof typeof REASON_DISPLAYS];

export const getCallKey = ({ conversation, call }: { conversation?: string; call?: string }) =>
  JSON.stringify([conversation, call]);

export const formatRoles = (roles: string[]) => roles.join(' or ');

/** Sentences that say who decided the call, and how it ended if it did not simply run. */
export function describeOutcome(record: CallRecord): string[] {
  return [describeDecision(record), describeResult(record)].filter((sentence) => sentence !== undefined);
}

function describeDecision(record: CallRecord): string | undefined {
  const { decision } = record;
  if (!decision) return undefined;
  const { by, reason, approvedBy, quorum, pending } = decision;
  if (decision.decision === 'timeout') return 'Nobody approved it in time.';
  if (decision.decision === 'denied') return `Denied by ${by}${reason ? `: ${reason}` : '.'}`;
  if (pending && decision.input !== undefined) return `Edited by ${by}.`;
  if (pending) return `${approvedBy.length} of ${quorum} approvals: ${approvedBy.join(', ')}.`;
  return `Approved${isEdited(record) ? ' with an edit' : ''} by ${approvedBy.join(', ')}.`;
}

function describeResult({ result, lateResult, waitEvent, decision }: CallRecord): string | undefined {
  if (lateResult?.isError) return 'The tool went on and failed. The model has not seen that result.';
  if (lateResult) return 'The tool went on and succeeded, so the call took effect. The model has not seen that result.';
  if (result?.outcome === 'responded') return `Answered by ${result.by}.`;
  if (result?.outcome === 'forbidden') return "The agent's policy forbids it, so it did not run.";
  if (result?.outcome === 'unknown') return 'No result arrived in time. It may have taken effect.';
  if (result?.outcome !== 'interrupted') return undefined;
  if (waitEvent?.type === 'waiting' && waitEvent.reason === 'sleep') return 'The turn ended during the sleep.';
  return waitEvent?.type === 'approval' || decision?.pending
    ? 'The turn ended before it was approved, so it did not run.'
    : 'The turn ended before its result. It may have taken effect.';
}

export interface Restriction {
  message: string;
  /** Whether the user may not deny or edit either. */
  isTotal?: boolean;
}

/** Why `user` cannot approve `call`. The server enforces the same rules. */
export function findRestriction(call: WaitingCall, user: User & Pick<Session, 'method'>): Restriction | undefined {
  const forToken = (sentence: string) => (user.method === 'token' ? ` ${sentence}` : '');
  const tokenNote = forToken('Everyone who uses the token counts as one person.');
  if (!hasRequiredRole(call, user.roles)) {
    const remedy = forToken('Start the console with --token-roles, or with OpenID Connect.');
    return { message: `You do not have the role ${formatRoles(call.roles)}.${remedy}`, isTotal: true };
  }
  if (findNameProblem(call, user.by))
    return { message: `You are an author of this turn, so another person must approve.${tokenNote}` };
  if (includesPerson(call.approvedBy, user.by))
    return { message: `Your approval is recorded. It needs another person.${tokenNote}` };
  return undefined;
}
