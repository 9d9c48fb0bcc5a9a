// Package sqlwatch lets PostgreSQL or SQLite invalidate a cache, so that a service never has to.
//
// The service says which rows an entry reads, as tags:
//
//	byProject := w.Rows("issues", "org_id", "project_id")
//	...
//	Tags: func(ctx context.Context, project int64) []string { return byProject.Tags(org, project) },
//
// A trigger writes the old and new values of those columns to a table, the outbox, in the writer's
// own transaction. Each instance's [Watcher] takes turns to read the outbox and invalidate the tags,
// which is called relaying. A row leaves the outbox only when its invalidation can no longer be lost.
// So a committed change drops every entry that depends on it, whoever made it and whatever crashed.
//
// The package uses database/sql and imports no driver. It needs PostgreSQL 15 or SQLite 3.37, or later.
// docs/database.md has recipes, costs and limits.
package sqlwatch
