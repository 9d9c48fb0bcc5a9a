-- name: stamp
SELECT schema_version, file, encoding FROM pragma_schema_version, pragma_database_list, pragma_encoding
WHERE name = 'main';

-- name: own tables
SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name IN ('{{.}}outbox', '{{.}}state', '{{.}}checks');

-- name: triggers
SELECT name, tbl_name, sql FROM sqlite_master WHERE type = 'trigger' ORDER BY name;

-- name: all tables
SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
ORDER BY name;

-- name: table
SELECT name, type, wr, coalesce((SELECT sql FROM sqlite_master m WHERE m.name = list.name AND m.type = 'table'), '')
FROM pragma_table_list(?1) AS list WHERE schema = 'main';

-- name: columns
SELECT name, upper(type), hidden > 0 FROM pragma_table_xinfo(?1, 'main') ORDER BY cid;

-- name: collation is loose
-- No pragma gives a column's collation, but a compound query takes that of its first part.
SELECT count(*) = 1 FROM (SELECT {{.Column}} FROM {{.Table}} WHERE false UNION SELECT 'a' UNION SELECT 'A')
UNION SELECT count(*) = 1 FROM (SELECT {{.Column}} FROM {{.Table}} WHERE false UNION SELECT 'a' UNION SELECT 'a ')
ORDER BY 1;

-- name: unique keys
SELECT list.name, list.partial, coalesce((SELECT sql FROM sqlite_master WHERE name = list.name), ''),
  coalesce(info.name, ''), info.coll
FROM pragma_index_list(?1, 'main') AS list, pragma_index_xinfo(list.name, 'main') AS info
WHERE list."unique" AND info.key ORDER BY list.name, info.seqno;
