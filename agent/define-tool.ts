import type { BetaTool } from '@anthropic-ai/sdk/resources/beta';
import { checkSpecFields, pickOptions, type OptionNames } from '../protocol/options.js';
import { checkTool, TOOL_OPTION_NAMES } from './check-tool.js';
import {
  toDefinitionError,
  parseWithSchema,
  toStrictSchema,
  type Schema,
  checkPatterns,
  withInputSchema,
} from './schema.js';
import { createTool, type Context, type Tool, type ToolOptions, type ToolRunCall } from './types.js';

/** `name`, `description` and the API's other tool fields are sent to the API unchanged. */
export interface ToolSpec<Input, C> extends ToolOptions<NoInfer<Input>, C>, Omit<BetaTool, 'input_schema' | 'type'> {
  /** The input schema. Omit it for a tool that takes no input. */
  input?: Schema<Input>;
  /** Types `context` for this tool, and checks it before each call. */
  context?: Schema<C>;
}

export const TOOL_FIELD_NAMES: OptionNames<Omit<ToolSpec<unknown, unknown>, keyof ToolOptions>> = {
  name: true,
  description: true,
  input: true,
  context: true,
  allowed_callers: true,
  cache_control: true,
  defer_loading: true,
  eager_input_streaming: true,
  input_examples: true,
  strict: true,
};

export function createUserTool<Input, C>(
  spec: ToolSpec<Input, C>,
  implementation: Pick<Tool<Input, C>, 'run' | 'job'>,
): Tool<Input, C> {
  const { approval, idempotent, readOnly, retry, timeout, local, taskQueue, onError, onUnknown, lane, ...otherFields } =
    spec;
  const { input = { type: 'object', properties: {} }, context, isEnabled: _isEnabled, ...apiFields } = otherFields;
  const owner = `The input of tool "${spec.name}"`;
  const definition = withInputSchema(apiFields, input);
  checkPatterns(input, owner);
  if (spec.strict) definition.input_schema = toStrictSchema(definition.input_schema, owner);
  const tool = createTool<Input, C>({
    definition,
    parse: (value) => parseWithSchema(input, value),
    parseContext: context && ((value) => parseWithSchema(context, value)),
    ...pickOptions(spec, TOOL_OPTION_NAMES),
    ...implementation,
  });
  checkTool(tool);
  return tool;
}

/**
 * A tool of your own. Without `run`, each call waits for `respond`.
 *
 * @example
 * const refund = defineTool({
 *   name: 'refund',
 *   description: 'Refund an order.',
 *   input: z.object({ order: z.string(), cents: z.number().int() }),
 *   approval: ({ cents }) => cents > 5_000,
 *   run: ({ order, cents }, { idempotencyKey }) => payments.refund(order, cents, { idempotencyKey }),
 * });
 */
export function defineTool<Input = Record<string, unknown>, C = Context>(
  spec: ToolSpec<Input, C> & {
    /** Returns text, content blocks or any JSON value. */
    run?(input: NoInfer<Input>, call: ToolRunCall<C>): unknown;
  },
): Tool<Input, C> {
  if ('input_schema' in spec) throw toDefinitionError(`Tool "${spec.name}" has \`input_schema\`. Call it \`input\`.`);
  checkSpecFields(`Tool "${spec.name}"`, spec, { ...TOOL_FIELD_NAMES, ...TOOL_OPTION_NAMES, run: true, type: true });
  const { run, ...toolSpec } = spec;
  return createUserTool(toolSpec, { run });
}
