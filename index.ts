export { defineAgent, type AgentSpec } from './agent/define-agent.js';
export { defineTool, type ToolSpec } from './agent/define-tool.js';
export { agentTool, workflowTool } from './agent/job-tools.js';
export { configureTool } from './agent/sdk-tools.js';
export type { JsonSchema, Schema } from './agent/schema.js';
export type {
  Agent,
  ApprovalOptions,
  Budget,
  Context,
  ContextFunction,
  Policy,
  Retry,
  Tool,
  ToolCall,
  ToolOptions,
  ToolRunCall,
} from './agent/types.js';
export type { BudgetStatus } from './protocol/budgets.js';
export { LongturnError, type ErrorCode } from './protocol/errors.js';
export type { ConversationEvent, HookEvent } from './protocol/journal/events.js';
export { DEFAULT_LIMITS, type Limits } from './protocol/limits.js';
export type { ErrorKind, Status, TurnError } from './protocol/outcome.js';
export { DEFAULT_PRICES, type Price, type Prices } from './protocol/prices.js';
export type { Usage } from './protocol/usage.js';
