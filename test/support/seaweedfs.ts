import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { CreateBucketCommand, PutObjectCommand, S3Client } from '@aws-sdk/client-s3';
import which from 'which';
import { getCacheDirectory } from '../../dev-server/cache.js';
import { findFreePort, LOOPBACK } from '../../dev-server/ports.js';
import { pollUntil } from '../../dev-server/wait.js';

const credentials = { accessKeyId: 'dummy-access-key', secretAccessKey: 'dummy-secret-key' };

/** The path of `weed`, installed from conda-forge if need be. Undefined means that the test must skip. */
export function ensureSeaweedFs() {
  const prefix = join(getCacheDirectory(), 'test-seaweedfs');
  const path = which.sync('weed', { nothrow: true }) ?? join(prefix, 'bin/weed');
  if (!existsSync(path))
    spawnSync('micromamba', ['create', '-y', '-q', '-p', prefix, '-c', 'conda-forge', 'seaweedfs']);
  if (existsSync(path)) return path;
  console.warn('Skipping the S3 tests: install SeaweedFS or micromamba to run them.');
  return undefined;
}

/** Starts an S3 server on loopback, with one empty bucket. */
export async function startSeaweedFs(program) {
  const directory = mkdtempSync(join(tmpdir(), 'longturn-s3-'));
  const identities = [
    {
      name: 'test',
      credentials: [{ accessKey: credentials.accessKeyId, secretKey: credentials.secretAccessKey }],
      actions: ['Admin'],
    },
  ];
  writeFileSync(join(directory, 's3.json'), JSON.stringify({ identities }));
  const ports = new Set();
  while (ports.size < 8) ports.add(await findFreePort());
  const portNames = ['s3', 'master', 'volume', 'filer'].flatMap((name) => [`${name}.port`, `${name}.port.grpc`]);
  const args = [
    ...`server -dir=. -ip=${LOOPBACK} -master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=64`.split(
      ' ',
    ),
    ...'-volume.max=30 -s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock -filer.localSocket=filer.sock'.split(
      ' ',
    ),
    ...[...ports].map((port, index) => `-${portNames[index]}=${port}`),
  ];
  const server = spawn(program, args, { cwd: directory, env: {}, stdio: 'ignore' });
  const exited = once(server, 'exit');
  const endpoint = `http://${LOOPBACK}:${[...ports][0]}`;
  const client = new S3Client({ endpoint, region: 'us-east-1', credentials, forcePathStyle: true });
  async function stop() {
    client.destroy();
    server.kill('SIGKILL');
    await exited;
    rmSync(directory, { recursive: true, force: true });
  }
  const bucket = 'files';
  const isReady = await pollUntil(async () => {
    await client.send(new CreateBucketCommand({ Bucket: bucket })).catch(() => {});
    return client.send(new PutObjectCommand({ Bucket: bucket, Key: 'ready', Body: 'ready' })).catch(() => false);
  }, 120_000);
  if (!isReady) await stop().then(() => Promise.reject(new Error('SeaweedFS accepted no write within 120000 ms.')));
  const url = `s3://${credentials.accessKeyId}:${credentials.secretAccessKey}@${bucket}/prefix?endpoint=${endpoint}`;
  return { client, bucket, url, stop };
}
