import { createHash } from 'node:crypto';
import { mkdir, readdir, readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, extname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { bundleWorkflowCode, DefaultLogger, type WorkerOptions } from '@temporalio/worker';
import writeFileAtomic from 'write-file-atomic';
import { getCacheDirectory } from '../dev-server/cache.js';
import { checkBundle, addBundleCheck } from './check-bundle.js';

const thisFile = fileURLToPath(import.meta.url);
const extension = extname(thisFile);
const packageRoot = dirname(dirname(thisFile));

/** The module that exports Longturn's workflows: compiled in the package, TypeScript in a checkout. */
const workflowsPath = join(packageRoot, 'workflows', `index${extension}`);

/**
 * Temporal ends a workflow activation after 5 s of wall time, and Node can then abort the whole process with a corrupted
 * async hook stack. A paused or starved process reaches that timeout too, and Longturn's own workflows cannot deadlock,
 * so this internal option sets it to the maximum.
 */
const NO_DEADLOCK_TIMEOUT = { isolateExecutionTimeout: 2 ** 32 - 1 };

let bundlePromise: Promise<{ code: string }> | undefined;

/**
 * The options that give a worker Longturn's workflows, or check that the user's own include them. `onInvalidBundle`
 * handles the error of a bundle that the worker builds later, and must rethrow it.
 */
export async function configureWorkflows(
  options: Partial<WorkerOptions>,
  onInvalidBundle?: (error: unknown) => Promise<never>,
): Promise<Partial<WorkerOptions>> {
  if (options.workflowBundle) return checkBundle(options.workflowBundle).then(() => ({}));
  if (!options.workflowsPath) return configureBuiltInWorkflows(options);
  const checkCode = (code: string) => checkBundle({ code }).catch(onInvalidBundle);
  return { bundlerOptions: addBundleCheck(options.bundlerOptions, checkCode) };
}

/** Returns the options for a worker that runs only Longturn's workflows. */
async function configureBuiltInWorkflows(options: Partial<WorkerOptions>): Promise<Partial<WorkerOptions>> {
  const { interceptors, plugins, bundlerOptions, dataConverter, debugMode } = options;
  const needsCustomBundle =
    debugMode ||
    interceptors?.workflowModules?.length ||
    plugins?.length ||
    bundlerOptions ||
    dataConverter?.payloadConverterPath ||
    dataConverter?.failureConverterPath;
  const source = needsCustomBundle ? { workflowsPath } : { workflowBundle: await getWorkflowBundle() };
  return { ...source, ...NO_DEADLOCK_TIMEOUT };
}

/** Bundling takes seconds, so the bundle is cached on disk under a hash of its inputs. */
function getWorkflowBundle(): Promise<{ code: string }> {
  return (bundlePromise ??= loadOrBuildBundle());
}

async function loadOrBuildBundle(): Promise<{ code: string }> {
  const path = join(getCacheDirectory(), 'bundles', `${await hashBundleInputs()}.js`);
  const cached = await readFile(path, 'utf8').catch(() => undefined);
  if (cached) return { code: cached };
  const { code } = await bundleWorkflowCode({
    workflowsPath,
    // The workflow modules are stateless, so all runs can share one preloaded copy instead of evaluating them again.
    preloadModules: [join(packageRoot, 'workflows', `disable-stack-traces${extension}`), workflowsPath],
    logger: new DefaultLogger('ERROR'),
  });
  // Ignore write errors: with a read-only cache directory, the next start bundles again.
  await writeCachedBundle(path, code).catch(() => {});
  return { code };
}

async function hashBundleInputs(): Promise<string> {
  const require = createRequire(import.meta.url);
  const paths = ['worker', 'workflow', 'common'].map((name) => require.resolve(`@temporalio/${name}/package.json`));
  // The only directories that workflow code may import from.
  for (const directory of ['workflows', 'protocol']) {
    const allNames = await readdir(join(packageRoot, directory), { recursive: true });
    const names = allNames.filter((name) => name.endsWith(extension));
    paths.push(...names.sort().map((name) => join(packageRoot, directory, name)));
  }
  const hash = createHash('sha256');
  for (const source of await Promise.all(paths.map((path) => readFile(path)))) hash.update(source);
  return hash.digest('hex').slice(0, 32);
}

async function writeCachedBundle(path: string, code: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  await writeFileAtomic(path, code, { mode: 0o600 });
}
