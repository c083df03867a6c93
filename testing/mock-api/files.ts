import type { Connection } from './connection.js';
import { ApiError } from './errors.js';
import { createId } from './messages.js';

/** The read endpoints of the Files API, for the files that code execution returns. */
export class FileEndpoints {
  readonly #files = new Map<string, { filename: string; content: Buffer; createdAt: string }>();

  addFile(filename: string, content: string | Uint8Array): string {
    const id = createId('file');
    this.#files.set(id, { filename, content: Buffer.from(content), createdAt: new Date().toISOString() });
    return id;
  }

  retrieveMetadata(connection: Connection, id: string): void {
    const { filename, content, createdAt } = this.#getFile(id);
    connection.sendJson({
      id,
      type: 'file',
      filename,
      mime_type: 'application/octet-stream',
      size_bytes: content.length,
      created_at: createdAt,
      downloadable: true,
    });
  }

  sendContent(connection: Connection, id: string): void {
    const { content } = this.#getFile(id);
    connection.writeHead(200, 'application/octet-stream');
    connection.end(content);
  }

  #getFile(id: string) {
    const file = this.#files.get(id);
    if (!file) throw new ApiError(404, { message: `File not found: ${id}` });
    return file;
  }
}
