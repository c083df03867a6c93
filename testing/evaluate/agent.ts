import type { BetaToolUnion } from '@anthropic-ai/sdk/resources/beta';
import { dependsOnContext, resolveDefinition } from '../../agent/contextual-definition.js';
import { toDefinitionError } from '../../agent/schema.js';
import { createTool, type Agent, type Context, type Policy, type Tool } from '../../agent/types.js';
import type { Export } from '../../protocol/journal/export.js';
import { getCallKind, getToolKey } from '../../protocol/messages/definition.js';
import { listConnectorTools } from './connector-tools.js';

/** The server tools that change nothing outside their request and its container. */
const SAFE_SERVER_TOOL_TYPES = /^(web_search|web_fetch|code_execution|tool_search_tool|advisor)_/;

/** Throws if the API would run a tool of `agent` that is not known to be free of side effects. */
export function checkServerTools({ name, definition }: Agent): void {
  for (const tool of definition.tools ?? []) {
    if (getCallKind(tool) !== 'server' || tool.type === 'mcp_toolset' || SAFE_SERVER_TOOL_TYPES.test(tool.type!))
      continue;
    throw toDefinitionError(
      `Agent "${name}" has the server tool ${tool.type}, which may have side effects. Evaluate the agent without it.`,
    );
  }
}

/**
 * The agent that an evaluation runs. Its tools are built from an allowlist of fields and have no `run` or `job`, so a
 * call is validated, checked by the policy, and then waits for the evaluation to give it a result.
 */
export class EvaluationAgent {
  readonly agent: { -readonly [Key in keyof Agent]: Agent[Key] };
  readonly #tools = new Map<string, Tool>();

  static async create(
    userAgent: Agent,
    recorded: Pick<Export, 'id' | 'entries'>,
    context: Context,
  ): Promise<EvaluationAgent> {
    const evaluationAgent = new EvaluationAgent(userAgent, recorded);
    await evaluationAgent.applyContext(context);
    return evaluationAgent;
  }

  private constructor(
    readonly userAgent: Agent,
    private readonly recorded: Pick<Export, 'id' | 'entries'>,
  ) {
    this.agent = {
      ...userAgent,
      // The engine must not evaluate these, since its pin would bring an MCP server back.
      getSystem: undefined,
      toolConditions: new Map(),
      tools: this.#tools,
      mcpTokens: {},
      // Budgets count production's spending, and `maxUsd` limits an evaluation's.
      budgets: [],
      // Wall time in an evaluation is unrelated to that in production.
      limits: { ...userAgent.limits, duration: undefined },
      policy: userAgent.policy && this.#checkPolicy,
    };
  }

  /** Sets the agent's definition and tools to those of `context`. */
  async applyContext(context: Context): Promise<void> {
    const { userAgent, recorded } = this;
    const resolved = dependsOnContext(userAgent) ? await resolveDefinition(userAgent, context) : userAgent.definition;
    const { mcp_servers: _servers, container, tools: userTools = [], ...parameters } = resolved;
    const tools = userTools.flatMap((tool): BetaToolUnion[] =>
      tool.type === 'mcp_toolset' ? listConnectorTools(tool, recorded.entries) : [tool],
    );
    for (const definition of tools) {
      if (getCallKind(definition) !== 'server' && !definition.type?.startsWith('wait_'))
        this.#tools.set(getToolKey(definition), this.#createStubTool(definition));
    }
    this.agent.definition = {
      ...parameters,
      tools: tools.length > 0 ? tools : undefined,
      // A container that is named by its id may hold production's files.
      container: container && typeof container === 'object' ? { ...container, id: undefined } : undefined,
    };
  }

  /** Nobody approves calls here: a recorded result already reflects the recorded decision. */
  readonly #checkPolicy: Policy<unknown> = async (call) => {
    const decision = await this.userAgent.policy!({ ...call, conversation: this.recorded.id });
    return decision === 'forbid' ? decision : undefined;
  };

  /** Runs `callback` with the tool `key` able to run, for the calls that its `readOnly` says have no side effect. */
  async withReadOnlyTool<Result>(key: string, callback: () => Promise<Result>): Promise<Result> {
    const [tool, stubTool] = [this.userAgent.tools.get(key), this.#tools.get(key)];
    // An export has no files, so a tool that reads the conversation's workspace would give wrong results.
    if (!tool?.run || !tool.readOnly || tool.job || tool.managedWorkspace || !stubTool) return callback();
    const { readOnly, timeout } = tool;
    const conversation = this.recorded.id;
    this.#tools.set(key, {
      ...stubTool,
      timeout,
      idempotent: true,
      // A call that needs approval waits, as does one whose predicate throws, and nobody ever approves it.
      approval: async (input, call) =>
        (typeof readOnly === 'function' ? await readOnly(input, { ...call, conversation }) : readOnly) !== true,
      run: (input, call) => tool.run!(input, { ...call, conversation }),
    });
    return callback().finally(() => this.#tools.set(key, stubTool));
  }

  #createStubTool(definition: BetaToolUnion): Tool {
    const tool = this.userAgent.tools.get(getToolKey(definition));
    return createTool({
      definition,
      parse: (input, toolUse) => (tool ? tool.parse(input, toolUse) : input),
      parseContext: tool?.parseContext?.bind(tool),
    });
  }
}
