// A link's token is its claims under authenticated encryption, so a URL in a log reveals no name and no conversation.
import type { Duration } from '@temporalio/common';
import { checkRoles } from '../operations/decisions.js';
import { parseDurationMs } from '../protocol/duration.js';
import { LongturnError } from '../protocol/errors.js';
import { hasRequiredRole, includesPerson } from '../protocol/journal/approvals.js';
import { checkOptions } from '../protocol/options.js';
import { decryptText, encryptText } from '../store/cipher.js';
import { checkName } from '../store/conversation.js';
import type { Journal } from '../store/journal.js';
import { findLinkKey, getOrCreateLinkKey } from '../store/link-key.js';
import { listSubAgentsWithCall } from '../store/sub-agents.js';
import { findOpenRequest, findRequest, type RequestRef, type RequestStatus } from './approval-requests.js';

export interface ApprovalLinkOptions {
  /** The person that the link is for. Whoever has the link decides under this name. */
  by: string;
  /** The roles that `by` holds, as your program has verified them. */
  roles?: readonly string[];
  /** Default: 24 hours. */
  expiresIn?: Duration;
  /** The console's address, or the URL where `createHandler` is mounted. Its query and fragment are dropped. */
  baseUrl: string | URL;
}

export interface LinkClaims {
  ref: RequestRef;
  by: string;
  roles: readonly string[];
  expiresAt: number;
}

export interface OpenLink extends LinkClaims {
  request: RequestStatus;
}

export type LinkRefusal = 'invalid' | 'expired' | 'used' | 'outdated' | 'closed' | 'forbidden';

export const LINK_PATH = 'links';
/** The token's format. It is the last character, because mail clients drop a final `-` or `_` from a URL. */
const TOKEN_SUFFIX = '1';
/** Proxies commonly refuse a request line of 8 kB. */
const MAX_URL_CHARS = 6000;
/** Keeps the expiry time within the range of `Date`. */
const MAX_LIFETIME_MS = 100 * 365 * 24 * 3_600_000;

const formatToken = (encrypted: Buffer) => encrypted.toString('base64url') + TOKEN_SUFFIX;

export async function createApprovalLink(
  journal: Journal,
  call: { conversation: string; call: string },
  options: ApprovalLinkOptions,
): Promise<string> {
  checkOptions('createApprovalLink()', options, { by: true, roles: true, expiresIn: true, baseUrl: true });
  checkName('createApprovalLink() takes a waiting call or its event, whose `conversation`', call?.conversation);
  checkName("A call's id", call.call);
  return createRequestLink(journal, (await getOpenRequest(journal, call.conversation, call.call)).ref, options);
}

export async function createRequestLink(
  journal: Journal,
  ref: RequestRef,
  options: ApprovalLinkOptions,
): Promise<string> {
  checkName('`by`', options?.by);
  const { by, roles = [], expiresIn = '24 hours', baseUrl } = options;
  checkRoles(roles);
  const urlPrefix = `${parseBaseUrl(baseUrl)}/${LINK_PATH}/`;
  const lifetimeMs = parseDurationMs(expiresIn);
  if (!(lifetimeMs > 0 && lifetimeMs <= MAX_LIFETIME_MS)) {
    const expected = "a duration above 0 and up to 100 years, such as '30 minutes' or '3 days'";
    throw new LongturnError('invalid_input', `\`expiresIn\` must be ${expected}; got ${String(expiresIn)}.`);
  }
  const claims: LinkClaims = { ref, by, roles, expiresAt: (await journal.getTime()) + lifetimeMs };
  const url = urlPrefix + formatToken(encryptText(await getOrCreateLinkKey(journal), JSON.stringify(claims)));
  if (url.length <= MAX_URL_CHARS) return url;
  const message = `The link would have ${url.length} characters, and the limit is ${MAX_URL_CHARS}. Give fewer \`roles\`.`;
  throw new LongturnError('invalid_input', message);
}

/** Returns `baseUrl` without a final slash. It drops the query, where the console's printed URL has its token. */
export function parseBaseUrl(baseUrl: string | URL): string {
  const url = URL.canParse(String(baseUrl)) ? new URL(baseUrl) : undefined;
  if (url && /^https?:$/.test(url.protocol) && !url.username && !url.password)
    return url.origin + url.pathname.replace(/\/+$/, '');
  const expected = 'the URL of the console or of `createHandler`, such as https://example.com/api, with no credentials';
  throw new LongturnError('invalid_input', `\`baseUrl\` must be ${expected}.`);
}

/** The call may be one of a sub-agent of conversation `id`. */
async function getOpenRequest(journal: Journal, id: string, call: string): Promise<RequestStatus> {
  const conversation = await journal.getConversation(id);
  const request = await findOpenRequest(journal, conversation, call);
  if (request) return request;
  const [lastWait] = await journal.readEntryMetadata(conversation.uuid, {
    ref: call,
    types: ['waiting'],
    newestFirst: true,
    limit: 1,
  });
  if (lastWait?.reason === 'approval')
    throw new LongturnError('already_decided', `Call ${call} no longer waits for approval, so it can have no link.`);
  const ownerIds = await listSubAgentsWithCall(journal, id, call);
  if (ownerIds.length === 1) return getOpenRequest(journal, ownerIds[0]!, call);
  const message = `Conversation "${id}" has no call ${call} that waits for approval. \`longturn approvals\` lists those that wait.`;
  throw new LongturnError('unknown_call', message);
}

/** Returns what the link's holder may decide, or why the link is refused. It changes no conversation. */
export async function openApprovalLink(journal: Journal, token: string): Promise<OpenLink | LinkRefusal> {
  const claims = await parseToken(journal, token);
  if (!claims) return 'invalid';
  if (claims.expiresAt <= (await journal.getTime())) return 'expired';
  const request = await findRequest(journal, claims.ref);
  if (!request) return 'closed';
  const { call, outcome } = request;
  if (outcome?.type === 'edited') return 'outdated';
  if (includesPerson(outcome?.type === 'denied' ? [...call.approvedBy, outcome.by!] : call.approvedBy, claims.by))
    return 'used';
  if (outcome) return 'closed';
  return hasRequiredRole(call, claims.roles) ? { ...claims, request } : 'forbidden';
}

async function parseToken(journal: Journal, token: string): Promise<LinkClaims | undefined> {
  const encrypted = Buffer.from(token.slice(0, -TOKEN_SUFFIX.length), 'base64url');
  // Base64 decoding ignores unknown characters and spare bits, so an altered token could decode to the same bytes.
  const key = formatToken(encrypted) === token ? await findLinkKey(journal) : undefined;
  const json = key && decryptText(key, encrypted);
  return json ? (JSON.parse(json) as LinkClaims) : undefined;
}
