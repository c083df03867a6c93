import { findQuorumProblem, findRoleProblem, getApprovalOptions, toRoleList } from '../../agent/approval.js';
import type { ToolCall } from '../../agent/types.js';
import { getErrorMessage } from '../../protocol/errors.js';
import {
  ANONYMOUS_USER,
  findNameProblem,
  hasRequiredRole,
  widenRoles,
  type ApprovalRule,
  type Approver,
} from '../../protocol/journal/approvals.js';
import { recordToolResult } from '../../protocol/journal/calls.js';
import type { Draft } from '../../protocol/journal/draft.js';
import { isGated, type Call } from '../../protocol/journal/state.js';
import type { ToolAttempt } from './attempt.js';
import { runWithTimeout } from './check-timeout.js';
import { runSchema } from './input.js';

export type GateResult =
  | { action: 'run' }
  | { action: 'forbid' }
  /** The tool's `role` or `quorum` function failed, so it is unknown who must approve. */
  | { action: 'fail'; problem: string }
  /** `approvedBy` has the approvals that count under `rule`. `confirm`: they meet it, and no entry says so yet. */
  | { action: 'ask' | 'confirm'; rule: ApprovalRule; approvedBy: string[] };

type Rule<Result> = (input: unknown, call: ToolCall) => Result | Promise<Result>;

/** Decides whether a call of any tool kind runs, needs approval or is forbidden. Uses deployed rules, never pinned. */
export async function checkApprovalGate(attempt: ToolAttempt, matchesShownInput: boolean): Promise<GateResult> {
  const { runtime, agent, tool, call, conversation } = attempt;
  const { allowed, allowedBy, authors = [] } = conversation.state;
  const policy =
    agent.policy && (await evaluateRule(attempt, (input, callInfo) => evaluatePolicy(attempt, { ...callInfo, input })));
  if (policy === 'forbid') return { action: 'forbid' };
  // An `always` approval overrides only the tool's own rule. A policy that failed might have forbidden the call.
  const needsOwnApproval =
    call.approval !== undefined || call.hasOpenRequest || policy === 'ask' || policy === 'failed';
  const isAllowed = !needsOwnApproval && allowed.includes(call.tool);
  if (!needsOwnApproval && !(await needsApproval(attempt))) return { action: 'run' };

  let rule: ApprovalRule;
  try {
    rule = await evaluateApprovalRule(attempt);
  } catch (error) {
    return { action: 'fail', problem: runtime.redact(getErrorMessage(error)) };
  }
  if (call.isEscalated) rule.roles = widenRoles(rule.roles, toRoleList(getApprovalOptions(tool).escalate?.role));
  const isEligible = ({ by, roles }: Approver) =>
    hasRequiredRole(rule, roles) && !findNameProblem({ ...rule, authors }, by);
  // Format 1 did not keep approvers in the state.
  const unknownApprover = { by: ANONYMOUS_USER };
  if (
    isAllowed &&
    rule.quorum === 1 &&
    isEligible(allowedBy?.find((grant) => grant.tool === call.tool) ?? unknownApprover)
  )
    return { action: 'run' };
  const signatures = call.signatures ?? (call.approval === undefined ? [] : [unknownApprover]);
  const approvedBy = matchesShownInput ? signatures.filter(isEligible).map(({ by }) => by) : [];
  if (approvedBy.length < rule.quorum) return { action: 'ask', rule, approvedBy };
  return call.approval === undefined ? { action: 'confirm', rule, approvedBy } : { action: 'run' };
}

async function needsApproval(attempt: ToolAttempt): Promise<boolean> {
  if ((isGated(attempt.conversation.state) && !attempt.isReadOnly) || mayHaveRunBeforeRestore(attempt)) return true;
  const { when } = getApprovalOptions(attempt.tool);
  return Boolean(typeof when === 'function' ? await evaluateRule(attempt, when) : when);
}

/** Throws if `role` or `quorum` throws, times out or returns an invalid value. */
async function evaluateApprovalRule(attempt: ToolAttempt): Promise<ApprovalRule> {
  const options = getApprovalOptions(attempt.tool);
  const [role, quorum] = await Promise.all([
    typeof options.role === 'function' ? runRule(attempt, options.role) : (options.role ?? false),
    typeof options.quorum === 'function' ? runRule(attempt, options.quorum) : (options.quorum ?? 1),
  ]);
  const problem = findRoleProblem(role) ?? findQuorumProblem(quorum);
  if (problem) throw new Error(problem);
  return { roles: toRoleList(role), quorum };
}

/** A call that is in the backup keeps its idempotency key. One that the model repeats after the restore does not. */
export function mayHaveRunBeforeRestore({ conversation, call, isReadOnly, isIdempotent }: ToolAttempt): boolean {
  const { restored } = conversation.state;
  return restored !== undefined && !isReadOnly && !(isIdempotent && call.reply < restored.seq);
}

export async function checkReadOnly(attempt: ToolAttempt): Promise<boolean> {
  const { readOnly } = attempt.tool;
  return (typeof readOnly === 'function' ? await evaluateRule(attempt, readOnly) : readOnly) === true;
}

async function evaluatePolicy({ agent, call }: ToolAttempt, callInfo: ToolCall & { input: unknown }) {
  // Use the agent's context schema: the tool's own schema may strip fields that the policy reads.
  const context = agent.parseContext ? await agent.parseContext(callInfo.rawContext) : callInfo.rawContext;
  const result = await agent.policy!({ ...callInfo, context, tool: call.tool });
  if (result == null || ['ask', 'forbid', 'allow'].includes(result)) return result;
  throw new Error(`\`policy\` must return 'ask', 'forbid', 'allow' or undefined; got ${String(result)}.`);
}

/** Runs a user-supplied function of the call. Each gets its own copy of the input, so none can change what runs. */
export function runRule<Result>({ tool, rawInput, callInfo }: ToolAttempt, rule: Rule<Result>): Promise<Result> {
  const timeoutController = new AbortController();
  const result = runSchema(tool, rawInput, callInfo.toolUse).then((value) =>
    rule(value, { ...callInfo, signal: timeoutController.signal }),
  );
  return runWithTimeout(tool, result, () => timeoutController.abort());
}

/** Returns `failed` if `rule` throws or times out, which requires an approval. */
function evaluateRule<Result>(attempt: ToolAttempt, rule: Rule<Result>): Promise<Result | 'failed'> {
  const { runtime, callInfo } = attempt;
  return runRule(attempt, rule).catch((error: unknown) => {
    runtime.log.warn('An approval rule failed, so the call requires approval', {
      conversation: callInfo.conversation,
      error: runtime.redact(getErrorMessage(error)),
    });
    return 'failed' as const;
  });
}

export function forbidCall(draft: Draft, call: Call): void {
  recordToolResult(draft, call, {
    outcome: 'forbidden',
    content: "Not run: the agent's policy forbids this call.",
    isError: true,
  });
}
