// Package sqlwatch lets PostgreSQL or SQLite invalidate a cache, so that a service never has to.
//
// A service opens its database with [Open], and makes its queries through [Watcher.DB]. Whatever it caches then
// depends on the rows that those queries could have read, and a write returns once the cache has it.
// A service can also name the rows itself, with [Watcher.Rows].
//
// A trigger writes the old and new keys of a changed row to a table, the outbox, in the writer's
// own transaction. Each instance's [Watcher] takes turns to read the outbox and invalidate the tags,
// which is called relaying. A row leaves the outbox only when its invalidation can no longer be lost.
// So a committed change drops every entry that depends on it, whoever made it and whatever crashed.
//
// The package uses database/sql and imports no driver. It needs PostgreSQL 15 or SQLite 3.37, or later.
// docs/database.md has recipes, costs and limits.
package sqlwatch
