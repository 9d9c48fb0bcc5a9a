-- The statements that Install runs, and that Schema gives to a migration tool. They find the watcher's schema and the
-- columns' types for themselves, so that Schema needs no connection.

-- name: home
{{if .Home}}{{text .Home}}{{else}}coalesce((SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE pg_class.oid = to_regclass('{{.P}}outbox')), current_schema){{end}}

-- name: install tables
-- The tables are unlogged. So no publication has them, and no standby replays their clean-up. A crash or a failover
-- empties them, and may also lose commits, so the watcher then begins a new epoch, in which no earlier entry is served.
--
-- A table that is made here gets the grants of one that was there before. Of default grants, it keeps only SELECT for
-- those who can read every row of the database: they learn nothing from it, and pg_dump would fail without it. They
-- are logins, and groups whose rights a login inherits. A login that sees more rows than its group is granted it alone.
DO ${{.Tag}}$
DECLARE
  home text := {{template "home" .}};
  path text := current_setting('search_path');
  own text[] := '{ {{- .P}}outbox,{{.P}}checks,{{.P}}progress,{{.P}}relays,{{.P}}missed,{{.P}}crossed}';
  model regclass;
  made text[];
  readers oid[];
  item record;
BEGIN
  IF to_regnamespace(quote_ident(home)) IS NULL THEN
    RAISE EXCEPTION 'the schema % does not exist; run CREATE SCHEMA %', quote_ident(home), quote_ident(home);
  END IF;
  PERFORM set_config('search_path', quote_ident(home) || ', pg_temp', true);
  SELECT (array_agg(to_regclass(name)) FILTER (WHERE to_regclass(name) IS NOT NULL))[1],
    array_agg(name) FILTER (WHERE to_regclass(name) IS NULL)
  INTO model, made FROM unnest(own) AS name;

  -- Build ef88627 logged its outbox, and let default grants stand. Those go that no login relies on.
  IF (SELECT relpersistence = 'p' FROM pg_class WHERE oid = to_regclass('{{.P}}outbox')) THEN
    ALTER TABLE {{.P}}outbox SET UNLOGGED;
    FOR item IN
      SELECT DISTINCT c.oid::regclass AS name, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role
      FROM pg_class c, aclexplode(relacl)
      WHERE c.oid IN (SELECT to_regclass(name) FROM unnest(own || '{ {{- .P}}state,{{.P}}mark}') AS name)
        AND grantee <> relowner
        AND grantee IN (SELECT (aclexplode(defaclacl)).grantee FROM pg_default_acl)
        AND NOT EXISTS (SELECT FROM pg_roles r WHERE rolcanlogin AND NOT rolsuper AND r.oid <> relowner
                        AND grantee <> 0 AND pg_has_role(r.oid, grantee, 'USAGE'))
    LOOP
      EXECUTE format('REVOKE ALL ON %s FROM %s', item.name, item.role);
    END LOOP;
  END IF;

  IF '{{.P}}outbox' = ANY (made) THEN
    CREATE UNLOGGED TABLE {{.P}}outbox (
      xid bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
      written_at timestamptz NOT NULL DEFAULT statement_timestamp(),
      table_name text NOT NULL,
      column_names text NOT NULL DEFAULT '',
      row_values text
    ) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);
  END IF;
  IF NOT EXISTS (SELECT FROM pg_index WHERE indrelid = '{{.P}}outbox'::regclass) THEN
    CREATE INDEX ON {{.P}}outbox (xid);
  END IF;
  IF made IS NOT NULL THEN
    CREATE UNLOGGED TABLE IF NOT EXISTS {{.P}}progress (
      n bigint PRIMARY KEY,
      epoch text NOT NULL,
      earlier text[] NOT NULL,
      backend text NOT NULL,
      system bigint NOT NULL,
      file text NOT NULL,
      started timestamptz NOT NULL,
      relayed_below bigint NOT NULL DEFAULT 0,
      relayed_except bigint[] NOT NULL DEFAULT '{}',
      prepared text[] NOT NULL DEFAULT '{}'
    );
    CREATE UNLOGGED TABLE IF NOT EXISTS {{.P}}checks (id text PRIMARY KEY, fingerprint text NOT NULL);
    CREATE UNLOGGED TABLE IF NOT EXISTS {{.P}}relays (id text PRIMARY KEY, expires timestamptz NOT NULL);
    CREATE UNLOGGED TABLE IF NOT EXISTS {{.P}}missed (
      replica bigint, table_name text, first_mark bigint NOT NULL, last_mark bigint NOT NULL,
      PRIMARY KEY (replica, table_name)
    );
    CREATE UNLOGGED TABLE IF NOT EXISTS {{.P}}crossed (link text NOT NULL);
  END IF;

  WITH granted AS MATERIALIZED (
    SELECT r.* FROM pg_roles r
    WHERE has_table_privilege(r.oid, made[1], 'SELECT') AND NOT pg_has_role(r.oid, current_user, 'USAGE')
  ), whole AS MATERIALIZED (
    SELECT * FROM granted r WHERE NOT EXISTS (
      SELECT FROM pg_class t WHERE t.oid >= 16384 AND t.relkind IN ('r', 'p') AND t.relpersistence <> 't'
        AND NOT starts_with(t.relname, 'lamina_')
        AND (NOT has_table_privilege(r.oid, t.oid, 'SELECT') OR t.relrowsecurity AND NOT rolbypassrls))
  )
  SELECT coalesce(array_agg(oid), '{}') INTO readers FROM whole r
  WHERE (rolcanlogin OR NOT rolbypassrls) -- which a group's members do not inherit
    AND EXISTS (SELECT FROM whole login WHERE login.rolcanlogin AND pg_has_role(login.oid, r.oid, 'USAGE'));
  FOR item IN
    SELECT name, privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role
    FROM unnest(made) AS name JOIN pg_class c ON c.oid = name::regclass, aclexplode(relacl)
    WHERE grantee <> relowner AND NOT (privilege_type = 'SELECT' AND grantee = ANY (readers))
  LOOP
    EXECUTE format('REVOKE %s ON %s FROM %s', item.privilege_type, item.name, item.role);
  END LOOP;
  FOR item IN
    SELECT name, r.oid::regrole AS role FROM unnest(made) AS name, pg_roles r
    WHERE r.oid = ANY (readers) AND rolcanlogin AND NOT has_table_privilege(r.oid, name, 'SELECT')
  LOOP
    EXECUTE format('GRANT SELECT ON %s TO %s', item.name, item.role);
  END LOOP;
  FOR item IN
    SELECT name, privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role
    FROM unnest(made) AS name, pg_class c, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE c.oid = model
  LOOP
    EXECUTE format('GRANT %s ON %s TO %s', item.privilege_type, item.name, item.role);
  END LOOP;

  -- Row security and lost rights are mended where this role is the owner.
  FOR item IN
    SELECT c.oid::regclass AS name, relrowsecurity, relowner::regrole AS owner FROM pg_class c
    WHERE c.oid IN (SELECT unnest(own)::regclass) AND pg_has_role(relowner, 'USAGE')
  LOOP
    IF item.relrowsecurity AND row_security_active(item.name) THEN
      EXECUTE format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', item.name);
    END IF;
    IF EXISTS (SELECT FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS r
               WHERE NOT has_table_privilege(item.name, r)) THEN
      EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s', item.name, item.owner);
    END IF;
  END LOOP;

  {{template "install guard" .}};
  PERFORM set_config('search_path', path, true);
