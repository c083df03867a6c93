import assert from 'node:assert';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { runInParallel, timeTask } from './measure.js';
import type { Scenario } from './scenario.js';

const TEXT = 'The quick brown fox jumps over the lazy dog. '.repeat(8);

/** Each turn has four messages: a question, a tool call, its result and an answer. */
function createHistory(turnCount: number) {
  return Array.from({ length: turnCount }, (_, turn) => [
    { role: 'user', content: `Read page ${turn}.` },
    { role: 'assistant', content: [{ type: 'tool_use', id: `toolu_${turn}`, name: 'read', input: { page: turn } }] },
    { role: 'user', content: [{ type: 'tool_result', tool_use_id: `toolu_${turn}`, content: TEXT }] },
    { role: 'assistant', content: TEXT },
  ]).flat();
}

export const benchmarkImport: Scenario = async (ctx, scale) => {
  const count = Math.ceil(10_000 * scale);
  const messages = createHistory(5);
  const label = `${count} conversations of ${messages.length} messages`;
  const file = join(ctx.directory, `${ctx.createId('import')}.jsonl`);
  const createLine = (index: number) =>
    JSON.stringify({ id: `cli-${index}`, context: { tenant: index % 100 }, messages });
  await writeFile(file, Array.from({ length: count }, (_, index) => createLine(index)).join('\n'));
  const importFile = () => ctx.runCli('import', file, '--agent', 'reader');
  await timeTask(`${label}: command line`, importFile, 1);

  const importOne = (index: number) =>
    ctx.longturn.importConversation(`library-${index}`, { agent: 'reader', messages });
  const serialCount = Math.ceil(count / 10);
  await timeTask(`${serialCount} more: library, one at a time`, () => runInParallel(serialCount, 1, importOne), 1);
  assert.equal(await ctx.longturn.count(), count + serialCount);

  const longHistory = createHistory(Math.ceil(10_000 * scale));
  const importLong = () => ctx.longturn.importConversation('long', { agent: 'reader', messages: longHistory });
  await timeTask(`one conversation of ${longHistory.length} messages`, importLong, 1);
};
