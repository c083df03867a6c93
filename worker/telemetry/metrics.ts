import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { Runtime, ToolRun } from '../../activities/runtime.js';
import { LongturnError, getErrorMessage } from '../../protocol/errors.js';
import type { EntryMetadata } from '../../protocol/journal/entries.js';
import { getToolKeyFromLabel } from '../../protocol/messages/definition.js';
import type { Usage } from '../../protocol/usage.js';
import type { ConversationRecord } from '../../store/conversation.js';
import type { Change } from '../../store/transaction.js';
import { countWaits } from '../../store/wait-counts.js';
import type { MetricOptions } from './options.js';

const DURATION_BUCKETS_SECONDS = [0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600];
const TOKEN_TYPES = {
  input: 'input_tokens',
  output: 'output_tokens',
  cache_read: 'cache_read_input_tokens',
  cache_write: 'cache_creation_input_tokens',
} as const;

function createInstruments({ journal }: Runtime, taskQueue: string) {
  const createCounter = (name: string, help: string, ...labelNames: string[]) =>
    new Counter({ name: `longturn_${name}_total`, help, labelNames: ['agent', ...labelNames], registers: [] });
  const createHistogram = (name: string, help: string, ...labels: string[]) =>
    new Histogram({
      name: `longturn_${name}_seconds`,
      help,
      labelNames: ['agent', ...labels],
      buckets: DURATION_BUCKETS_SECONDS,
      registers: [],
    });
  return {
    tokens: createCounter('tokens', 'Tokens used.', 'model', 'type'),
    costUsd: createCounter('cost_usd', 'Dollars spent on models that have a price.', 'model'),
    errors: createCounter('errors', 'Failed attempts, whether or not they were retried.', 'kind'),
    turns: createCounter('turns', 'Turns that ended.', 'status', 'kind'),
    modelCallDuration: createHistogram('model_call_duration', 'From a request to its whole reply.', 'model'),
    toolDuration: createHistogram('tool_duration', 'Duration of one tool attempt.', 'tool', 'outcome'),
    waitingCalls: new Gauge({
      name: 'longturn_waiting_calls',
      help: 'Calls that wait now, on the whole task queue: each of its workers reports the same.',
      labelNames: ['agent', 'reason'],
      registers: [],
      async collect() {
        // Ignore read errors, so that the other metrics can be scraped while the database is down.
        const counts = await countWaits(journal, taskQueue).catch(() => []);
        this.reset();
        for (const { agent, reason, count } of counts) this.set({ agent, reason }, count);
      },
    }),
  };
}

/** Label values come only from agent definitions, so model output cannot create new time series. */
export class Metrics {
  readonly #instruments;
  #server?: Server;

  static async open(options: MetricOptions, runtime: Runtime, taskQueue: string): Promise<Metrics> {
    const { registry = new Registry(), port, host } = options;
    const metrics = new Metrics(runtime, taskQueue, registry);
    try {
      if (port !== undefined)
        await once((metrics.#server = createMetricsServer(registry).listen(port, host).unref()), 'listening');
      return metrics;
    } catch (error) {
      metrics.close();
      const message = `Cannot serve metrics on ${host}:${port} (${getErrorMessage(error)}). Choose another LONGTURN_METRICS_PORT.`;
      throw new LongturnError('invalid_input', message);
    }
  }

  private constructor(
    private readonly runtime: Runtime,
    private readonly taskQueue: string,
    private readonly registry: Registry,
  ) {
    this.#instruments = createInstruments(runtime, taskQueue);
    for (const instrument of Object.values(this.#instruments)) registry.registerMetric(instrument);
    runtime.journal.onCommit.add(this.#onCommit);
  }

  countTurn({ agent }: ConversationRecord, { ending: { status, kind } }: EntryMetadata<'end'>): void {
    this.#instruments.turns.inc({ agent, status, kind: kind ?? '' });
    // `timeTool` has already counted tool errors.
    if (status === 'failed' && kind !== 'tool') this.#instruments.errors.inc({ agent, kind });
  }

  async timeTool({ conversation: { agent }, call }: ToolRun, run: () => Promise<unknown>): Promise<unknown> {
    const tool = getToolKeyFromLabel(call.tool).replace(/\.$/, '');
    const stopTimer = this.#instruments.toolDuration.startTimer({ agent, tool });
    try {
      const result = await run();
      stopTimer({ outcome: 'ok' });
      return result;
    } catch (error) {
      stopTimer({ outcome: 'error' });
      this.#instruments.errors.inc({ agent, kind: 'tool' });
      throw error;
    }
  }

  close(): void {
    this.runtime.journal.onCommit.delete(this.#onCommit);
    const ownMetrics: unknown[] = Object.values(this.#instruments);
    for (const metric of this.registry.getMetricsAsArray())
      if (ownMetrics.includes(metric)) this.registry.removeSingleMetric(metric.name);
    this.#server?.close().closeAllConnections();
  }

  readonly #onCommit = ({ conversation: { agent, taskQueue }, state, entries }: Change): void => {
    if (taskQueue !== this.taskQueue) return;
    const { modelCallDuration, errors } = this.#instruments;
    const labels = { agent, model: state.pin?.model ?? '' };
    for (const entry of entries) {
      if ('usageByModel' in entry && entry.usageByModel) this.#recordUsage(labels, entry.usage);
      if (entry.type === 'reply') modelCallDuration.observe(labels, (entry.at - entry.startedAt) / 1000);
      if (entry.type === 'retrying' && !entry.call) errors.inc({ agent, kind: entry.content.kind });
    }
  };

  #recordUsage(labels: { agent: string; model: string }, usage: Usage): void {
    const { tokens, costUsd } = this.#instruments;
    for (const [type, field] of Object.entries(TOKEN_TYPES)) tokens.inc({ ...labels, type }, usage[field]);
    costUsd.inc(labels, usage.usd ?? 0);
  }
}

function createMetricsServer(registry: Registry): Server {
  return createServer((request, response) => {
    if (request.url?.split('?')[0] !== '/metrics') return void response.writeHead(404).end();
    registry.metrics().then(
      (text) => response.writeHead(200, { 'content-type': registry.contentType }).end(text),
      () => response.writeHead(500).end(),
    );
  });
}