END ${{.Tag}}$;

-- name: install guard
-- When anything but a relay deletes rows of the outbox, one row for each of their tables takes their place. Only a
-- relay can delete that one, so a job that deletes until it finds nothing does end. Nor can anything else delete
-- the few rows that note a crossing of owners, or what a replica has missed.
--
-- A relay says what it is by a setting. One of build ef88627 is known by its statement, or its replicas' numbers.
IF to_regprocedure('{{.Guard}}()') IS NULL THEN
    CREATE FUNCTION {{.Guard}}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp AS ${{.Tag}}_body$
    DECLARE
      noted text[] := nullif(current_setting('lamina.{{.Guard}}', true), '');
    BEGIN
      IF TG_TABLE_NAME <> '{{.P}}outbox' THEN RETURN NULL; END IF;
      IF OLD.column_names = '{{.Deleted}}' THEN RETURN NULL; END IF;
      IF array_position(noted, OLD.table_name) IS NULL THEN
        EXECUTE format('INSERT INTO %s (table_name, column_names) VALUES ($1, $2)', TG_RELID::regclass)
          USING OLD.table_name, '{{.Deleted}}';
        PERFORM set_config('lamina.{{.Guard}}', (noted || OLD.table_name)::text, true);
      END IF;
      RETURN OLD;
    END ${{.Tag}}_body$;
    FOR item IN {{template "other executors" (printf "'%s()'" .Guard)}} LOOP
      EXECUTE format('REVOKE ALL ON FUNCTION {{.Guard}}() FROM %s', item.role);
    END LOOP;
  END IF;
  FOR item IN
    SELECT name, tgenabled, condition FROM (VALUES
      ('{{.P}}outbox', 'coalesce(strpos(current_query(), '' AND xid <> ALL (''), 0) = 0'),
      ('{{.P}}missed', 'OLD.replica < 0'),
      ('{{.P}}crossed', 'true')) AS guarded (name, condition)
    LEFT JOIN pg_trigger ON tgrelid = name::regclass AND tgname = '{{.Guard}}' WHERE tgenabled IS DISTINCT FROM 'A'
  LOOP
    IF item.tgenabled IS NULL THEN
      IF NOT has_table_privilege(item.name, 'TRIGGER') THEN
        EXECUTE format('GRANT TRIGGER ON %s TO CURRENT_USER', item.name);
      END IF;
      EXECUTE format('CREATE TRIGGER {{.Guard}} BEFORE DELETE ON %s FOR EACH ROW '
        'WHEN (current_setting(''lamina.relay'', true) IS DISTINCT FROM ''on'' AND %s) '
        'EXECUTE FUNCTION {{.Guard}}()', item.name, item.condition);
    END IF;
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER {{.Guard}}', item.name);
  END LOOP;

