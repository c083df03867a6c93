import type { Runtime } from '../../activities/runtime.js';
import { getErrorMessage } from '../../protocol/errors.js';
import type { Activities, ConversationRef } from '../../protocol/workflow-contract.js';
import { TurnEndReporter } from './turn-end-reporter.js';
import type { Metrics } from './metrics.js';
import { resolveMetricOptions, resolveTraceOptions, type TelemetryOptions } from './options.js';
import type { Traces } from './traces.js';

export interface Telemetry {
  runtime: Runtime;
  instrumentActivities(activities: Activities): Activities;
  close(): Promise<void>;
}

/** Returns undefined, without loading their libraries, if traces and metrics are both disabled. */
export async function openTelemetry(
  options: TelemetryOptions,
  runtime: Runtime,
  taskQueue: string,
): Promise<Telemetry | undefined> {
  const traceOptions = resolveTraceOptions(options);
  const metricOptions = resolveMetricOptions(options);
  const traces = traceOptions && (await (await import('./traces.js')).Traces.open(traceOptions, runtime));
  const metrics =
    metricOptions && (await (await import('./metrics.js')).Metrics.open(metricOptions, runtime, taskQueue));
  return traces || metrics ? createTelemetry(runtime, traces, metrics) : undefined;
}

function createTelemetry(runtime: Runtime, traces: Traces | undefined, metrics: Metrics | undefined): Telemetry {
  const { journal, log, resolveClient } = runtime;
  const reporter = new TurnEndReporter(journal, async (conversation, range) => {
    metrics?.countTurn(conversation, range.end);
    await traces?.recordTurn(conversation, range);
  });

  /** Reports pending turn ends and returns the current `TurnScope`. Only logs errors, so that no conversation fails. */
  async function reportAndGetScope(id: string) {
    try {
      const conversation = await journal.findConversation(id);
      return conversation && { conversation, previousEndSeq: await reporter.reportPending(conversation) };
    } catch (error) {
      log.warn('Could not record telemetry', { conversation: id, error: getErrorMessage(error) });
      return undefined;
    }
  }

  /** Reports turn ends after an activity. Every turn end, even one written by a client, is followed by such a call. */
  async function reportAfter<Result>(ref: ConversationRef, activityResult: Promise<Result>): Promise<Result> {
    const result = await activityResult;
    await reportAndGetScope(ref.id);
    return result;
  }

  return {
    runtime: {
      ...runtime,
      anthropic: traces?.instrumentClient(runtime.anthropic) ?? runtime.anthropic,
      resolveClient:
        resolveClient &&
        (async (context) => {
          const binding = await resolveClient(context);
          return { ...binding, anthropic: traces?.instrumentClient(binding.anthropic) ?? binding.anthropic };
        }),
      async wrapToolRun(attempt, run) {
        const runTimed = metrics ? () => metrics.timeTool(attempt, run) : run;
        const scope = traces && (await reportAndGetScope(attempt.conversation.id));
        return scope ? traces.traceTool(scope, attempt, runTimed) : runTimed();
      },
    },
    instrumentActivities: (activities) => ({
      ...activities,
      async longturnCallModel(ref) {
        const scope = traces && (await reportAndGetScope(ref.id));
        const callModel = () => activities.longturnCallModel(ref);
        return reportAfter(ref, scope ? traces.runInModelCallSpan(scope, callModel) : callModel());
      },
      longturnFailTurn: (ref, failure) => reportAfter(ref, activities.longturnFailTurn(ref, failure)),
      longturnInterrupt: (ref) => reportAfter(ref, activities.longturnInterrupt(ref)),
    }),
    close: async () => void (await Promise.allSettled([traces?.close(), metrics?.close()])),
  };
}
