import { readdir } from 'node:fs/promises';
import { resolve } from 'node:path';
import { getErrorCode, getErrorMessage } from '../../protocol/errors.js';
import { toConversationRecord } from '../../store/conversation.js';
import { findDeletedUuids, getDeletionVersion } from '../../store/lineage.js';
import type { Runtime } from '../runtime.js';
import { ConfinedDirectory } from './directory.js';
import { MARKER_SUFFIX, removeMarker } from './marker.js';
import { getManagedWorkspaces, Workspace } from './workspace.js';

const UUID_PREFIX = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/;

/** Returns a task that removes the directories of deleted conversations. It reads the disk only after a deletion. */
export function createDirectoryCleanup(runtime: Runtime): () => Promise<void> {
  const { journal, workspaces } = runtime;
  let cleanedVersion: string | undefined;
  return async () => {
    const version = await getDeletionVersion(journal);
    if (version === cleanedVersion && !workspaces.needsCleanup) return;
    cleanedVersion = undefined;
    workspaces.needsCleanup = false;
    const errors: unknown[] = [];
    for (const root of listRoots(runtime)) {
      // Other journals may share the root, so a missing conversation is not enough: it takes a tombstone.
      const uuids = new Set((await listNames(root)).flatMap((name) => UUID_PREFIX.exec(name)?.[0] ?? []));
      for (const uuid of await findDeletedUuids(journal, [...uuids]))
        await removeWorkspace(runtime, root, uuid).catch((error: unknown) => errors.push(error));
    }
    if (errors.length > 0) throw errors[0];
    cleanedVersion = version;
  };
}

/** Adopts the directories that an earlier version left for idle conversations. A call adopts any other. */
export async function adoptWorkspaces(runtime: Runtime): Promise<void> {
  const { journal, agents, workspaces, shutdownSignal, log } = runtime;
  for (const root of listRoots(runtime)) {
    const names = new Set(await listNames(root));
    for (const uuid of names) {
      if (shutdownSignal.aborted) return;
      if (UUID_PREFIX.exec(uuid)?.[0] !== uuid || names.has(uuid + MARKER_SUFFIX)) continue;
      const path = Workspace.getPath(root, uuid);
      await workspaces.runExclusively(path, async () => {
        const row = await journal.selectConversations().where('uuid', '=', uuid).executeTakeFirst();
        const agent = row && agents.get(row.agent);
        if (!agent || row.status === 'running') return;
        await new Workspace(runtime, agent, toConversationRecord(row, journal.codec), path)
          .adopt()
          .catch((error: unknown) =>
            log.warn('A workspace was not adopted', { conversation: row.id, error: getErrorMessage(error) }),
          );
      });
    }
  }
}

export function listRoots({ agents }: Runtime): string[] {
  return [...new Set([...agents.values()].flatMap(getManagedWorkspaces).map(({ getRoot }) => resolve(getRoot())))];
}

function listNames(root: string): Promise<string[]> {
  return readdir(root).catch((error: unknown) => (getErrorCode(error) === 'ENOENT' ? [] : Promise.reject(error)));
}

function removeWorkspace({ agents, workspaces }: Runtime, root: string, uuid: string): Promise<void> {
  const path = Workspace.getPath(root, uuid);
  return workspaces.runExclusively(path, async () => {
    for (const { sessions } of [...agents.values()].flatMap(getManagedWorkspaces)) await sessions?.closeSession(uuid);
    workspaces.states.delete(path);
    // The trailing slash follows a root that is itself a symbolic link.
    await ConfinedDirectory.use(`${root}/`, (directory) => directory.removeEntry(uuid));
    removeMarker(path);
  });
}
