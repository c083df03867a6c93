import assert from 'node:assert';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { toEventStream, createReply } from '../api/reply.js';
import { FINAL_ANSWER } from '../api/script.js';
import { formatMs, getNow, getPercentile, printResult } from './measure.js';
import type { Scenario, ScenarioContext } from './scenario.js';

const TOKEN_INTERVAL_MS = 13;

export const formatLatencies = (times: number[]) =>
  `median ${formatMs(getPercentile(times, 50))}, p95 ${formatMs(getPercentile(times, 95))}`;

/** Starts a mock API that streams `tokenCount` tokens, each of which is the timestamp at which it was sent. */
export async function startTimestampApi(ctx: ScenarioContext, tokenCount: number) {
  const tokens = { total: 0, cached: 0 };
  const reply = createReply({ conversation: 'clock', step: 0, steps: 0, compact: false, tokens });
  const server = createServer(async (request, response) => {
    await once(request.resume(), 'end');
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    for (const frame of toEventStream(reply).split(/(?<=\n\n)/)) {
      for (let sent = 0; sent < (frame.includes(FINAL_ANSWER) ? tokenCount : 1); sent++) {
        await sleep(TOKEN_INTERVAL_MS);
        response.write(frame.replace(FINAL_ANSWER, `${getNow()} `));
      }
    }
    response.end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  ctx.addCleanup(async () => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}

export const benchmarkTokenLatency: Scenario = async (ctx, scale) => {
  const count = Math.ceil(500 * scale);
  await ctx.startWorker(await startTimestampApi(ctx, count));
  const delays: number[] = [];
  for await (const event of (await ctx.startTurn(ctx.createId('tokens'), 0)).events()) {
    if (event.type !== 'text') continue;
    for (const sentAt of event.text.trim().split(' ')) delays.push(getNow() - Number(sentAt));
  }
  assert.equal(delays.length, count);
  printResult(`API to a viewer in another process, ${count} tokens`, formatLatencies(delays));
};

export const benchmarkApprovalLatency: Scenario = async (ctx, scale) => {
  const worker = await ctx.startWorker(await ctx.startApi());
  const delays: number[] = [];
  while (delays.length < 50 * scale) {
    const id = ctx.createId(delays.length);
    const turn = await ctx.startTurn(id, 1, { gated: true });
    let approvedAt = NaN;
    for await (const event of turn.events()) {
      if (event.type !== 'approval') continue;
      // Let the workflow become idle, as it would be by the time that a user approves.
      await sleep(100);
      approvedAt = getNow();
      await ctx.longturn.conversation(id).approve(event);
    }
    delays.push((await worker.call('getToolStartTime', id))! - approvedAt);
  }
  printResult(`approve() called to the tool running, ${delays.length} times`, formatLatencies(delays));
};
