import { beforeAll, expect, test } from 'vitest';
import { GUARDS } from './build.js';
import { checkPromises, countEvidence } from './checker.js';
import { runChaos } from './run.js';

let evidence, unguardedEvidence;
const getBrokenPromises = (runEvidence) =>
  checkPromises(runEvidence).flatMap(({ number, violations }) => (violations.length > 0 ? number : []));

// Run both concurrently, since they mostly wait for Temporal's timeouts.
beforeAll(async () => {
  [evidence, unguardedEvidence] = await Promise.all([
    runChaos({ seed: 1, conversations: 12, faults: 11 }),
    runChaos({ seed: 1, conversations: 4, faults: 1, removedGuards: ['approval', 'message-key'] }),
  ]);
}, 480_000);

test('all ten promises hold under each kind of fault', () => {
  expect(checkPromises(evidence).flatMap(({ violations }) => violations)).toEqual([]);
  const {
    'unknown outcomes': _unknownOutcomes,
    interrupts,
    'blocking tools': _blockingTools,
    ...counts
  } = countEvidence(evidence);
  expect(counts['conversations finished']).toBe(12);
  for (const [label, count] of Object.entries(counts)) expect(count, label).toBeGreaterThan(0);
});

test('the checker fails on a build that lacks a guard', () => {
  expect(getBrokenPromises(unguardedEvidence)).toEqual([
    GUARDS.approval.brokenPromise,
    GUARDS['message-key'].brokenPromise,
  ]);
});

const filterEntries = ({ entries }, type) => entries.filter((entry) => entry.type === type);
const MUTATIONS = {
  1: (mutated) => mutated.entrySnapshots.push({ ...mutated.entries[0], content: '"other"' }),
  2({ views }) {
    for (const message of [...views.values()].flatMap(({ messages }) => messages)) {
      message.content = message.content.filter(({ type }) => type !== 'web_search_tool_result');
    }
  },
  3: ({ auditLog }) => auditLog.push(auditLog.find(({ tool }) => tool === 'charge')),
  4: ({ auditLog }) => auditLog.filter(({ tool }) => tool === 'wire').forEach((effect) => (effect.input.dryRun = true)),
  5: (mutated) =>
    (mutated.entries = mutated.entries.filter((entry) => !filterEntries(mutated, 'decision').includes(entry))),
  6: ({ requests }) => (requests[0].rejection = 'A tool_use has no result.'),
  7: ({ requests }) => requests.forEach(({ message }) => message && (message.stop_reason = 'max_tokens')),
  8: ({ histories, contentMarker }) => (histories[0].text += contentMarker),
  9: ({ auditLog }) => (auditLog.find(({ type }) => type === 'finished').status = 'failed'),
  10: ({ auditLog }) => (auditLog.find(({ files }) => files?.last).files.last = 'uncommitted\n'),
};

test.each(Object.keys(MUTATIONS))('the checker detects a violation of promise %s', (number) => {
  const mutated = structuredClone(evidence);
  MUTATIONS[number](mutated);
  expect(getBrokenPromises(mutated)).toContain(Number(number));
});

test('the checker detects a call that ran short of its quorum', () => {
  const auditLog = evidence.auditLog.filter(({ action, by }) => action !== 'sign' || /finance-1/i.test(by));
  expect(getBrokenPromises({ ...evidence, auditLog })).toEqual([4]);
});
