import { extname } from 'node:path';
import { ToolError } from '@anthropic-ai/sdk/lib/tools/ToolError';
import type { BetaBase64ImageSource, BetaImageBlockParam, BetaToolUnion } from '@anthropic-ai/sdk/resources/beta';
import { z } from 'zod';
import { checkToolOptions } from '../../agent/tool-options.js';
import { createTool, type Context, type Tool, type ToolCall, type ToolOptions } from '../../agent/types.js';
import { getErrorCode } from '../shared/system.js';
import { parseInput, plainText } from '../shared/input.js';
import { applyEdit, defineCommands, formatNumberedLines, matchLineEndings } from '../shared/text-edits.js';
import {
  checkWorkspaceOptions,
  getManagedWorkspace,
  openWorkspace,
  resolveAlias,
  WORKSPACE_LANE,
  type WorkspaceOptions,
} from '../shared/workspace.js';
import { ConfinedPath } from './confined-path.js';
import { decodeTextFile, type TextFile } from './encoding.js';
import { findNearMatch } from './near-match.js';
import { saveVersion, undoLastEdit } from './undo.js';

const path = plainText.min(1).max(4096);
const baseSchema = z.discriminatedUnion('command', defineCommands(path));
const undoSchema = z.discriminatedUnion('command', [
  ...defineCommands(path),
  z.object({ command: z.literal('undo_edit'), path }),
]);

export type TextEditorInput = z.output<typeof undoSchema>;

type EditorDefinition = Extract<BetaToolUnion, { type: `text_editor_${string}` }>;

export interface TextEditorOptions<C = Context> extends ToolOptions<TextEditorInput, C>, WorkspaceOptions<C> {
  /** Default `text_editor_20250728`. */
  type?: EditorDefinition['type'];
  /** Longer output is truncated. Default 50,000. */
  maxCharacters?: number;
}

const IMAGE_MEDIA_TYPES: Record<string, BetaBase64ImageSource['media_type']> = {
  '.png': 'image/png',
  '.jpg': 'image/jpeg',
  '.jpeg': 'image/jpeg',
  '.gif': 'image/gif',
  '.webp': 'image/webp',
};

const SYSTEM_ERRORS: Record<string, string> = {
  ENOENT: 'does not exist',
  ENOTDIR: 'has a parent that is not a directory',
  EACCES: 'is not accessible: permission denied',
  ENAMETOOLONG: 'has too long a name',
};

/** Views and edits files in the workspace that `bash` uses, and nowhere else. */
export function textEditor<C = Context>(options: TextEditorOptions<C> = {}): Tool<TextEditorInput, C> {
  checkToolOptions('textEditor()', options, {
    root: true,
    workspace: true,
    files: true,
    type: true,
    maxCharacters: true,
  });
  checkWorkspaceOptions('textEditor()', options);
  const { root, workspace, files, type = 'text_editor_20250728', maxCharacters = 50_000, ...toolOptions } = options;
  const definition: EditorDefinition =
    type === 'text_editor_20250124' || type === 'text_editor_20241022'
      ? { type, name: 'str_replace_editor' }
      : { type, name: 'str_replace_based_edit_tool' };
  const canUndo = definition.name === 'str_replace_editor';

  async function runCommand(input: TextEditorInput, call: ToolCall<C>) {
    const file = await ConfinedPath.resolve(
      await openWorkspace({ root, workspace }, call),
      resolveAlias(input.path, call),
    );
    if (input.command === 'undo_edit') return undoLastEdit(file, call);
    if (input.command === 'view') {
      const content = await viewPath(file, input.view_range);
      return typeof content === 'string' ? truncateText(content, maxCharacters) : content;
    }
    const { before, after, report } = await computeChange(file, input);
    await file.write(after);
    if (canUndo) await saveVersion(file, before, call);
    return truncateText(report, maxCharacters);
  }

  return createTool<TextEditorInput, C>({
    ...toolOptions,
    readOnly: options.readOnly ?? (({ command }) => command === 'view'),
    lane: options.lane ?? WORKSPACE_LANE,
    managedWorkspace: getManagedWorkspace({ root, workspace, files }),
    definition,
    parse: (input) => parseInput(canUndo ? undoSchema : baseSchema, input),
    run: (input, call) =>
      runCommand(input, call).catch(async (error: unknown) => {
        const description = SYSTEM_ERRORS[getErrorCode(error)];
        if (!description) throw error;
        const isMissing = input.command !== 'create' && ['ENOENT', 'ENOTDIR'].includes(getErrorCode(error));
        const nearMatch =
          isMissing &&
          (await findNearMatch(await openWorkspace({ root, workspace }, call), resolveAlias(input.path, call)));
        throw new ToolError(`${input.path} ${description}.${nearMatch ? ` Did you mean ${nearMatch}?` : ''}`);
      }),
  });
}

async function viewPath(file: ConfinedPath, range?: [number, number] | null): Promise<string | BetaImageBlockParam[]> {
  if ((await file.stat())?.isDirectory()) {
    const heading = `${file.path}, two levels deep, without hidden entries and node_modules:`;
    return [heading, ...(await file.list(2))].join('\n');
  }
  const bytes = await file.read();
  const media_type = IMAGE_MEDIA_TYPES[extname(file.path).toLowerCase()];
  if (media_type) return [{ type: 'image', source: { type: 'base64', media_type, data: bytes.toString('base64') } }];
  const { text, isUnicode: unicode } = requireTextFile(file, bytes);
  return (unicode ? '' : '[Not UTF-8: each byte is shown as Windows-1252.]\n') + formatNumberedLines(text, range);
}

async function computeChange(file: ConfinedPath, input: Exclude<TextEditorInput, { command: 'view' | 'undo_edit' }>) {
  if (input.command !== 'create') {
    const before = await file.read();
    const { text, encode } = requireTextFile(file, before);
    const edited = applyEdit(text, input);
    return { before, after: encode(edited.text), report: edited.report };
  }
  // The model cannot see a file's line endings or encoding, so `create` preserves those of an existing file.
  const before = (await file.stat()) && (await file.read());
  const old = before && decodeTextFile(before);
  const after = old ? old.encode(matchLineEndings(old.text, input.file_text)) : Buffer.from(input.file_text);
  return { before, after, report: `${before ? 'Overwrote' : 'Created'} ${file.path}.` };
}

function requireTextFile(file: ConfinedPath, bytes: Buffer): TextFile {
  const decoded = decodeTextFile(bytes);
  if (!decoded) throw new ToolError(`${file.path} is not a text file.`);
  return decoded;
}

function truncateText(text: string, maxCharacters: number): string {
  if (text.length <= maxCharacters) return text;
  return `${text.slice(0, maxCharacters).toWellFormed()}\n[Cut at ${maxCharacters} characters. View a smaller part.]`;
}
