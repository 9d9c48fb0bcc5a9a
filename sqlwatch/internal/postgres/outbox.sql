-- The statements of the relay. A row of the progress table is never updated: the next is inserted, and the one with the
-- greatest n counts. So it is found at once, however many dead rows an old snapshot keeps, and of two relays that write
-- at the same time one fails on the key.

-- name: settings
-- They last for one transaction. $1 is the search path. A relay that freezes must not keep its locks.
SELECT set_config('search_path', $1, true), set_config('jit', 'off', true),
  set_config('idle_in_transaction_session_timeout', '5s', true);

-- name: pass the guard
-- It lets the transaction delete rows of the tables that the guard is on.
set_config('lamina.relay', 'on', true)

-- name: prepared
ARRAY(SELECT transaction::text FROM pg_prepared_xacts WHERE database = current_database())

-- name: progress
-- A prepared transaction outlives a crash, but its outbox rows do not. So the epoch ends when such a one does.
(SELECT *,
   unreported OR file <> pg_relation_filepath({{text .Outbox}}) OR started <> pg_postmaster_start_time() AS ended
 FROM (SELECT *, prepared <> '{}' AND NOT prepared <@ {{template "prepared"}} AS unreported
       FROM {{.Progress}} ORDER BY n DESC LIMIT 1) AS newest)

-- name: revise
INSERT INTO {{.Checks}} SELECT DISTINCT 'revision', pg_current_xact_id()::text

-- name: upsert
ON CONFLICT (id) DO UPDATE SET fingerprint = excluded.fingerprint

-- name: read
-- The span is after the position ($1, $2), and below $3. $4 is Again, and $5 the limit. The first row is the head.
-- The ids of transactions that still run are left out, so that the index skips their rows. A plan that was made
-- for a small outbox reads all of it to find those that have ended since, so that part runs only if there are any.
WITH span AS MATERIALIZED (
  SELECT progress.*, snapshot, $5::int AS most,
    greatest($1::bigint, relayed.below) AS lower, least($3::bigint, pg_snapshot_xmax(snapshot)::text::bigint) AS upper,
    ARRAY(SELECT id FROM unnest(after.pending || relayed.pending) AS id
          WHERE (id >= $1 OR id = ANY (after.pending)) AND (id >= relayed.below OR id = ANY (relayed.pending))
            AND pg_visible_in_snapshot(id::text::xid8, snapshot)) AS ended_since
  FROM pg_current_snapshot() AS snapshot, (SELECT $2::text::bigint[] AS pending) AS after
  LEFT JOIN {{template "progress" .}} AS progress ON true,
  LATERAL (SELECT CASE WHEN $4::bool THEN 0 ELSE relayed_below END AS below,
                  CASE WHEN $4 THEN '{}' ELSE relayed_except END AS pending) AS relayed
)
SELECT 0::bigint, 0::float8, '', json_build_object(
    'ended', coalesce(ended, true), 'epoch', epoch, 'earlier', earlier, 'backend', backend, 'snapshot', snapshot::text,
    'lower', lower, 'upper', upper, 'relayed', json_build_object('below', relayed_below, 'except', relayed_except),
    'noted', n, 'revision', concat(
      (SELECT fingerprint FROM {{.Checks}} WHERE id = 'revision'), ' ',
      (SELECT xmin FROM pg_class WHERE oid = {{text .Outbox}}::regclass), ' ',
      (SELECT count(*) FROM {{.Crossed}} WHERE (SELECT true FROM {{.Checks}} WHERE id = 'owner ' || link)))
  )::text, NULL::text
FROM span
UNION ALL
SELECT xid, date_part('epoch', statement_timestamp() - written_at), table_name, column_names, row_values FROM (
  SELECT * FROM {{.Outbox}}
  WHERE (SELECT ended_since <> '{}' FROM span) AND xid = ANY ((SELECT ended_since FROM span)::bigint[])
  UNION ALL (
    SELECT * FROM {{.Outbox}} WHERE xid >= (SELECT lower FROM span) AND xid < (SELECT upper FROM span)
    ORDER BY xid FETCH FIRST (SELECT most FROM span) ROWS WITH TIES)
) AS changes;

-- name: await unreported writes
-- Before the first epoch, sessions that apply replication report nothing, and hold this lock until they commit.
SELECT pg_advisory_xact_lock(hashtextextended('{{.P}}outbox', 2)), {{template "pass the guard"}};

