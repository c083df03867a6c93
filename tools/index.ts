export { bubblewrap, unsandboxed, type BubblewrapOptions, type Executor, type ShellLaunch } from './bash/executor.js';
export { bash, type BashInput, type BashOptions } from './bash/index.js';
export { browser, type BrowserOptions } from './browser/index.js';
export { computer, type ComputerOptions } from './computer/index.js';
export { textEditor, type TextEditorInput, type TextEditorOptions } from './editor/index.js';
export { mcpTools, type McpToolsOptions } from './mcp/index.js';
export type { McpHttpServer, McpServer, McpStdioServer } from './mcp/server.js';
export { memory, type MemoryInput, type MemoryOptions } from './memory/index.js';
export type { WorkspaceOptions } from './shared/workspace.js';
