import { randomUUID } from 'node:crypto';
import { readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { defineAgent, defineTool } from 'longturn';
import { bash, unsandboxed } from 'longturn/tools';
import { createWorker } from 'longturn/worker';
import { z } from 'zod';
import { CONTENT_MARKER, REJECTED_MARKER, appendAuditRecord, getSeededRandom } from './shared.js';

const { auditLog, disk, isRolledBack } = JSON.parse(process.argv[2]);
process.on('disconnect', () => process.exit());

// One restart in three gets an empty disk. The others find what the killed process left.
if (Math.random() < 1 / 3) rmSync(disk, { recursive: true, force: true, maxRetries: 5 });

// The run can ask for the next tool call to block the event loop.
let blockMs = 0;
process.on('message', (message) => ({ blockMs } = message));

function blockIfRequested() {
  if (blockMs === 0) return;
  const from = Date.now();
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, blockMs);
  blockMs = 0;
  appendAuditRecord(auditLog, { type: 'blocked', pid: process.pid, from });
}

function createTool(name, durationMs, options) {
  return defineTool({
    name,
    // The schema removes a field that the model sends, and adds one that differs at each parse.
    input: z.object({ note: z.string(), reference: z.string().default(randomUUID) }),
    async run(input, { conversation, call, idempotencyKey }) {
      appendAuditRecord(auditLog, {
        type: 'effect',
        tool: name,
        conversation,
        call,
        input,
        idempotencyKey,
        pid: process.pid,
      });
      if (!options?.local) blockIfRequested();
      await sleep(durationMs);
      const marker = getSeededRandom(conversation, name, input.note) < 0.1 ? REJECTED_MARKER : '';
      // Include the API key in the result, to test redaction.
      return `${CONTENT_MARKER} ${name} ran ${call} with ${process.env.ANTHROPIC_API_KEY} ${marker}`;
    },
    ...options,
  });
}

/** `bash`, which first logs the files that it finds. */
function createShell() {
  const shell = bash({ root: disk, executor: unsandboxed(), approval: false });
  function run(input, toolCall) {
    const { conversation, conversationKey, call, idempotencyKey } = toolCall;
    const directory = join(disk, conversationKey);
    const paths = readdirSync(directory, { recursive: true }).filter((path) =>
      statSync(join(directory, path)).isFile(),
    );
    const files = Object.fromEntries(paths.map((path) => [path, readFileSync(join(directory, path), 'utf8')]));
    const record = { type: 'effect', tool: 'bash', conversation, call, input, idempotencyKey, pid: process.pid };
    appendAuditRecord(auditLog, { ...record, disk, files });
    return shell.run(input, toolCall);
  }
  return { ...shell, run };
}

const agent = defineAgent({
  name: 'chaos',
  model: 'claude-opus-5-5',
  system: `${CONTENT_MARKER} prompt`,
  // Identifies the sending process in the mock API's request log.
  metadata: { user_id: String(process.pid) },
  tools: [
    createTool('look', 200, { idempotent: true }),
    createTool('charge', 800),
    createTool('stamp', 100, { local: true }),
    createTool('wire', 300, { approval: true }),
    createTool('payout', 300, {
      approval: {
        role: 'finance',
        quorum: 2,
        summary: ({ note }) => `Pay out ${note}`,
        timeout: '15s',
        remindEvery: '2s',
        escalate: { after: 500, role: 'director' },
      },
    }),
    createShell(),
    { type: 'web_search_20260209', name: 'web_search' },
  ],
});

// A rolled-back worker runs a build from before this agent existed.
const worker = await createWorker({
  agents: [isRolledBack ? defineAgent({ name: 'older', model: 'claude-opus-5-5' }) : agent],
});
process.send('ready');
await worker.run();
process.exit();
