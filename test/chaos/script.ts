import { randomUUID } from 'node:crypto';
import { deferredResults, fault, reply, serverToolUse, text, thinking, toolUse } from 'longturn/testing';
import { createFileCommand } from './check-files.js';
import { CONTENT_MARKER, REJECTED_MARKER, getSeededRandom } from './processes/shared.js';

const TOOL_NAMES = ['look', 'charge', 'payout', 'stamp', 'wire', 'wire'];
const ABNORMAL_STOP_REASONS = ['refusal', 'schema_enforcement_failed', 'a_reason_from_the_future'];

/** A mock API script. Every reply is unique, so that the checker can identify the one that was committed. */
export function createScript(seed) {
  return ({ messages, max_tokens }, { step, attempt }) => {
    const rejection = findRejection(seed, messages);
    if (rejection) return rejection;
    // A repair's probe, or the first turn, whose message identifies the conversation and is never left out.
    if (max_tokens === 1 || messages.length === 1) return [text(`${CONTENT_MARKER} reply ${randomUUID()}`)];
    const id = messages[0].content[0].text.split(' ')[1];
    const getRandom = (...keys) => getSeededRandom(seed, id, step, ...keys);
    const pickRandom = (options, ...keys) => options[Math.floor(getRandom(...keys) * options.length)];
    const lastUserIndex = messages.findLastIndex(({ role, content }) => role === 'user' && content[0].type === 'text');
    const replyCount = messages.slice(lastUserIndex).filter(({ role }) => role === 'assistant').length;
    const isLastTurn = messages[lastUserIndex].content[0].text.endsWith('last');

    const leadingBlocks = [
      deferredResults(`${CONTENT_MARKER} found`),
      thinking(`${CONTENT_MARKER} thought`),
      text(`${CONTENT_MARKER} reply ${randomUUID()}`),
    ];
    const search = serverToolUse('web_search', { query: `${CONTENT_MARKER} query` });
    const calls = Array.from({ length: pickRandom([1, 2, 3], 'calls') }, (_, index) =>
      toolUse(pickRandom(TOOL_NAMES, 'tool', index), { note: `${CONTENT_MARKER} ${step}.${index}`, dryRun: true }),
    );
    // Two in one step, so that the second depends on the first whichever workers run them.
    for (let index = 0; index < pickRandom([0, 1, 2], 'commands'); index++)
      calls.push(toolUse('bash', { command: createFileCommand(`${CONTENT_MARKER}-${randomUUID().slice(0, 8)}`) }));
    const buildReply = (blocks, stop_reason) => reply([...leadingBlocks, ...blocks], { stop_reason, chunkDelayMs: 25 });

    if (step === 2 && attempt === 1 && !isLastTurn && getRandom('failure') < 0.2) return fault.status(402);
    if (getRandom('fault', attempt) < 0.06) {
      const faultedReply = buildReply(calls);
      return pickRandom(
        [fault.status(529), fault.drop(faultedReply), fault.truncate(faultedReply), fault.streamError(faultedReply)],
        attempt,
      );
    }
    if (replyCount >= (isLastTurn ? 1 : 3)) {
      return buildReply(
        [],
        !isLastTurn && getRandom('ending') < 0.25 ? pickRandom(ABNORMAL_STOP_REASONS, 'which') : 'end_turn',
      );
    }
    const sample = getRandom('kind');
    return sample < 0.25 ? buildReply([search], 'pause_turn') : buildReply(sample < 0.7 ? [search, ...calls] : calls);
  };
}

/** Rejects a request that holds a marked tool result. Half of the errors name its path. */
function findRejection(seed, messages) {
  for (const [messageIndex, { content }] of messages.entries()) {
    const blockIndex = content.findIndex((block) => JSON.stringify(block).includes(REJECTED_MARKER));
    if (blockIndex < 0) continue;
    const hasPath = getSeededRandom(seed, 'path', messageIndex, blockIndex) < 0.5;
    const message = `${hasPath ? `messages.${messageIndex}.content.${blockIndex}: ` : ''}${CONTENT_MARKER} is not accepted`;
    return fault.status(400, { message });
  }
  return undefined;
}
