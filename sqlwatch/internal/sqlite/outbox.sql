-- name: next id
-- A statement that ends by OR FAIL or RAISE(FAIL) keeps its rows, but does not advance the sequence.
(1 + max(coalesce((SELECT seq FROM sqlite_sequence WHERE name = '{{.}}outbox'), 0),
  coalesce((SELECT max(xid) FROM {{.}}outbox), 0)))

-- name: add sequence
INSERT INTO sqlite_sequence (name, seq) SELECT '{{.}}outbox', 0
WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = '{{.}}outbox');

-- name: advance sequence
UPDATE sqlite_sequence SET seq = (SELECT max(xid) FROM {{.}}outbox)
WHERE name = '{{.}}outbox' AND seq < (SELECT max(xid) FROM {{.}}outbox);

-- name: read
-- The span has the ids from ?1 and below ?2. ?3 is Again, and ?4 the limit. The first row is the head.
SELECT 0, coalesce(sent_below, 0), coalesce(epoch, ''),
  (SELECT schema_version FROM pragma_schema_version),
  coalesce((SELECT min(xid) FROM {{.}}outbox), {{template "next id" .}}) || ' ' || {{template "next id" .}}
FROM (SELECT 1) LEFT JOIN {{.}}state ON id = 1
UNION ALL SELECT * FROM (
  SELECT xid, (julianday() - written_at) * 86400, table_name, column_names, row_values FROM {{.}}outbox
  WHERE xid >= max(?1, coalesce((SELECT sent_below FROM {{.}}state WHERE id = 1 AND NOT ?3), 0)) AND xid < ?2
  ORDER BY xid LIMIT ?4);

-- name: begin epoch
-- ?1 is the epoch that ends. The new one is named by the time ?2, its first id, and the backend ?3.
INSERT INTO {{.}}state (id, epoch) VALUES (1, ?2 || '+' || {{template "next id" .}} || ' ' || ?3)
ON CONFLICT (id) DO UPDATE SET epoch = excluded.epoch, sent_below = 0 WHERE epoch = ?1;

-- name: forget fingerprints
-- The next check then reports every table, which makes up for a lost change's repeat after ReplicaLag.
DELETE FROM {{.}}checks;

-- name: note relayed
UPDATE {{.}}state SET sent_below = ?2 WHERE epoch = ?1 AND sent_below < ?2;

-- name: remove
DELETE FROM {{.}}outbox WHERE xid BETWEEN ?2 AND ?3 AND (SELECT epoch FROM {{.}}state WHERE id = 1) = ?1;

-- name: fingerprints
SELECT id, fingerprint FROM {{.}}checks;

-- name: add table
INSERT INTO {{.}}outbox (table_name) VALUES (?1);

-- name: set fingerprint
INSERT INTO {{.}}checks VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET fingerprint = excluded.fingerprint;
