import { DefaultLogger, Runtime } from '@temporalio/worker';
import { createWorker } from 'longturn/worker';
import concierge from './agent.js';

Runtime.install({ logger: new DefaultLogger('ERROR') });
process.on('disconnect', () => process.exit());

const worker = await createWorker({ agents: [concierge], ...JSON.parse(process.argv[2]!) });
await worker.run();
