import { setTimeout as sleep } from 'node:timers/promises';
import { checkRoles, type ApprovalResult, type RecordedApproval } from '../operations/decisions.js';
import {
  findNameProblem,
  getApprovalRequest,
  hasRequiredRole,
  includesPerson,
  type ApprovalRequest,
} from '../protocol/journal/approvals.js';
import { EXTERNAL_WAIT_REASONS } from '../protocol/journal/entries.js';
import type { WaitReason } from '../protocol/journal/state.js';
import { checkOptions } from '../protocol/options.js';
import { checkName } from '../store/conversation.js';
import type { Reader } from '../store/reader.js';
import { listLiveWorkers } from '../store/registry.js';
import { listWaits } from '../store/waits.js';
import {
  CALL_FILTER_NAMES,
  checkEnumValue,
  PAGE_NAMES,
  toCallQuery,
  toPaging,
  type CallFilter,
  type Page,
} from './filters.js';
import { toWaitingCall, type WaitingCall } from './views.js';

const EDIT_CHECK_POLL = { maxAttempts: 400, intervalMs: 50 };

export interface WaitFilter extends CallFilter {
  /** Default: all reasons that need a person: approvals, external results and unknown outcomes. */
  reason?: WaitReason | readonly WaitReason[];
  /** A call's `tool_use` id. */
  call?: string;
  /** Only the calls that a person with these roles may decide, which includes those that name no role. */
  roles?: readonly string[];
  /** Leaves out the calls that this person has approved or may not approve. */
  by?: string;
}

export async function listWaitingCalls(
  reader: Reader,
  filter: WaitFilter & Page,
): Promise<(WaitingCall & { cursor: string })[]> {
  checkOptions('approvals()', filter, {
    ...CALL_FILTER_NAMES,
    call: true,
    reason: true,
    roles: true,
    by: true,
    ...PAGE_NAMES,
  });
  const { tool, call, reason = EXTERNAL_WAIT_REASONS, roles, by } = filter;
  const reasons = [reason].flat().map((value) => checkEnumValue('a wait for a person', value, EXTERNAL_WAIT_REASONS));
  if (roles !== undefined) checkRoles(roles);
  if (call !== undefined) checkName("A call's id", call);
  if (by !== undefined) checkName('`by`', by);
  const matchesRequest = (request: ApprovalRequest) =>
    (roles === undefined || hasRequiredRole(request, roles)) &&
    (by === undefined || !(findNameProblem(request, by) || includesPerson(request.approvedBy, by)));
  const waits = await listWaits(
    reader,
    { ...toCallQuery(filter), tool, call, reasons, roles, matchesRequest },
    toPaging(filter),
  );
  return waits.map((wait) => ({ ...toWaitingCall(wait), cursor: wait.cursor }));
}

/** An edit can change the role and the quorum, so its result is the one that a running worker finds for the new input. */
export async function getApprovalResult(reader: Reader, approval: RecordedApproval): Promise<ApprovalResult> {
  const { edited, pending } = approval.entry;
  // The approval is committed, so a failed read must not make it look refused.
  const nextEntry = edited && pending && (await waitForEditCheck(reader, approval).catch(() => undefined));
  const entry = nextEntry?.type === 'waiting' || nextEntry?.type === 'decision' ? nextEntry : approval.entry;
  const { approvedBy, quorum } = getApprovalRequest(entry);
  return { status: entry.type === 'decision' && !entry.pending ? 'approved' : 'pending', approvedBy, quorum };
}

/** Returns the call's next entry, or undefined if no worker writes one within the poll's timeout. */
async function waitForEditCheck(reader: Reader, { conversation, entry }: RecordedApproval) {
  if ((await listLiveWorkers(reader, conversation.taskQueue)).length === 0) return undefined;
  for (let attempt = 1; attempt < EDIT_CHECK_POLL.maxAttempts; attempt++) {
    const [nextEntry] = await reader.readEntryMetadata(conversation.uuid, {
      ref: entry.call,
      after: entry.seq,
      limit: 1,
    });
    if (nextEntry) return nextEntry;
    await sleep(EDIT_CHECK_POLL.intervalMs);
  }
  return undefined;
}
