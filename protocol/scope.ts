/** Whether `context` has each field of an HTTP caller's `scope`, whose values are strings, numbers or booleans. */
export function isInScope(context: Record<string, unknown>, scope: Record<string, unknown>): boolean {
  return Object.entries(scope).every(([name, value]) => context[name] === value);
}
