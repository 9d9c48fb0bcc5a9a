-- Each statement gives rows of a name and a value. Those named "settings" have all that a connection can change, and
-- that can change a result. Those named "baseline" add the database and, on a standby, the server.

-- name: postgres settings
-- A setting with a dot in its name is an extension's.
SELECT pg_catalog.lower(name), setting FROM pg_catalog.pg_settings
WHERE pg_catalog.lower(name) IN ({{range $i, $name := .ResultSettings}}{{if $i}}, {{end}}{{text $name}}{{end}})
   OR name LIKE '%.%' AND source IN ('session', 'client', 'user', 'database', 'database user')
UNION ALL SELECT 'role', current_user::text
UNION ALL SELECT 'session_authorization', session_user::text
UNION ALL SELECT 'temporary tables', (pg_catalog.pg_my_temp_schema() <> 0 AND EXISTS (
  SELECT FROM pg_catalog.pg_class WHERE relnamespace = pg_catalog.pg_my_temp_schema()))::text;

-- name: postgres baseline
{{template "postgres settings" .}}
UNION ALL SELECT {{text .DatabaseRow}}, ({{call .DatabaseQuery}})
UNION ALL SELECT {{text .StandbyRow}}, ({{call .ServerQuery}}) WHERE pg_catalog.pg_is_in_recovery();

-- name: sqlite settings
SELECT 'temporary tables', CAST(count(*) AS TEXT) FROM temp.sqlite_master
UNION ALL SELECT 'database ' || name, ':' || file FROM pragma_database_list WHERE name NOT IN ('main', 'temp')
UNION ALL SELECT 'case_sensitive_like', CAST('a' LIKE 'A' AS TEXT)
UNION ALL SELECT 'read_uncommitted', CAST(read_uncommitted AS TEXT) FROM pragma_read_uncommitted;

-- name: sqlite baseline
{{template "sqlite settings" .}}
UNION ALL SELECT {{text .DatabaseRow}}, file FROM pragma_database_list WHERE name = 'main';
