// Checks a run against the mock API's requests, the audit log, the tables and Temporal. It imports no Longturn code.
import { isDeepStrictEqual as isEqual } from 'node:util';
import { checkFiles, countDiskChanges } from './check-files.js';

/** Two attempts can overlap: one reads the journal, and the other commits before the first has sent its request. */
const MAX_OVERLAP_MS = 3000;
const ESCALATION_MS = 500;

const flattenBlocks = (messages) =>
  messages.flatMap(({ role, content }) => content.map((block) => ({ role, ...block })));
const getConversationId = ({ body }) => body.messages[0].content[0].text.split(' ')[1];
const isProbe = ({ body }) => body.max_tokens === 1;
const getText = (message) => message.content.map((block) => block.text ?? '').join('');

function selectConversationEvidence(evidence, id) {
  const entries = evidence.entries
    .filter(({ conversation }) => conversation === id)
    .map(({ facts, content, ...row }) => ({ ...JSON.parse(facts), ...row, content: JSON.parse(content) }));
  const records = evidence.auditLog.filter(({ conversation }) => conversation === id);
  const requests = evidence.requests.filter((request) => !isProbe(request) && getConversationId(request) === id);
  const messages = evidence.views.get(id)?.messages ?? [];
  return {
    id,
    requests,
    messages,
    blocks: flattenBlocks(messages),
    entries,
    getEntries: (type) => entries.filter((entry) => entry.type === type),
    getRecords: (type, ...actions) =>
      records.filter((record) => record.type === type && (actions.length === 0 || actions.includes(record.action))),
    findRequest: (reply) => requests.find(({ requestId }) => requestId === reply.requestId),
  };
}

function* checkProgress({ id, entries, getRecords, messages, requests, getEntries }, evidence) {
  const [finished] = getRecords('finished');
  if (!finished) yield `did not finish; last entries: ${entries.slice(-4).map(({ type }) => type)}`;
  for (const { ending, content } of getEntries('end'))
    // The script fails some turns with a 402.
    if (ending.status === 'failed' && ending.kind !== 'billing') yield `a turn failed: ${content.error.message}`;
  if (entries.some(({ seq }, index) => seq !== index + 1)) yield 'entry seq numbers have a gap';
  const finalRows = evidence.entries.filter(({ conversation }) => conversation === id);
  for (const row of evidence.entrySnapshots.filter(({ conversation }) => conversation === id)) {
    if (!isEqual(row, finalRows[row.seq - 1])) yield `entry ${row.seq} was committed, and then changed or lost`;
  }
  const refusalCount = getEntries('repair').filter(({ cause }) => cause === 'refusal').length;
  // After two refusals, a repair may leave out whole blocks, so the indexes no longer match.
  for (const { body, requestId } of refusalCount < 2 ? requests : []) {
    const originals = flattenBlocks(messages);
    const isIntactOrRepaired = (block, index) =>
      isEqual(block, originals[index]) ||
      JSON.stringify(originals[index] ?? '').includes(evidence.rejectedMarker) ||
      (refusalCount > 0 && block.role === 'user' && JSON.stringify(block).includes('it was refused'));
    if (!flattenBlocks(body.messages).every(isIntactOrRepaired)) yield `the transcript does not extend ${requestId}`;
  }
}

function* checkServerCalls({ blocks, requests, getEntries }) {
  const deliveredBlocks = requests.flatMap(({ delivered, message }) => (delivered ? message.content : []));
  const abandonedIds = getEntries('inserted').flatMap(({ abandons = [] }) => abandons.map(({ id }) => id));
  for (const [index, { type, id }] of blocks.entries()) {
    if (type !== 'server_tool_use') continue;
    const results = blocks.filter((block) => block.tool_use_id === id);
    if (results.length !== 1) yield `${id} has ${results.length} results`;
    const blocksBetween = blocks.slice(index, blocks.indexOf(results[0]));
    if (blocksBetween.some((block) => block.role === 'user' && block.type !== 'tool_result'))
      yield `a message splits ${id} from its result`;
    const { role, ...result } = results[0] ?? {};
    if (!abandonedIds.includes(id) && !deliveredBlocks.some((block) => isEqual(block, result)))
      yield `${id} has a result that the API did not send, and is not recorded as abandoned`;
  }
}

