import type { Duration, Logger } from '@temporalio/common';
import type { WorkerOptions as TemporalWorkerOptions } from '@temporalio/worker';
import type { BatchSettings } from '../activities/batch/context.js';
import type { ModelClient } from '../activities/runtime.js';
import { RETRY_OPTION_NAMES } from '../agent/check-tool.js';
import type { Agent, Context, ContextFunction, Retry } from '../agent/types.js';
import type { HookEvent } from '../protocol/journal/events.js';
import { checkOptions, type OptionNames } from '../protocol/options.js';
import type { Settings } from '../store/settings.js';
import type { ModelCallLimits } from './model-queue.js';
import type { TelemetryOptions } from './telemetry/options.js';
import { LongturnError } from '../protocol/errors.js';
import { type Platform, PLATFORM_NAMES } from '../protocol/messages/models.js';

/** The options shared by `createWorker` and `longturnPlugin`. */
export interface ServiceOptions
  extends TelemetryOptions, Pick<Settings, 'store' | 'encryptionKeys' | 'fileStore' | 'apiKey'> {
  /** The agents to serve. Their sub-agents are included automatically. */
  agents: readonly Agent[];
  /**
   * Any of the SDK's clients, or a function that returns the client for a conversation's context. Default: one made from
   * `ANTHROPIC_API_KEY` and `ANTHROPIC_BASE_URL`.
   */
  anthropic?: ModelClient | ContextFunction<Context, ModelClient>;
  /** The platform behind a gateway. Default: detected from `anthropic`, and from the format of each model id. */
  platform?: Platform;
  /**
   * Called at least once for each call that waits for a person, each decision, each turn end and each new failure
   * group. If it throws or exceeds 30 s, it is retried. It never blocks a conversation.
   */
  onEvent?(event: HookEvent): unknown;
  /**
   * Names the deployed code, such as by its commit. Each step and failure records it. Default: `LONGTURN_BUILD`,
   * Temporal's build id if you set one, or else a digest of the agents' definitions and their tools' `run` functions.
   */
  build?: string;
  /** The retry policy for transient model call errors. Default: 30 attempts, with backoff from 0.5 s to 1 min. */
  retry?: Retry;
  /** Limits on model calls only, not tools. Use the same values on all workers of a task queue. Default: none. */
  modelCalls?: ModelCallLimits;
  /** Receives Longturn's log messages. Default: the logger of Temporal's `Runtime`. */
  logger?: Logger;
  /** The size limit of the in-memory transcript cache. Default: 256 MB. */
  cacheBytes?: number;
  /**
   * How long a shutdown lets running work finish. Default: 25 s for work that another worker can repeat, and for a tool
   * that is not idempotent, its own `timeout`. If set, it bounds those tools too, and their outcome is then unknown.
   */
  drainTime?: Duration;
  /** How requests are grouped into Message Batches. */
  batches?: BatchSettings;
}

export interface WorkerOptions extends ServiceOptions, Settings {
  /** Passed to Temporal's `Worker.create`, over Longturn's defaults: slots, rate limits, versioning, interceptors, workflows. */
  temporal?: Partial<Omit<TemporalWorkerOptions, 'taskQueue' | 'namespace'>>;
}

export const SERVICE_OPTION_NAMES: OptionNames<ServiceOptions> = {
  agents: true,
  anthropic: true,
  platform: true,
  onEvent: true,
  build: true,
  retry: true,
  modelCalls: true,
  logger: true,
  cacheBytes: true,
  drainTime: true,
  batches: true,
  traces: true,
  metrics: true,
  store: true,
  encryptionKeys: true,
  fileStore: true,
  apiKey: true,
};

/** Rejects unknown keys in the nested option objects, and an unknown `platform`. */
export function checkNestedOptions({ retry, modelCalls, batches, traces, metrics, platform }: ServiceOptions): void {
  if (platform !== undefined && !PLATFORM_NAMES.includes(platform))
    throw new LongturnError(
      'invalid_input',
      `\`platform\` must be one of ${PLATFORM_NAMES.join(', ')}; got ${platform}.`,
    );
  checkOptions('`retry`', retry, RETRY_OPTION_NAMES);
  checkOptions('`modelCalls`', modelCalls, { concurrent: true, perSecond: true });
  checkOptions('`batches`', batches, {
    linger: true,
    poll: true,
    lease: true,
    maxRequests: true,
    maxBytes: true,
    maxDirect: true,
  });
  if (typeof traces === 'object') checkOptions('`traces`', traces, { exporter: true, content: true });
  if (metrics !== false) checkOptions('`metrics`', metrics, { port: true, host: true, registry: true });
}