-- name: other executors
-- The roles that may execute a function, other than its owner.
SELECT coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role
    FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
    WHERE oid = {{.}}::regprocedure AND grantee <> proowner

-- name: uninstall
-- The triggers go with their functions.
DO ${{.Tag}}$
DECLARE
  home text := {{template "home" .}};
  item text;
BEGIN
  FOR item IN SELECT oid::regprocedure FROM pg_proc
    WHERE proname ~ '{{.P.TriggerPattern}}' AND pronamespace = to_regnamespace(quote_ident(home))
  LOOP
    EXECUTE format('DROP FUNCTION %s CASCADE', item);
  END LOOP;
  FOREACH item IN ARRAY '{outbox,progress,checks,relays,missed,crossed,state,mark}'::text[] LOOP
    EXECUTE format('DROP TABLE IF EXISTS %I.%I', home, '{{.P}}' || item);
  END LOOP;
END ${{.Tag}}$;

-- name: begin migration
-- Instances migrate one at a time. $1 is the search path.
SELECT set_config('search_path', $1, true), pg_advisory_xact_lock(hashtextextended('{{.P}}outbox', 0));

-- name: limit waits
-- $1 is for each lock, and $2 for each statement.
SELECT set_config('lock_timeout', $1, true), set_config('statement_timeout', $2, true);

-- name: autovacuum patience
-- Autovacuum gives way to a lock only after deadlock_timeout.
SELECT (setting::int * 3)::text FROM pg_settings WHERE name = 'deadlock_timeout';

-- name: outbox is logged
SELECT EXISTS (SELECT FROM pg_class WHERE oid = to_regclass({{text .Outbox}}) AND relpersistence = 'p');

-- name: partitions
-- Of the table $1, those that have writers first.
SELECT format('%s.%I', relnamespace::regnamespace, relname)
FROM pg_partition_tree($1::text::regclass) JOIN pg_class ON oid = relid WHERE isleaf AND level > 0
ORDER BY relid IN (SELECT relation FROM pg_locks WHERE mode = 'RowExclusiveLock') DESC LIMIT 32;

-- name: lock
LOCK TABLE {{.Table}} IN {{.Mode}} MODE;

-- name: begin verifying
-- $1 is a link's id, and $2 a mark that any crossing from now on removes.
INSERT INTO {{.Checks}} VALUES ('owner ' || $1, $2) ON CONFLICT (id) DO UPDATE SET fingerprint = excluded.fingerprint;

-- name: see all rows
-- A query that row security would filter fails instead.
SELECT set_config('row_security', 'off', true), set_config('statement_timeout', '0', true);

-- name: crosses owners
SELECT EXISTS (
  SELECT FROM {{.Child}} AS child
  WHERE {{range .Columns}}child.{{ident .}} IS NOT NULL AND {{end}}NOT EXISTS (
    SELECT FROM {{.Parent}} AS parent WHERE parent.{{ident .Owner}} = child.{{ident .Owner}}
    {{- range $i, $c := .Columns}} AND parent.{{ident (index $.References $i)}} = child.{{ident $c}}{{end}}));

-- name: end verifying
-- $3 is the link's proof.
WITH verified AS (
  UPDATE {{.Checks}} SET fingerprint = $3 WHERE id = 'owner ' || $1 AND fingerprint = $2 RETURNING id)
{{template "revise" .}} FROM verified {{template "upsert" .}};
