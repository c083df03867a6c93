export { startHarness, type Harness, type HarnessOptions } from './harness.js';
export * from './mock-api/index.js';
export { replay, type Divergence, type Replay, type ReplayOptions } from './replay/index.js';
export { evaluateAgent } from './evaluate/index.js';
export { createModelJudge, type ModelJudgeOptions } from './evaluate/judge.js';
export { formatHtmlReport } from './evaluate/report/html.js';
export { formatJUnitReport } from './evaluate/report/junit.js';
export type * from './evaluate/types.js';
