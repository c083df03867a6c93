import { msToNumber } from '../protocol/duration.js';
import { getCallKind, getToolKey } from '../protocol/messages/definition.js';
import { checkOptions, type OptionNames } from '../protocol/options.js';
import { APPROVAL_OPTION_NAMES, findApprovalError, getApprovalOptions } from './approval.js';
import { findDurationError } from './duration.js';
import { toDefinitionError } from './schema.js';
import type { Retry, Tool, ToolOptions } from './types.js';

// Kept short: a local activity delays signals, and Temporal starts to heartbeat the workflow task after 8 s.
export const LOCAL_TIMEOUT_MS = 5000;

// A job runs as a workflow and not as an activity, so only these options have an effect on it.
export const AGENT_TOOL_OPTION_NAMES = {
  isEnabled: true,
  approval: true,
  readOnly: true,
  onError: true,
  lane: true,
} as const;
export const WORKFLOW_TOOL_OPTION_NAMES = { ...AGENT_TOOL_OPTION_NAMES, timeout: true } as const;
const SLEEP_TOOL_OPTION_NAMES = { approval: true, readOnly: true, lane: true } as const;

export const TOOL_OPTION_NAMES: OptionNames<ToolOptions> = {
  ...WORKFLOW_TOOL_OPTION_NAMES,
  idempotent: true,
  retry: true,
  local: true,
  taskQueue: true,
  onUnknown: true,
};

export const RETRY_OPTION_NAMES: OptionNames<Retry> = {
  maximumAttempts: true,
  initialInterval: true,
  backoffCoefficient: true,
  maximumInterval: true,
};

export const TOOL_OPTIONS = Object.keys(TOOL_OPTION_NAMES);

const TOOL_KEYS = [
  'definition',
  'parseContext',
  'parse',
  'run',
  'job',
  'close',
  'secrets',
  'managedWorkspace',
] satisfies (keyof Tool)[];

function mayNeedApproval(tool: Tool): boolean {
  return getApprovalOptions(tool).when !== false;
}

/** Throws `invalid_definition` if an option is invalid, has no effect or conflicts with another. */
export function checkTool<Input, C>(typedTool: Tool<Input, C>): void {
  const tool = typedTool as Tool;
  const { definition } = tool;
  const { name } = definition as { name?: unknown };
  if (!definition.type?.includes('toolset') && (typeof name !== 'string' || !/^[\w-]{1,128}$/.test(name))) {
    throw toDefinitionError(`Invalid tool name ${JSON.stringify(name)}. Use 1 to 128 letters, digits, _ or -.`);
  }
  const owner = `tool "${name ?? getToolKey(definition)}"`;
  if (typeof tool.retry === 'object')
    checkOptions(`The \`retry\` of ${owner}`, tool.retry, RETRY_OPTION_NAMES, 'invalid_definition');
  if (typeof tool.approval === 'object')
    checkOptions(`The \`approval\` of ${owner}`, tool.approval, APPROVAL_OPTION_NAMES, 'invalid_definition');
  const validators = [
    findFieldError,
    findJobError,
    findOptionError,
    findApprovalError,
    findTimeoutError,
    findCallerError,
  ];
  const error = validators.reduce<string | undefined>((first, validate) => first ?? validate(tool), undefined);
  if (error) throw toDefinitionError(`Tool "${name ?? getToolKey(definition)}" ${error}`);
}

/** Rejects unknown fields, so that a misspelt `approval` cannot let a tool run without approval. */
function findFieldError(tool: Tool): string | undefined {
  if (getCallKind(tool.definition) === 'server')
    return "runs on Anthropic's servers, where no option applies. Put its definition directly in `tools`, with `isEnabled` as a field if it needs one.";
  // API fields (JSON values with snake-case names) are not validated, so that a new one needs no release.
  const isNonApiField = ([key, value]: [string, unknown]) => typeof value === 'function' || /[A-Z]|ap+rov/.test(key);
  const unknownKey =
    Object.keys(tool).find((key) => ![...TOOL_OPTIONS, ...TOOL_KEYS].some((knownName) => knownName === key)) ??
    Object.entries(tool.definition).find(isNonApiField)?.[0];
  return (
    unknownKey &&
    `has the unknown option \`${unknownKey}\`. Use \`input\`, \`run\` or one of: ${TOOL_OPTIONS.join(', ')}.`
  );
}

