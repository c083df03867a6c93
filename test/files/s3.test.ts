import { randomBytes } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { GetObjectCommand, ListObjectsV2Command, PutObjectCommand } from '@aws-sdk/client-s3';
import { connect } from 'longturn/client';
import { toolUse } from 'longturn/testing';
import { bash, unsandboxed } from 'longturn/tools';
import { expect, onTestFinished, test } from 'vitest';
import { extractText, findBlocks } from '../support/environment.js';
import { setUpHarness } from '../support/harness.js';
import { ensureSeaweedFs, startSeaweedFs } from '../support/seaweedfs.js';

const program = ensureSeaweedFs();

test.runIf(program)('content is saved to a bucket, restored from it and deleted from it', async () => {
  const { client, bucket: Bucket, url, stop } = await startSeaweedFs(program);
  const root = mkdtempSync(join(tmpdir(), 'longturn-s3-disk-'));
  const emptyDisk = () => rmSync(root, { recursive: true, force: true });
  onTestFinished(() => stop().then(emptyDisk));
  const runCommand = (command) => [toolUse('bash', { command })];
  const { chat, ask, settings } = await setUpHarness({
    tools: [bash({ root, executor: unsandboxed(), approval: false })],
    script: [
      runCommand('echo plaintext-marker >a; head -c 2500000 /dev/urandom >b; sha256sum a b >sums'),
      () => (emptyDisk(), runCommand('sha256sum -c sums')),
      'Done.',
    ],
    fileStore: url,
    encryptionKeys: `k1:${randomBytes(32).toString('base64')}`,
  });
  await ask();
  expect(extractText(findBlocks((await chat.show()).messages, 'tool_result')[1])).toContain('a: OK\nb: OK');

  const listKeys = async () =>
    ((await client.send(new ListObjectsV2Command({ Bucket, Prefix: 'prefix/' }))).Contents ?? []).map(({ Key }) => Key);
  const keys = await listKeys();
  expect(keys).toHaveLength(3);
  const firstPack = Buffer.from(
    await (await client.send(new GetObjectCommand({ Bucket, Key: keys[0] }))).Body.transformToByteArray(),
  );
  expect(firstPack.includes('plaintext-marker')).toBe(false);

  for (const [fileStore, message] of [
    ['', 'The file content is in s3://files/prefix'],
    [url.replace('dummy-secret', 'wrong-secret'), 'Cannot read from s3://files/prefix'],
  ]) {
    const misconfigured = await connect({ ...settings, fileStore });
    await expect(misconfigured.conversation(chat.id).readFile('a')).rejects.toThrow(message);
    await misconfigured.close();
  }
  firstPack[20] ^= 1;
  await client.send(new PutObjectCommand({ Bucket, Key: keys[0], Body: firstPack }));
  await expect(chat.readFile('a')).rejects.toThrow('does not match its hash');

  await chat.delete();
  expect(await listKeys()).toEqual([]);
});

test('a malformed `fileStore` is refused without being quoted', async () => {
  const directory = mkdtempSync(join(tmpdir(), 'longturn-s3-'));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  for (const fileStore of ['bucket', 'https://bucket', 's3://hidden@bucket', 's3://key:hidden@bucket?endpont=x']) {
    const error = await connect({ store: join(directory, 'journal.db'), fileStore }).catch((thrown) => thrown);
    expect(error).toMatchObject({ code: 'invalid_input', message: expect.not.stringContaining('hidden') });
  }
});
