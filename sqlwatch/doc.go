// Package sqlwatch lets PostgreSQL or SQLite invalidate a cache, so that a service never has to.
//
// A service opens its database with [Open], and makes its queries through [Watcher.DB]. Whatever it caches then
// depends on the rows that those queries could have read, and a write returns once the cache has it. A service can
// also name the rows itself, with [Watcher.Rows].
//
// A trigger writes the old and new keys of a changed row to a table, the outbox, in the writer's own transaction.
// Each instance's [Watcher] takes turns to read the outbox and invalidate the tags, which is called relaying. A row
// leaves the outbox only when its invalidation can no longer be lost. So a committed change drops every entry that
// depends on it, whoever made it and whatever crashed.
//
// The package uses database/sql and imports no driver. It needs PostgreSQL 15 or SQLite 3.37, or later.
// docs/database.md teaches its use, and docs/reference.md has its limits.
//
// # Queries
//
// The watcher asks the database for a statement's plan, once, and again when the schema changes. That never runs
// the statement. On PostgreSQL, the first of these that applies gives the rows of each table that the result
// depends on:
//
//   - With =, IN, ANY or IS NULL on a watched key, or an OR of those, it is the rows with those values, in the most
//     selective key. A value may be an expression of arguments. Unless that is lower($1), it costs each load a
//     small query.
//   - With a foreign key to or from a table whose Owner column the query fixes, it is that owner's rows.
//   - With an equality to at most 64 rows of a table that these rules have restricted, it is the rows with their
//     values, which one small query finds. With a backend, those values are remembered while their rows are
//     unchanged. Such a join is also taken before a key that is at least twice as coarse.
//   - With an enforced foreign key that refers to the table, it is any row, but an insert does not count.
//   - Otherwise it is any row.
//
// A result is not stored if its query does one of these:
//
//   - It reads a table that is unwatched, foreign, virtual or temporary, a materialized view, or a sequence.
//   - It reads a Busy column, or a system column such as xmin. A plan leaves out some expressions, so every column
//     counts as read if the query has a list of VALUES, a computed LIMIT or frame, or, before PostgreSQL 17, a NOT
//     IN (SELECT …) or its like.
//   - It names the rowid of a SQLite table that has no INTEGER PRIMARY KEY, since VACUUM can change that.
//   - It calls a function that could read tables unseen: one of yours that is not IMMUTABLE (on SQLite,
//     deterministic), or the like of query_to_xml and nextval. A SQL function that PostgreSQL inlines is seen
//     through.
//   - It writes, holds several statements, or cannot be planned.
//
// # Connections
//
// A query belongs to the load of its context. If the context has none, it belongs to the load that is running on
// its goroutine, or on a goroutine that started that one. The watcher finds that load by a profiler label,
// "lamina.load", so a goroutine whose labels were replaced needs the context.
//
// A load's own transaction is fine. Under a snapshot (REPEATABLE READ, or SQLite), any watched write during an
// entry's first load keeps that one result from being stored. A result is not stored if its query runs:
//
//   - in a transaction that the load did not begin, since its rows may be rolled back;
//   - in a load that writes;
//   - under a role, search path, time zone or temporary table that was set after the connection was opened, and not
//     by this load, as in stdlib.OptionResetSession. Set it on connecting, in the loader, or in a tracked pool's
//     PrepareConn;
//   - with current_setting or current_user in its plan, as under row security, unless the loader has set those,
//     with SET LOCAL or set_config;
//   - on a standby, unless Replicas lists it and it has shown the present schema, or the cache's ReplicaLag has
//     passed since Start and since the last change to the schema;
//   - in a pgx batch with other statements than queries. Send those first.
//
// A write returns once the cache has it, whether it is an Exec, a RETURNING, a commit or a function that writes. If
// the cache cannot be told, the write still succeeds, and the instance serves nothing watched until it has caught
// up. An instance that is cut off from a backend which the others still reach drops its local entries at a write.
//
// # Changes that fire no trigger
//
// Watchers look for these about once a second, and in every Sync:
//
//   - A table's entries go when a partition is attached, detached, truncated or dropped, a column is added or
//     altered, an enum's labels change, the table is rewritten, or its trigger was off for a moment.
//   - All entries that were read through the handle go when a view, function, policy, composite type or a watched
//     table's definition changes.
//   - All the database's entries go when PostgreSQL crashes or fails over, a transaction that was prepared before
//     that ends, or a backup, dump or template is restored.
//   - Nothing of a table is cached while its trigger is missing or disabled, or it or a watched column is gone.
//   - Nothing watched is cached while one of the watcher's own tables is gone, or it lacks a right to one.
//
// In the last two cases the log says what to run. If the backend comes back empty, an instance serves nothing
// watched until it has reached it again. Each instance checks only the tables that its build declares.
//
// # Polling
//
// The watchers together poll the outbox every 40 ms, and each at least three times in MaxStaleness. When an
// instance is killed, its turns go unused for 6 s, and a change then waits for the next instance's turn. Two
// instances may relay the same change, and each Sync relays all that is still in the outbox, which costs a second
// miss. On PostgreSQL, a watcher that has seen neither a read nor a change for three times MaxStaleness looks only
// once an hour, and the next read waits until it has caught up. A watcher from [New] borrows its connections from
// the service's pool, so an exhausted pool delays it.
//
// # Replicas
//
// Nothing waits for a replica that gives no answer for 2 s. When it has caught up, the tables that changed
// meanwhile are invalidated whole. The same goes for one that is over 10 s behind, but Sync waits for that until
// its context ends. When a replica restarts, all watched tables are invalidated, since it may show older rows for a
// while. With the cache's ReplicaLag, a change stays in the outbox for that long, so its second invalidation
// survives a crash.
//
// # Owner and Busy
//
// A foreign key stops counting for Owner when a row crosses owners or has a null one, when a parent changes its
// owner or key, and after a migration of either table or a crash. Joins by it then depend on more rows until the
// next Install. A deferrable one never counts.
//
// The last Install decides a table's Busy columns. A running build that does not list one of them, or has Rows on
// that table, then caches nothing of the table.
//
// # PostgreSQL
//
// The watcher's own tables are unlogged, so no publication or standby has them. Default grants do not apply to
// them, except SELECT for a login, or a group that a login inherits, that can read all the others. Under row
// security only a login with BYPASSRLS gets that, and a role that pg_dump --role takes under NOINHERIT needs a
// grant. No migration or change of rights makes a write fail: the outbox cannot be dropped without CASCADE, and a
// trigger that cannot reach it lets the write go on. Run Install again:
//
//   - after a partitioned table moves to another schema. It may change its owner freely, since everyone may execute
//     its trigger's function, which does nothing on any other table;
//   - after ENABLE TRIGGER ALL, which leaves the triggers off for sessions that apply replication. On a subscriber,
//     those sessions fill no outbox until a watcher has run there;
//   - when a trigger cannot read a column, since it invalidates the whole table until then. After a key's type
//     changes, that happens on each connection that was already open.
//
// To tell that an update changed nothing, a trigger compares the columns in order, up to the first that differs. So
// it reads large values that come before that one. The outbox holds the values of keys until they are relayed,
// while a tag holds only a digest.
//
// # SQLite
//
// The watcher writes too, but never during a transaction of its handle, whose connections get a busy_timeout of 5 s
// if they have none. So a sql.Conn that writes while its own rows are open needs a transaction, as it would beside any
// other writer. Without WAL, a write that readers have held up for seconds keeps new ones waiting, for up to 1 s.
//
// Any change to the schema invalidates all watched tables once. While the outbox is dropped, a text of several
// statements fails even through the handle. An in-memory database works only with New and SetMaxOpenConns(1).
//
// With Rows, run Install again after adding a unique index: REPLACE deletes rows without firing their triggers, so
// the watcher finds those by the table's unique keys. With a unique index on an expression, every insert and update
// invalidates the whole table.
//
// # Columns that can be keys
//
// Values that the database takes as equal must give the same tag. So a key has one of these types, or on PostgreSQL
// a domain over it:
//
//   - smallint, integer, bigint or INTEGER, for which [Rows.Tags] takes any integer, or a string such as "-05";
//   - boolean or BOOLEAN, for which it takes a bool, or a string such as "true";
//   - text, varchar, an enum or TEXT, for which it takes a string, exactly as it is;
//   - uuid, for which it takes a string in any case, or 16 bytes;
//   - bytea or BLOB, for which it takes bytes.
//
// Install and Start refuse Rows on other columns, such as numeric, floats, dates, times, char(n), citext, and text
// that is not UTF-8 or whose collation ignores case. Watch leaves such columns out of a table's keys. Values that
// agree in their first 256 bytes share a tag. In SQLite, a row with text in an INTEGER or BOOLEAN column
// invalidates the whole table when it changes.
package sqlwatch
