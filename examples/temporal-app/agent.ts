import { defineAgent, defineTool } from 'longturn';
import { z } from 'zod';

const grantCredit = defineTool({
  name: 'grant_credit',
  description: 'Give the customer store credit for this order.',
  input: z.object({ cents: z.number().int().positive() }),
  context: z.object({ order: z.string() }),
  approval: ({ cents }) => cents > 2_000,
  run: ({ cents }, { context }) => {
    console.log(`Credited ${cents} cents on order ${context.order}.`);
    return 'Credited.';
  },
});

const decision = z.object({ reship: z.boolean(), reply: z.string() });
export type Decision = z.infer<typeof decision>;

export default defineAgent({
  name: 'claims',
  model: 'claude-opus-5-5',
  system: 'You settle complaints about deliveries. Decide whether to ship again, and write the reply to the customer.',
  tools: [grantCredit],
  output: decision,
});
