import { defineAgent, defineTool } from 'longturn';
import { z } from 'zod';

const bookTable = defineTool({
  name: 'book_table',
  description: 'Book a table at the Harbour Café.',
  input: z.object({ guests: z.number().int() }),
  approval: true,
  run: ({ guests }) => `Booked for ${guests} by process ${process.pid}.`,
});

export default defineAgent({
  name: 'concierge',
  model: 'claude-opus-5-5',
  system:
    'You plan evenings out. First search for the weather. Then call book_table and search for trams, ' +
    'both in the same reply. Ask no questions, and answer in one sentence.',
  tools: [bookTable, { type: 'web_search_20260209', name: 'web_search', max_uses: 3 }],
  limits: { steps: 10 },
});
