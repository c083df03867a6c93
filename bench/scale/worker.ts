// The worker of the scale benchmarks, in a process of its own, with default settings.
import { DefaultLogger, Runtime } from '@temporalio/worker';
import { defineAgent, defineTool } from 'longturn';
import { bash, sleepTool, unsandboxed } from 'longturn/tools';
import { createWorker, type WorkerOptions } from 'longturn/worker';
import { z } from 'zod';
import { MODEL, TOOL } from '../api/script.js';
import { serveMethods } from '../child-process.js';
import { getLogPage } from '../tool-result.js';
import { getNow } from './measure.js';

Runtime.install({ logger: new DefaultLogger('ERROR') });

const toolStartTimes = new Map<string, number>();
const samples: { step: number; at: number; rss: number; heap: number }[] = [];

const tool = defineTool({
  ...TOOL,
  input: z.object({ page: z.number() }),
  context: z.object({ resultKB: z.number().default(1), gated: z.boolean().optional() }),
  approval: (_input, { context }) => context.gated === true,
  run({ page }, { conversation, context }) {
    toolStartTimes.set(conversation, getNow());
    if (page % 50 === 0)
      samples.push({ step: page, at: getNow(), rss: process.memoryUsage.rss(), heap: process.memoryUsage().heapUsed });
    return getLogPage(page, context.resultKB * 1024);
  },
});

const shellOptions = { approval: false, executor: unsandboxed(), timeout: '10m' } as const;
const shellAgents = [
  defineAgent({ name: 'saved', model: MODEL, tools: [bash(shellOptions)] }),
  defineAgent({ name: 'unsaved', model: MODEL, tools: [bash({ ...shellOptions, workspace: 'unsaved' })] }),
];

const methods = {
  async startWorker(settings: Pick<WorkerOptions, 'address' | 'store' | 'taskQueue'>) {
    const agent = defineAgent({ name: 'reader', model: MODEL, tools: [tool] });
    const sleeper = defineAgent({ name: 'sleeper', model: MODEL, tools: [sleepTool()] });
    void (await createWorker({ agents: [...shellAgents, agent, sleeper], ...settings })).run();
  },
  getToolStartTime: (conversation: string) => toolStartTimes.get(conversation),
  getSamples: (_: null) => samples,
  getResourceUsage(_: null) {
    const { userCPUTime, systemCPUTime, maxRSS } = process.resourceUsage();
    return { rss: process.memoryUsage.rss(), peakRss: maxRSS * 1024, cpuMs: (userCPUTime + systemCPUTime) / 1000 };
  },
};
export type WorkerMethods = typeof methods;

serveMethods(methods);