function* checkNoRepeats({ getRecords, messages, requests, findRequest, getEntries }, { auditLog }) {
  const freezes = auditLog.filter(({ type }) => type === 'frozen' || type === 'blocked');
  for (const reply of getEntries('reply').filter(({ kept }) => kept)) {
    const original = findRequest(reply);
    if (!original?.delivered || !isEqual(messages[original.body.messages.length]?.content, original.message.content)) {
      yield `entry ${reply.seq} does not match a complete reply to the preceding messages`;
      continue;
    }
    for (const duplicate of requests.filter(({ body }) => isEqual(body.messages, original.body.messages))) {
      // After SIGCONT, a worker may send a request or commit a reply that it prepared before SIGSTOP.
      const senderPids = [original, duplicate].map(({ body }) => Number(body.metadata.user_id));
      const resumes = freezes.filter(({ pid, from }) => senderPids.includes(pid) && from < reply.at + MAX_OVERLAP_MS);
      const cutoffAt = Math.max(reply.at, ...resumes.map(({ at }) => at));
      if (duplicate.receivedAt > cutoffAt + MAX_OVERLAP_MS)
        yield `the committed entry ${reply.seq} was requested again`;
    }
  }
  for (const call of new Set(getRecords('effect').map(({ call }) => call))) {
    const runs = getRecords('effect').filter((effect) => effect.call === call);
    if (runs[0].tool !== 'look' && runs.length > 1) yield `${runs[0].tool} ran ${runs.length} times for ${call}`;
    if (runs.some(({ idempotencyKey }) => idempotencyKey !== runs[0].idempotencyKey))
      yield `${call} had two idempotency keys`;
  }
  for (const { call } of getEntries('result').filter(({ outcome }) => outcome === 'ran')) {
    if (!getRecords('effect').some((effect) => effect.call === call)) yield `${call} has a result, but never ran`;
  }
}

/** The tool `payout` needs two people from finance, or directors once it is escalated, other than `requester`. */
function* checkQuorums({ entries, getRecords, getEntries }) {
  const getPerson = ({ by }) => by.trim().toLowerCase();
  for (const { call, input, at } of getRecords('effect').filter(({ tool }) => tool === 'payout')) {
    const callEntries = entries.filter((row) => row.call === call);
    const decisions = callEntries.filter(({ type }) => type === 'decision');
    const startSeq = decisions.findLast(({ edited }) => edited)?.seq ?? 0;
    const endSeq = callEntries.find(({ type }) => type === 'started')?.seq ?? 0;
    const escalationTime = callEntries.find(({ type }) => type === 'waiting')?.at + ESCALATION_MS;
    const intents = getRecords('intended', 'sign').filter(
      (record) => record.call === call && record.at <= at && isEqual(record.input, input),
    );
    const hasRole = ({ role }, row) => role === 'finance' || (role === 'director' && row.at >= escalationTime);
    const approvals = decisions.filter(
      (row) =>
        row.seq >= startSeq &&
        row.seq < endSeq &&
        intents.some((record) => record.by === row.by && hasRole(record, row)),
    );
    const people = new Set(approvals.map(getPerson).filter((person) => person !== 'requester'));
    if (people.size < 2) yield `${call} ran with ${people.size} of 2 approvals of its input`;
    const isVetoed = getRecords('acknowledged', 'veto').some((record) => record.call === call);
    if (isVetoed || decisions.some(({ decision }) => decision !== 'approved'))
      yield `${call} ran although it was denied or timed out`;
  }
  for (const { call, by } of getRecords('acknowledged', 'sign')) {
    if (!getEntries('decision').some((row) => row.call === call && row.by === by))
      yield `the approval of ${call} by ${by} was lost`;
  }
}

