import { defineAgent, defineTool } from 'longturn';
import { z } from 'zod';

const refund = defineTool({
  name: 'refund',
  description: 'Refund an order.',
  input: z.object({ order: z.number().int(), usd: z.number().positive() }),
  approval: { summary: ({ order, usd }) => `Refund $${usd} for order ${order}` },
  run: ({ order, usd }) => ({ order, refundedUsd: usd }),
});

export default defineAgent({
  name: 'support',
  model: 'claude-opus-5-5',
  system: 'You answer the customers of a small shop.',
  tools: [refund],
});
