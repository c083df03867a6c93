import { expect, test } from 'vitest';
import { captureError } from '../../protocol/failures/error-detail.js';
import { getFailureCause } from '../../protocol/failures/occurrences.js';
import { getFailureTitle, getSignature } from '../../protocol/failures/signature.js';

const toCause = (thrown) => ({
  kind: 'tool',
  tool: 'charge',
  error: captureError(typeof thrown === 'string' ? new Error(thrown) : thrown, (text) => text),
});
const countGroups = (errors) => new Set(errors.map((thrown) => getSignature(toCause(thrown)))).size;
const createSystemError = (code, address) => Object.assign(new Error(`connect ${code} ${address}`), { code });
const createFetchError = (cause) => new TypeError('fetch failed', { cause });

test.each([
  ['Order 7 not found', 'Order 12345 not found', 'Order ORD-9 not found', 'Order ord_8fK2x not found'],
  [
    'No customer cus_NffrFeUfNVxHib',
    'No customer cus_9s6XKzkNRiz8i3',
    'No customer cus_ABCDEF',
    'No customer deadbeef',
  ],
  [
    'Lock 3f2b8c1e-9a7d-4c3b-8e21-0a9b8c7d6e5f is held',
    'Lock aBxYzQwErT is held',
    'Lock 17 is held',
    'Lock lk_abcdef is held',
    'Lock lk_qzkwpoa is held',
  ],
  ['Expired at 2027-01-09T18:42:49.123Z', 'Expired at 2026-12-31 01:02:03+01:00', 'Expired at 1799999999'],
  ['Expired Sat, 09 Jan 2027 18:42:49 GMT', 'Expired Mon, 1 Mar 2027 01:00:00 GMT', 'Expired March 3, 2027'],
  [`At ${new Date(0)}`, 'At Tue Feb 02 2027 10:00:00 GMT-0800 (Pacific Standard Time)', 'At 1/2/2027, 3:04:05 PM'],
  ['Timed out after 950ms', 'Timed out after 1.5 s', 'Timed out after 1 second', 'Timed out after 30 seconds'],
  ['Balance -5 is below $1,200.50', 'Balance 17 is below $3'],
  ['Missing rows [1, 2, 3]', 'Missing rows [9]'],
  ['No mailbox first@example.com', 'No mailbox second.name@example.org'],
  ['GET https://shop.test/orders/17?token=abc failed', 'GET https://shop.test/orders/9?token=xyz&page=2 failed'],
  ['Unknown {"orderId":"abcxyz"}', 'Unknown {"orderId":"q1"}'],
  ["ENOENT: open '/srv/a/report.pdf'", "ENOENT: open '/tmp/notes.txt'"],
])('"%s" is in one group with its variants', (...messages) => {
  expect(countGroups(messages)).toBe(1);
});

test('different causes, types and property names are different groups', () => {
  const errors = [
    createFetchError(createSystemError('ECONNREFUSED', '10.0.0.1:443')),
    createFetchError(createSystemError('ETIMEDOUT', '10.0.0.1:443')),
    createFetchError(new Error('certificate has expired')),
    createFetchError(new Error('proxy failed', { cause: 'no route' })),
    createFetchError(new Error('proxy failed', { cause: { message: 'denied' } })),
    createFetchError(),
    new RangeError('fetch failed'),
    Object.assign(new Error('Query failed'), { code: 'P2002' }),
    Object.assign(new Error('Query failed'), { code: 'P2025' }),
    "Cannot read properties of undefined (reading 'customerName')",
    "Cannot read properties of undefined (reading 'getUserById')",
    'Payment failed: card_declined',
    'Payment failed: insufficient_funds',
  ];
  expect(countGroups(errors)).toBe(errors.length);
});

test('the number of addresses in an AggregateError does not split a group', () => {
  const errors = [['127.0.0.1:80'], ['::1:81', '127.0.0.1:81']].map((addresses) =>
    createFetchError(new AggregateError(addresses.map((address) => createSystemError('ECONNREFUSED', address)))),
  );
  expect(errors.map((error) => getFailureTitle(toCause(error)))).toEqual(
    Array(2).fill('charge: TypeError: fetch failed, caused by AggregateError, caused by connect ECONNREFUSED <*>'),
  );
});

test('captureError is bounded for a cycle, a long chain, a long message and a hostile value', () => {
  class GatewayError extends Error {}
  const cyclic = new GatewayError('x'.repeat(1_000_000));
  cyclic.cause = new Error('inner', { cause: cyclic });
  expect(toCause(cyclic).error).toMatchObject({
    type: 'GatewayError',
    message: 'x'.repeat(2000),
    stack: expect.stringContaining('failure-signature.test.ts'),
    causes: [{ message: 'inner' }],
  });
  const createEndlessChain = () => Object.defineProperty(new Error(), 'cause', { get: createEndlessChain });
  expect(toCause(createEndlessChain()).error.causes).toHaveLength(10);
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  expect(toCause(proxy).error.message).toBe('a value that cannot be printed');
  expect(toCause(Object.assign(new Error('outer'), { errors: proxy })).error.message).toBe('outer');
});

test('failed commands are grouped by their status line, whatever their output', () => {
  const getTitle = (text) =>
    getFailureTitle(getFailureCause({ type: 'result', tool: 'bash', content: { content: [{ type: 'text', text }] } }));
  const outputs = ['[Exit code 1]', 'No match\n[Exit code 1]', `${'Test failed\n'.repeat(500)}[Exit code 2]`];
  expect(new Set(outputs.map(getTitle))).toEqual(new Set(['bash: [Exit code <*>]']));
  expect(getTitle('Building\n[The shell ended before the command did.]')).toContain('The shell ended');
});