function* checkApprovals(conversation) {
  const { entries, getRecords, getEntries } = conversation;
  yield* checkQuorums(conversation);
  for (const { call, input, at } of getRecords('effect').filter(({ tool }) => tool === 'wire')) {
    const approvals = getRecords('intended', 'approve').filter((record) => record.call === call && record.at <= at);
    const isInJournal = getEntries('decision').some((row) => row.call === call && row.decision === 'approved');
    if (approvals.length === 0 || !isInJournal) yield `${call} ran unapproved`;
    else if (!approvals.some(({ shownInput, editedInput }) => isEqual(editedInput ?? shownInput, input)))
      yield `${call} ran with an input that differs from the approved input`;
    const recorded = entries.findLast((row) => row.call === call && (row.reason === 'approval' || row.edited));
    if (isInJournal && !isEqual(recorded?.content.input, input))
      yield `${call} ran with an input that differs from the journal`;
    if (getRecords('acknowledged', 'deny').some((record) => record.call === call))
      yield `${call} ran although it was denied`;
  }
}

function* checkAcknowledgedWrites({ blocks, entries, getRecords, getEntries }) {
  for (const text of new Set(getRecords('intended', 'send').map(({ text }) => text))) {
    const occurrenceCount = blocks.filter((block) => block.role === 'user' && block.text === text).length;
    const isAcknowledged = getRecords('acknowledged', 'send').some((record) => record.text === text);
    if (occurrenceCount > 1 || (isAcknowledged && occurrenceCount === 0))
      yield `the message "${text}" is in the transcript ${occurrenceCount} times`;
  }
  const decisions = getRecords('acknowledged', 'approve', 'deny');
  for (const { action, call } of decisions) {
    const recorded = getEntries('decision').flatMap((row) => (row.call === call ? row.decision : []));
    if (decisions.filter((record) => record.call === call).length > 1)
      yield `two decisions on ${call} were acknowledged`;
    if (!isEqual(recorded, [action === 'deny' ? 'denied' : 'approved']))
      yield `${action} ${call} was recorded as [${recorded}]`;
    const followUpEntries = entries.filter((row) => row.call === call && ['started', 'result'].includes(row.type));
    if (followUpEntries.length === 0) yield `no started or result entry follows the decision on ${call}`;
  }
  for (const { call, text } of getRecords('acknowledged', 'respond')) {
    const results = blocks.filter((block) => block.tool_use_id === call);
    if (results.length !== 1 || !JSON.stringify(results[0]).includes(text)) yield `the response to ${call} was lost`;
  }
}

function* checkRequestValidity({ requests }) {
  for (const { rejection } of requests) if (rejection) yield `the API rejected a request: ${rejection}`;
}

function* checkCompletedStatus({ entries, getRecords, findRequest, getEntries }) {
  for (const end of getEntries('end').filter(({ ending }) => ending.status === 'completed')) {
    const reply = entries.findLast(({ type, seq }) => type === 'reply' && seq < end.seq);
    const { delivered, message } = findRequest(reply ?? {}) ?? {};
    const isComplete = delivered && message.stop_reason === 'end_turn' && getText(message) === end.content.text;
    if (!isComplete) yield `entry ${end.seq} has status completed, but stop_reason was ${message?.stop_reason}`;
  }
  for (const { status, text } of getRecords('finished')) {
    const isRecorded = getEntries('end').some(
      ({ ending, content }) => ending.status === status && content.text === text,
    );
    if (!isRecorded) yield `the client received a result (${status}) that has no end entry`;
  }
}

function* checkNoLeaks({ id }, { histories, views, contentMarker, credentials }) {
  const runs = histories.filter(({ conversation }) => conversation === id);
  if (!runs.some(({ text }) => text.includes(`"id":"${id}"`))) yield 'no history with readable payloads was found';
  if (runs.some(({ text }) => text.includes(contentMarker))) yield "content is in Temporal's history";
  const texts = [...runs.map(({ text }) => text), JSON.stringify(views.get(id) ?? '')];
  if (credentials.some((secret) => texts.some((text) => text.includes(secret))))
    yield 'a credential is in its history or export';
}

function* checkLiveness({ entries, requests, getRecords, getEntries }, { rejectedMarker }) {
  const [finished] = getRecords('finished');
  if (finished?.status !== 'completed') yield `the last message was not answered: ${finished?.status ?? 'no result'}`;
  if (entries.findLast(({ type }) => ['turn', 'end'].includes(type))?.type !== 'end') yield 'a turn is still open';
  for (const { seq, ending, content } of getEntries('end')) {
    if (ending.status !== 'completed' && !(content.error?.kind && content.error.message))
      yield `entry ${seq} ends a turn with no cause`;
  }
  const wasRejected = requests.some(({ raw }) => raw.includes(rejectedMarker));
  if (wasRejected && getEntries('repair').length === 0) yield 'content was left out with no repair entry';
}

