-- name: sqlite objects
SELECT type, name, tbl_name, CAST(rootpage AS TEXT), coalesce(sql, '') FROM main.sqlite_master WHERE type <> 'trigger';

-- name: sqlite temporary tables
SELECT name FROM temp.sqlite_master WHERE type IN ('table', 'view');

-- name: sqlite columns
SELECT name, CAST(hidden AS TEXT) FROM pragma_table_xinfo(?, 'main');

-- name: sqlite integer primary key
-- Any other primary key has an index.
SELECT name FROM pragma_table_xinfo(?, 'main')
WHERE pk > 0 AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?, 'main') WHERE origin = 'pk');

-- name: sqlite functions
-- 2048 is SQLITE_DETERMINISTIC.
SELECT lower(name), CAST(min(builtin) AS TEXT), CAST(min(flags & 2048 > 0) AS TEXT)
FROM pragma_function_list GROUP BY lower(name);
