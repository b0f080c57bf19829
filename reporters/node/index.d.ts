/** Keeps the current answer from being stored: it depends on something other than SQL. */
export function incomplete (reason?: 'cache' | 'databases' | 'stream' | 'size' | 'other'): void
