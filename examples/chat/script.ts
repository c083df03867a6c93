import { reply, text, thinking, toolUse, type ScriptFunction, type StreamTiming } from 'longturn/testing';

const LONG_ANSWER =
  'This reply is slow on purpose. Reload the page while it streams, and it resumes where it was. Kill the worker ' +
  'process, and after ten seconds another one requests the reply again, which replaces the text so far. You can ' +
  'also stop the turn, regenerate it, or ask for a refund, which needs your approval.';

/** The mock model: it calls `refund` if the last message mentions a refund, and otherwise gives a long answer. */
export function createScript(timing: StreamTiming = { chunkSize: 4, chunkDelayMs: 70 }): ScriptFunction {
  let answerCount = 0;
  return ({ messages }, { lastResults: [result] }) => {
    if (result) return result.is_error ? 'No refund was made.' : 'The refund is on its way.';
    if (/refund/i.test(JSON.stringify(messages.at(-1)?.content)))
      return [thinking('Order 17 cost $42.'), text('I can refund that.'), toolUse('refund', { order: 17, usd: 42 })];
    return reply(`Answer ${++answerCount}. ${LONG_ANSWER}`, { ...timing });
  };
}