function findJobError(tool: Tool): string | undefined {
  if (!tool.job) return undefined;
  const [factory, supportedNames] =
    'agent' in tool.job
      ? ['agentTool()', AGENT_TOOL_OPTION_NAMES]
      : 'maxMs' in tool.job
        ? ['sleepTool()', SLEEP_TOOL_OPTION_NAMES]
        : ['workflowTool()', WORKFLOW_TOOL_OPTION_NAMES];
  const option = TOOL_OPTIONS.find((name) => Reflect.get(tool, name) !== undefined && !(name in supportedNames));
  const hint = option === 'taskQueue' && 'workflowType' in tool.job ? `Pass it to ${factory}` : 'Remove it';
  return option && `is from ${factory}, so configuring \`${option}\` has no effect. ${hint}.`;
}

function findOptionError({ run, approval, retry, idempotent, readOnly, local, taskQueue, onError, onUnknown }: Tool) {
  if (run !== undefined && typeof run !== 'function') return 'has a `run` that is not a function.';
  const isBooleanOrPredicate = (value: unknown) => ['undefined', 'boolean', 'function'].includes(typeof value);
  if (!isBooleanOrPredicate(typeof approval === 'object' ? approval.when : approval)) {
    return 'has an `approval` that is not true, a predicate or an object such as { when, timeout }.';
  }
  if (![idempotent, local].every((flag) => flag === undefined || typeof flag === 'boolean'))
    return 'needs `idempotent` and `local` to be true or false.';
  if (!isBooleanOrPredicate(readOnly)) return 'has a `readOnly` that is not true, false or a predicate.';
  if (retry !== undefined && !run) return 'has `retry` but no `run` to retry. Remove `retry`.';
  if (retry !== undefined && !idempotent && readOnly !== true)
    return 'has `retry` but is not idempotent. Set idempotent: true if it is safe to run twice.';
  const { maximumAttempts = 1, backoffCoefficient = 1 } =
    typeof retry === 'object' ? { ...retry } : { maximumAttempts: retry };
  if (!(maximumAttempts >= 1 && backoffCoefficient >= 1))
    return 'needs `retry` to allow 1 attempt or more, with a backoffCoefficient of 1 or more.';
  if (local && taskQueue) return 'is `local` and has a `taskQueue`. Remove one.';
  if (![undefined, 'report', 'fail'].includes(onError)) return "needs onError to be 'report' or 'fail'.";
  return [undefined, 'wait', 'report'].includes(onUnknown) ? undefined : "needs onUnknown to be 'wait' or 'report'.";
}

function findTimeoutError({ retry, timeout, local }: Tool): string | undefined {
  const intervals = typeof retry === 'object' ? [retry?.initialInterval, retry?.maximumInterval] : [];
  const error = [timeout, ...intervals].map(findDurationError).find(Boolean);
  if (error) return error;
  if (!local || msToNumber(timeout ?? 0) <= 6 * LOCAL_TIMEOUT_MS) return undefined;
  return 'is `local` with a `timeout` over 30 s, which would delay approvals and interrupts. Remove `local`.';
}

function findCallerError(tool: Tool): string | undefined {
  const { definition } = tool;
  const callers = ('allowed_callers' in definition && definition.allowed_callers) || [];
  if (callers.every((caller) => caller === 'direct')) return undefined;
  if ('strict' in definition && definition.strict) return 'is `strict`, so code execution cannot call it. Remove one.';
  if (!mayNeedApproval(tool) && tool.run) return undefined;
  const reason = mayNeedApproval(tool) ? 'needs approval' : 'gets its result from outside';
  return `${reason}, but code execution may call it and times out after about four minutes. Set allowed_callers: ['direct'].`;
}
