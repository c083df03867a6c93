import { createHash } from 'node:crypto';
import type { Worker } from '@temporalio/worker';
import { toDeployedDefinition } from '../agent/contextual-definition.js';
import type { Agent } from '../agent/types.js';
import { checkName } from '../store/conversation.js';

/** The start of the `buildId` that Temporal's SDK generates, which is the same for all of a user's deploys. */
const DEFAULT_BUILD_ID_PREFIX = '@temporalio/worker@';

/** Returns a function that gives the build to record with each step and failure, once Temporal's worker exists. */
export function createBuildResolver(
  build: string | undefined = process.env.LONGTURN_BUILD || undefined,
  agents: Iterable<Agent>,
): (worker?: Worker) => string {
  if (build !== undefined) checkName('`build` (LONGTURN_BUILD)', build);
  const sources = [...agents].map((agent) => [
    toDeployedDefinition(agent),
    [...agent.tools.values()].map(({ run }) => String(run)),
  ]);
  const codeDigest = createHash('sha256').update(JSON.stringify(sources)).digest('hex').slice(0, 12);
  return (worker) => {
    const buildId = worker?.options.workerDeploymentOptions?.version.buildId ?? worker?.options.buildId;
    return build ?? (buildId && !buildId.startsWith(DEFAULT_BUILD_ID_PREFIX) ? buildId : codeDigest);
  };
}
