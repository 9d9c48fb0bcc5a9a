-- A mark is a position in the write-ahead log. In the table of missed changes, replicas are numbered from -1 down:
-- build ef88627 numbered them from 0 up, and had marks of another kind.

-- name: has replicas
SELECT count(*) > 0 FROM pg_stat_replication;

-- name: mark
-- The end of the log may be a position that no record ends at, and may not be sent for a while. So this writes an empty
-- record, and has its commit flush the log. It changes no row, and so cannot conflict with a standby's queries.
SELECT (pg_logical_emit_message(true, 'lamina', ''::text) - '0/0')::bigint,
  set_config('synchronous_commit', 'local', true);

-- name: probe
-- A server that recovers from a crashed backend keeps its start time, but resets its statistics.
SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END
    - '0/0')::bigint,
  concat(extract(epoch FROM pg_postmaster_start_time()), ' ', extract(epoch FROM stats_reset)),
  ({{template "server id"}})
FROM pg_stat_archiver;

-- name: database
SELECT current_database(), ({{template "database id"}});

-- name: note missed
INSERT INTO {{.Missed}} AS known SELECT $1::bigint, label, $3::bigint, $3::bigint
FROM json_array_elements_text($2::text::json) AS label ORDER BY label
ON CONFLICT (replica, table_name) DO UPDATE SET last_mark = greatest(known.last_mark, excluded.last_mark);

-- name: last missed
SELECT coalesce(max(last_mark), 0) FROM {{.Missed}} WHERE replica = $1;

-- name: drop missed
-- A table has two marks, so that one which changes all the time is still dropped behind a replica that stays late.
WITH done AS (
  DELETE FROM {{.Missed}} WHERE replica = $1 AND last_mark <= $2 AND (SELECT {{template "pass the guard"}} = 'on')
  RETURNING table_name),
begun AS (
  UPDATE {{.Missed}} SET first_mark = last_mark WHERE replica = $1 AND first_mark <= $2 AND last_mark > $2
  RETURNING table_name),
added AS (
  INSERT INTO {{.Outbox}} (table_name, column_names) SELECT table_name, $3 FROM (TABLE done UNION TABLE begun) AS tables
  RETURNING 1)
SELECT count(*) > 0 FROM added;
