import type { ClientBinding } from '../activities/runtime.js';
import type { Agent } from '../agent/types.js';
import { resolveEncryptionKeys, resolveFileStore, resolveStore, type Settings } from '../store/settings.js';
import { checkSecretLength, isPlaceholder, LONG_SECRET_LENGTH, findSecrets } from '../tools/shared/secrets.js';

const REDACTED = '[redacted]';
/** The number of characters before a short secret that the next three patterns are tested against. */
const LOOKBEHIND_CHARS = 24;
/** A token starts after anything but a letter or digit, or after a JSON, URL or terminal escape sequence. */
const BEFORE_TOKEN = /(^|[^a-z\d]|\\[bfnrt]|\\u[\da-f]{4}|%[\da-f]{2}|\[[\d;]*m)$/i;
const BEFORE_VARIABLE_VALUE = /(KEY|TOKEN|SECRET|PASS(WORD)?|PWD|PAT|AUTH)=$/;
const BEFORE_FIELD_VALUE = /((key|token|secret|pass(word)?)\\?["']?[=:] ?\\?["']|bearer |api-key: )$/i;

const CLIENT_FIELDS = ['apiKey', 'authToken', 'awsSecretKey', 'awsSessionToken', 'accessToken', 'webhookKey'];
const SECRET_VARIABLES = [
  'ANTHROPIC_API_KEY',
  'ANTHROPIC_AUTH_TOKEN',
  'AWS_BEARER_TOKEN_BEDROCK',
  'AWS_SECRET_ACCESS_KEY',
  'AWS_SESSION_TOKEN',
  'LONGTURN_CONSOLE_TOKEN',
  'PGPASSWORD',
  'TEMPORAL_API_KEY',
  'TEMPORAL_TLS_CLIENT_KEY_DATA',
];

/** Returns the configured credentials. Throws `invalid_definition` if one is too short to redact. */
function collectSecrets(options: Settings, anthropic: object, agents: Iterable<Agent>): string[] {
  return [
    ...findSecrets('`store` (LONGTURN_STORE)', [['', resolveStore(options)]]),
    ...findSecrets('`fileStore` (LONGTURN_FILE_STORE)', [['', resolveFileStore(options)]]),
    ...checkSetting('`apiKey`', options.apiKey),
    ...SECRET_VARIABLES.flatMap((name) => checkSetting(name, process.env[name])),
    ...findClientSecrets(anthropic),
    ...resolveEncryptionKeys(options)
      .split(',')
      .flatMap((pair) => checkSetting('`encryptionKeys`', pair.split(':')[1])),
    ...[...agents].flatMap(({ name, mcpTokens, tools }) => [
      ...Object.values(mcpTokens).flatMap((token) =>
        checkSetting(`an \`authorization_token\` of agent "${name}"`, token),
      ),
      ...[...tools].flatMap(([key, { secrets = [] }]) =>
        secrets.flatMap((secret) => checkSetting(`\`secrets\` of tool "${key}"`, secret)),
      ),
    ]),
  ];
}

/** For one tenant's client. Its credentials apply only to that tenant's text, so no tenant can garble another's. */
export function createClientRedaction(anthropic: object): Pick<ClientBinding, 'redact' | 'clientSecrets'> {
  const secrets = findClientSecrets(anthropic);
  return { redact: buildRedactor(secrets), clientSecrets: toFileSecrets(secrets) };
}

function checkSetting(setting: string, value: unknown): string[] {
  return typeof value === 'string' ? [checkSecretLength(setting, value)] : [];
}

function findClientSecrets(anthropic: object): string[] {
  return [
    ...CLIENT_FIELDS.flatMap((field) =>
      checkSetting(`\`${field}\` of the Anthropic client`, Reflect.get(anthropic, field)),
    ),
    ...findSecrets('the Anthropic client', getClientSettings(anthropic)),
  ];
}

/** Returns the credentials that are distinctive enough to keep a file that contains one from being saved. */
export function collectFileSecrets(...sources: Parameters<typeof collectSecrets>): Buffer[] {
  return toFileSecrets(collectSecrets(...sources));
}

function toFileSecrets(secrets: string[]): Buffer[] {
  const trimmed = new Set(secrets.map((secret) => secret.trim()));
  return [...trimmed].filter(({ length }) => length >= LONG_SECRET_LENGTH).map((secret) => Buffer.from(secret));
}

/** Returns a function that redacts the configured credentials from a text, such as the output of `env`. */
export function createRedactor(...sources: Parameters<typeof collectSecrets>): (text: string) => string {
  return buildRedactor(collectSecrets(...sources));
}

function buildRedactor(candidates: string[]): (text: string) => string {
  // Longest first, since one secret may contain another.
  const secrets = [...new Set(candidates.flatMap(getEncodedForms))].sort((a, b) => b.length - a.length);
  return (text) => secrets.reduce(redactSecret, text);
}

/** The client's URL, default query and default headers, which include ANTHROPIC_CUSTOM_HEADERS. */
function getClientSettings(anthropic: object): [name: string, value: unknown][] {
  // The SDK has no public accessor for the defaults. It holds headers as a record, as pairs or as `{ values: Headers }`.
  const { defaultHeaders, defaultQuery } = Reflect.get(anthropic, '_options') ?? {};
  const headers = (defaultHeaders?.values instanceof Headers ? defaultHeaders.values : defaultHeaders) ?? {};
  const headerEntries = Symbol.iterator in headers ? headers : Object.entries(headers);
  const entries = [
    ['baseURL', Reflect.get(anthropic, 'baseURL')],
    ...headerEntries,
    ...Object.entries(defaultQuery ?? {}),
  ];
  return entries.flatMap(([name, values]) => [values].flat().map((value): [string, unknown] => [name, value]));
}

/** Redacts a long secret everywhere, a short one as a whole token, and a placeholder only as a credential's value. */
function redactSecret(text: string, secret: string): string {
  if (secret.length >= LONG_SECRET_LENGTH) return text.replaceAll(secret, REDACTED);
  const needsLabel = isPlaceholder(secret);
  const isAlphanumeric = (character = '') => /[a-z\d]/i.test(character);
  return text.replaceAll(secret, (_, index: number) => {
    const before = text.slice(Math.max(0, index - LOOKBEHIND_CHARS), index);
    const isTokenStart = !isAlphanumeric(secret[0]) || BEFORE_TOKEN.test(before);
    const isTokenEnd = !isAlphanumeric(secret.at(-1)) || !isAlphanumeric(text[index + secret.length]);
    const hasLabel = () => BEFORE_VARIABLE_VALUE.test(before) || BEFORE_FIELD_VALUE.test(before);
    return isTokenStart && isTokenEnd && (!needsLabel || hasLabel()) ? REDACTED : secret;
  });
}

/** Each line of `secret` (the editor's view adds line numbers) in its raw, JSON-escaped and URL-encoded form. */
function getEncodedForms(secret: string): string[] {
  const trimmed = secret.trim().toWellFormed();
  const lines = trimmed.split('\n').map((line) => line.trim());
  // A short line counts only if it is base64, as at the end of a key. Others, such as `}`, occur in any text.
  const distinctiveLines = lines.filter(
    (line) => line.length >= LONG_SECRET_LENGTH || /^([a-z\d+/=]{4})+$/i.test(line),
  );
  const texts = distinctiveLines.length === lines.length ? lines : [trimmed, ...distinctiveLines];
  return texts.filter(Boolean).flatMap((text) => [text, JSON.stringify(text).slice(1, -1), encodeURIComponent(text)]);
}
