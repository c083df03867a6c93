import { createScript } from './script.js';
import { startChatExample } from './server.js';

// Clear inherited settings, so that the example connects only to the servers that it starts.
for (const name of Object.keys(process.env)) if (/^(TEMPORAL|LONGTURN|ANTHROPIC)_/.test(name)) delete process.env[name];

const example = await startChatExample({
  script: createScript(),
  onWorkerStart: (processId) => console.log(`A worker has started. To crash it: kill -9 ${processId}`),
});
console.log(`The model is a scripted mock, not Claude. Open ${example.url}, and press Ctrl-C to stop.`);

await new Promise((resolve) => ['SIGINT', 'SIGTERM', 'SIGHUP'].forEach((signal) => process.on(signal, resolve)));
await example.close();