const PROMISES = [
  ['Every conversation finishes and extends its committed entries', checkProgress],
  ['No deferred server call is lost', checkServerCalls],
  ['No committed reply or non-idempotent tool is repeated', checkNoRepeats],
  ['A gated call runs only as approved', checkApprovals],
  ['No acknowledged message or decision is lost or duplicated', checkAcknowledgedWrites],
  ["No request breaks the API's rules", checkRequestValidity],
  ['Only a complete reply is reported as completed', checkCompletedStatus],
  ['No content in history, and no credential anywhere', checkNoLeaks],
  ['No conversation is stuck, and the message after a failure is answered', checkLiveness],
  ['A call sees the files that the committed calls left', checkFiles],
];

/** Returns each promise with its number and its violations. */
export function checkPromises(evidence) {
  const conversations = evidence.ids.map((id) => selectConversationEvidence(evidence, id));
  const results = PROMISES.map(([promise, findViolations], index) => ({
    number: index + 1,
    promise,
    violations: conversations.flatMap((conversation) =>
      [...findViolations(conversation, evidence)].map((violation) => `${conversation.id}: ${violation}`),
    ),
  }));
  for (const { rejection } of evidence.requests.filter(isProbe))
    if (rejection) results[5].violations.push(`the API rejected a probe: ${rejection}`);
  if (evidence.crashCount > 0) results[0].violations.push(`${evidence.crashCount} processes exited unexpectedly`);
  for (const source of ['tables', 'log']) {
    const hasLeak = evidence.credentials.some((secret) => evidence[source].includes(secret));
    if (hasLeak) results[7].violations.push(`a credential is in the ${source}`);
  }
  return results;
}

/** Counts the faults and events of a run, to show what it covered. */
export function countEvidence({ entries, faults, histories, auditLog, requests }) {
  const countWhere = (list, predicate) => list.filter(predicate).length;
  const countEntries = (type, substring) =>
    countWhere(entries, (row) => row.type === type && row.facts.includes(substring));
  const countAcknowledged = (...actions) =>
    countWhere(auditLog, (record) => record.type === 'acknowledged' && actions.includes(record.action));
  return {
    'conversations finished': new Set(
      auditLog.flatMap((record) => (record.type === 'finished' ? record.conversation : [])),
    ).size,
    'workers killed': countWhere(faults, (kind) => kind.startsWith('worker')),
    'workers frozen': countWhere(faults, (kind) => kind === 'freeze'),
    'clients killed': countWhere(faults, (kind) => kind === 'client'),
    'Temporal killed': countWhere(faults, (kind) => kind === 'temporal'),
    'PostgreSQL killed': countWhere(faults, (kind) => kind === 'postgres'),
    'database stalls': countWhere(faults, (kind) => kind === 'stalled database'),
    'read-only periods': countWhere(faults, (kind) => kind === 'read-only database'),
    failovers: countWhere(faults, (kind) => kind === 'failover'),
    'rolling deploys': countWhere(faults, (kind) => kind === 'rolling deploy'),
    'blocking tools': countWhere(auditLog, ({ type }) => type === 'blocked'),
    repairs: countEntries('repair', ''),
    'failed turns': countEntries('end', '"failed"'),
    'model requests': requests.length,
    'replies committed': countEntries('reply', ''),
    pauses: countEntries('reply', '"pause_turn"'),
    'mixed turns': countWhere(entries, ({ facts }) => /"calls":\[\{.*"deferred":\[\{/.test(facts)),
    'side effects': countWhere(auditLog, ({ type }) => type === 'effect'),
    'file snapshots': countEntries('files', ''),
    'calls on another disk': countDiskChanges(auditLog),
    'unknown outcomes': countEntries('waiting', '"unknown"'),
    messages: countAcknowledged('send'),
    decisions: countAcknowledged('approve', 'deny'),
    'approvals toward a quorum': countAcknowledged('sign'),
    'calls run with a quorum': countWhere(auditLog, ({ type, tool }) => type === 'effect' && tool === 'payout'),
    interrupts: countEntries('end', '"interrupted"'),
    'workflow runs': histories.length,
  };
}