-- name: begin epoch
-- $1 is the epoch that ends, $2 the new one, and $3 its backend. It continues the last if the server was only
-- restarted, cleanly. A cold backup continues the epoch in which it was taken, and not those that came after that.
-- A dump may have brought rows with ids and marks that this server has yet to reach.
WITH last AS {{template "progress" .}},
begun AS (
  INSERT INTO {{.Progress}} (n, epoch, earlier, backend, system, file, started, prepared)
  SELECT coalesce(n, 0) + 1, $2,
    CASE WHEN (system, file, backend) = (system_identifier, path, next) AND NOT unreported
      THEN (epoch || earlier)[:8] ELSE '{}' END,
    next, system_identifier, path, pg_postmaster_start_time(),
    ARRAY(SELECT id FROM unnest({{template "prepared"}}) AS id
          WHERE id = ANY (prepared) OR (system, file) IS DISTINCT FROM (system_identifier, path))
  FROM pg_control_system() CROSS JOIN pg_relation_filepath({{text .Outbox}}) AS path LEFT JOIN last ON true,
    coalesce(nullif($3, ''), backend, '') AS next
  WHERE coalesce(epoch, '') = $1
  ON CONFLICT DO NOTHING RETURNING n),
unverified AS (DELETE FROM {{.Checks}} WHERE id LIKE 'owner %' AND (SELECT unreported FROM last)),
future_rows AS (DELETE FROM {{.Outbox}} WHERE xid >= pg_snapshot_xmax(pg_current_snapshot())::text::bigint),
future_marks AS (DELETE FROM {{.Missed}} WHERE replica < 0 AND last_mark > pg_current_wal_insert_lsn() - '0/0')
DELETE FROM {{.Progress}} WHERE n < (SELECT n FROM begun);

-- name: note relayed
-- $1 is the epoch, and ($2, $3) the position.
WITH noted AS (
  INSERT INTO {{.Progress}}
  SELECT n + 1, epoch, earlier, backend, system, file, started, $2::bigint, $3::text::bigint[], prepared
  FROM {{template "progress" .}} AS last WHERE epoch = $1 AND NOT ended AND relayed_below <= $2
  ON CONFLICT DO NOTHING RETURNING n)
DELETE FROM {{.Progress}} WHERE n = (SELECT n - 1 FROM noted);

-- name: begin removing
-- Relays remove one at a time, or two could each lock a row that the other has yet to reach.
-- A plan made while the outbox was empty would go on scanning all of it.
SELECT pg_advisory_xact_lock(hashtextextended('{{.P}}outbox', 1)), set_config('enable_seqscan', 'off', true),
  {{template "pass the guard"}};

-- name: remove
-- In a later epoch than $1, the ids in $2 may belong to changes that nobody has relayed.
DELETE FROM {{.Outbox}} WHERE xid = ANY ($2::text::bigint[])
  AND (SELECT epoch = $1 AND NOT ended FROM {{template "progress" .}} AS last);

-- name: record
WITH changed AS MATERIALIZED (
  SELECT seen.*, known.id IS NOT NULL AS known
  FROM json_to_recordset($1::text::json) AS seen (id text, label text, value text, harmless bool)
  LEFT JOIN {{.Checks}} AS known USING (id) WHERE known.fingerprint IS DISTINCT FROM value),
noted AS (
  {{template "revise" .}} FROM changed UNION SELECT id, value FROM changed ORDER BY 1 DESC {{template "upsert" .}}),
added AS (
  INSERT INTO {{.Outbox}} (table_name) SELECT DISTINCT label FROM changed WHERE label <> '' AND (known OR NOT harmless))
SELECT label FROM changed WHERE known AND label <> '';

-- name: join
-- $1 is the relay's id, and $2 its lease in milliseconds. The last column says whether to take crossings.
WITH expired AS (
  DELETE FROM {{.Relays}}
  WHERE id IN (SELECT id FROM {{.Relays}} WHERE id <> $1 AND expires < now() FOR UPDATE SKIP LOCKED)),
joined AS (
  INSERT INTO {{.Relays}} VALUES ($1, now() + $2::bigint * interval '1 ms')
  ON CONFLICT (id) DO UPDATE SET expires = excluded.expires)
SELECT count(*) + 1, count(*) FILTER (WHERE id < $1), EXISTS (SELECT FROM {{.Crossed}})
FROM {{.Relays}} WHERE id <> $1 AND expires > now();

-- name: leave
DELETE FROM {{.Relays}} WHERE id = $1;

-- name: take crossings
-- A foreign key that a trigger has seen cross owners is no longer verified.
WITH taken AS (
  DELETE FROM {{.Crossed}} WHERE (SELECT pg_try_advisory_xact_lock(hashtextextended('{{.P}}outbox', 3)))
    AND (SELECT {{template "pass the guard"}} = 'on')
  RETURNING link),
ended AS (DELETE FROM {{.Checks}} WHERE id IN (SELECT 'owner ' || link FROM taken) RETURNING id)
{{template "revise" .}} FROM ended {{template "upsert" .}};
