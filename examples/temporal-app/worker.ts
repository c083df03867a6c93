import { fileURLToPath } from 'node:url';
import { loadClientConnectConfig } from '@temporalio/envconfig';
import { NativeConnection, Worker } from '@temporalio/worker';
import { longturnPlugin } from 'longturn/worker';
import * as activities from './activities.js';
import claims from './agent.js';

const { connectionOptions, namespace } = loadClientConnectConfig();
const connection = await NativeConnection.connect(connectionOptions);

const worker = await Worker.create({
  connection,
  namespace,
  taskQueue: process.env.TASK_QUEUE ?? 'orders',
  activities,
  workflowsPath: fileURLToPath(new URL('workflows.ts', import.meta.url)),
  plugins: [longturnPlugin({ agents: [claims] })],
});
await worker.run();
await connection.close();
