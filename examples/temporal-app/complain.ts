import { Client, Connection } from '@temporalio/client';
import { loadClientConnectConfig } from '@temporalio/envconfig';
import type { handleComplaint } from './workflows.js';

const [order = '17', complaint = 'The teapot arrived in pieces.'] = process.argv.slice(2);
const { connectionOptions, namespace } = loadClientConnectConfig();
const connection = await Connection.connect(connectionOptions);

const result = await new Client({ connection, namespace }).workflow.execute<typeof handleComplaint>('handleComplaint', {
  workflowId: `complaint-${order}`,
  taskQueue: process.env.TASK_QUEUE ?? 'orders',
  args: [order, complaint],
});
console.log(result);
await connection.close();
