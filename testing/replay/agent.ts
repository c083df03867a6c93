import { getApprovalOptions } from '../../agent/approval.js';
import { defineAgent } from '../../agent/define-agent.js';
import { createTool, type Agent, type Tool } from '../../agent/types.js';
import { LongturnError } from '../../protocol/errors.js';
import type { Entry } from '../../protocol/journal/entries.js';
import type { Export } from '../../protocol/journal/export.js';
import { getToolKeyFromLabel, getCallKind, getToolKey } from '../../protocol/messages/definition.js';

const NO_LIMIT = Number.MAX_SAFE_INTEGER;

/**
 * The agent that a replay runs. Its tools have no `run`, so a call goes through validation and approval and
 * then waits for its recorded result. Without `userAgent`, it reproduces that agent's decisions from the export.
 */
export class ReplayAgent {
  readonly agent: { -readonly [Key in keyof Agent]: Agent[Key] };
  readonly #tools = new Map<string, Tool>();
  readonly #liveToolKeys: Set<string>;

  constructor(
    { agent: name, entries }: Export,
    readonly userAgent: Agent | undefined,
    liveToolNames: readonly string[],
  ) {
    this.#liveToolKeys = new Set(liveToolNames.map((tool) => getRunnableToolKey(userAgent, tool)));
    const pinnedDefinitions = entries.filter((entry) => entry.type === 'pin').map(({ content }) => content);
    const baseAgent = userAgent ?? createUnlimitedAgent(name);
    this.agent = {
      ...baseAgent,
      name,
      definition: pinnedDefinitions[0] ?? baseAgent.definition,
      tools: this.#tools,
      mcpTokens: {},
      // The export records each pinned definition, and each stop at a budget.
      getSystem: undefined,
      toolConditions: new Map(),
      budgets: [],
      // No timer fires: the export records where a deadline stopped a turn.
      limits: { ...baseAgent.limits, duration: undefined },
    };
    for (const definition of pinnedDefinitions.flatMap(({ tools = [] }) => tools)) {
      if (getCallKind(definition) === 'server') continue;
      this.#tools.set(getToolKey(definition), createTool({ definition, parse: (input) => input }));
    }
  }

  /** Whether `userAgent` defines the tool `label`, and so validates its input and decides on its approval. */
  hasUserTool(label: string): boolean {
    return this.userAgent?.tools.has(getToolKeyFromLabel(label)) ?? false;
  }

  /** Configures the call's tool for `expected`, the next recorded entry. */
  prepareCall(expected: Entry & { tool: string }): void {
    const key = getToolKeyFromLabel(expected.tool);
    const tool = this.userAgent?.tools.get(key);
    if (!tool) {
      const { roles = [], quorum } = ('request' in expected && expected.request) || {};
      const approval = expected.type === 'waiting' &&
        expected.reason === 'approval' && { role: roles.length > 0 && roles, quorum };
      const stubTool = this.#tools.get(key);
      if (stubTool) this.#tools.set(key, { ...stubTool, approval });
      return;
    }
    const didRun = expected.type === 'threw' || (expected.type === 'result' && expected.outcome === 'ran');
    const shouldRun = didRun && this.#liveToolKeys.has(key);
    const { when, role, quorum, escalate } = getApprovalOptions(tool);
    this.#tools.set(key, {
      ...tool,
      // No timer fires: the export records each timeout and escalation.
      approval: { when, role, quorum, escalate: escalate && { ...escalate, after: '365 days' } },
      run: shouldRun ? tool.run : undefined,
      close: this.#liveToolKeys.has(key) ? tool.close : undefined,
      job: undefined,
      // An export has no file content, so a live tool starts with an empty directory.
      managedWorkspace: undefined,
      // Without `run`, `timeout` would limit the wait for the recorded result.
      timeout: shouldRun ? tool.timeout : undefined,
      // Calls run serially, in their recorded order.
      lane: undefined,
    });
  }

  /**
   * Without `userAgent`, configures the agent to handle a reply as recorded. `move` is the stored next action
   * (`squeeze`: force a compaction; `correct`: request valid output). `end` is the `end` entry that followed, if any.
   */
  prepareReply({ move, full }: Entry<'reply'>, end: Entry<'end'> | undefined): void {
    if (this.userAgent) return;
    this.agent.autoCompact = full ?? move === 'squeeze';
    this.agent.limits = { ...this.agent.limits, recoveries: move === 'stop' ? 0 : NO_LIMIT };
    const { output, error } = end?.content ?? {};
    const outputError = new Error(error?.message.replace(/^.*?: /s, ''));
    if (move === 'correct' || end?.ending.stopReason === 'invalid_output') {
      this.agent.parseOutput = () => Promise.reject(outputError);
    } else {
      this.agent.parseOutput = output === undefined ? undefined : async () => output;
    }
  }
}

/** Creates an agent without limits, since the export records where each turn stopped. */
function createUnlimitedAgent(name: string): Agent {
  const limits = { steps: NO_LIMIT, pauses: NO_LIMIT, tokens: NO_LIMIT, usd: NO_LIMIT };
  return defineAgent({ name, model: 'unknown', limits });
}

export function getRunnableToolKey(agent: Agent | undefined, name: string): string {
  if (!agent) {
    throw new LongturnError(
      'invalid_input',
      `Running tool "${name}" requires the agent that defines it (--agent FILE).`,
    );
  }
  const runnableKeys = [...agent.tools].flatMap(([key, { run }]) => (run ? key : []));
  const key = runnableKeys.find((candidate) => candidate === name || candidate === `${name}.`);
  if (key) return key;
  const names = runnableKeys.map((candidate) => candidate.replace(/\.$/, '')).join(', ');
  const hint = names ? `Use one of: ${names}.` : 'None of its tools defines `run`.';
  throw new LongturnError('invalid_input', `Agent "${agent.name}" has no tool "${name}" that can be run. ${hint}`);
}
