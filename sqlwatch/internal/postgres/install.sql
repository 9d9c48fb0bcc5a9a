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
-- a login that can read every row of the database: that learns nothing from it, and pg_dump would fail without it.
DO ${{.Tag}}$
DECLARE
  home text := {{template "home" .}};
  path text := current_setting('search_path');
  own text[] := '{ {{- .P}}outbox,{{.P}}checks,{{.P}}progress,{{.P}}relays,{{.P}}missed,{{.P}}crossed}';
  model regclass;
  made text[];
  item record;
BEGIN
  IF to_regnamespace(quote_ident(home)) IS NULL THEN
    RAISE EXCEPTION 'the schema % does not exist; run CREATE SCHEMA %', quote_ident(home), quote_ident(home);
  END IF;
  PERFORM set_config('search_path', quote_ident(home) || ', pg_temp', true);
  SELECT (array_agg(to_regclass(name)) FILTER (WHERE to_regclass(name) IS NOT NULL))[1],
    array_agg(name) FILTER (WHERE to_regclass(name) IS NULL)
  INTO model, made FROM unnest(own) AS name;

  -- The first release logged its outbox, and let default grants stand. Those go that no login relies on.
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

  FOR item IN
    SELECT name, privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role
    FROM unnest(made) AS name JOIN pg_class c ON c.oid = name::regclass, aclexplode(relacl)
    WHERE grantee <> relowner AND NOT EXISTS (
      SELECT FROM pg_roles r WHERE r.oid = grantee AND privilege_type = 'SELECT' AND rolcanlogin AND NOT EXISTS (
        SELECT FROM pg_class t WHERE t.oid >= 16384 AND t.relkind IN ('r', 'p') AND t.relpersistence <> 't'
          AND NOT starts_with(t.relname, 'lamina_')
          AND (NOT has_table_privilege(r.oid, t.oid, 'SELECT') OR t.relrowsecurity AND NOT rolbypassrls)))
  LOOP
    EXECUTE format('REVOKE %s ON %s FROM %s', item.privilege_type, item.name, item.role);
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
  PERFORM set_config('search_path', path, true);
END ${{.Tag}}$;

-- name: function
-- The body of a table's trigger function. It runs as its owner, so that a writer needs no right to the outbox, and it
-- names the schema of every function and operator, so that the writer's search path cannot replace one.
--
-- All that a migration can break is in a block of its own, and then the row reports the whole table. The INSERT is
-- outside that block, where it takes no transaction id of its own. If the outbox cannot be written, the write goes on:
-- the watcher sees from the catalogue that this is or was so.
--
-- A setting that lasts for the transaction holds 16 digits for each change that it has reported. It is searched only
-- while it is short. After 500 changes the table is reported, and each further row costs next to nothing.
-- A rollback to a savepoint takes back both the setting and the outbox rows.
--
-- A session that applies replication reports nothing until a watcher has run on this database.
DECLARE
  reported pg_catalog.text := pg_catalog.current_setting('lamina.{{.Function}}', true);
  change pg_catalog.text;
  digest pg_catalog.text;
  {{- if .Busy}}
  quiet pg_catalog.record;
  {{- end}}
BEGIN
  {{- if not .Links}}
  IF reported OPERATOR(pg_catalog.=) 'table' THEN RETURN NULL; END IF;
  {{- end}}
  BEGIN
    {{- if .Busy}}
    IF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
      quiet := NEW;
      {{- range .Busy}}
      quiet.{{ident .}} := OLD.{{ident .}};
      {{- end}}
      IF OLD OPERATOR(pg_catalog.*=) quiet THEN RETURN NULL; END IF;
    END IF;
    {{- else}}
    IF OLD OPERATOR(pg_catalog.*=) NEW THEN RETURN NULL; END IF;
    {{- end}}
    {{- range .Parents}}
    {{template "check parent" ($.For .)}};
    {{- end}}
    {{- range .Children}}
    {{template "check children" ($.For .)}};
    {{- end}}
    {{- if .Links}}
    IF reported OPERATOR(pg_catalog.=) 'table' THEN RETURN NULL; END IF;
    {{- end}}
    change := {{.Tag}}_change;
    digest := pg_catalog.encode(pg_catalog.int8send(pg_catalog.hashtextextended(change, 0)), 'hex');
    IF reported OPERATOR(pg_catalog.<>) '' THEN
      IF pg_catalog.octet_length(reported) OPERATOR(pg_catalog.<=) 512
        AND pg_catalog.strpos(reported, digest) OPERATOR(pg_catalog.>) 0 THEN
        RETURN NULL;
      ELSIF pg_catalog.octet_length(reported) OPERATOR(pg_catalog.>=) 8000 THEN
        change := '';
      END IF;
    END IF;
    IF {{template "unwritable" .}} THEN RETURN NULL; END IF;
    IF pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.=) 'replica' THEN
      FOR attempt IN 1..2 LOOP
        EXIT WHEN EXISTS (SELECT FROM {{.Tag}}_home.{{.P}}progress
                          WHERE file OPERATOR(pg_catalog.=) pg_catalog.pg_relation_filepath({{.Tag}}_outbox));
        IF attempt OPERATOR(pg_catalog.=) 2 THEN RETURN NULL; END IF;
        PERFORM pg_catalog.pg_advisory_xact_lock_shared(pg_catalog.hashtextextended('{{.P}}outbox', 2));
      END LOOP;
    END IF;
  EXCEPTION WHEN OTHERS THEN
    change := '';
    {{- range .Links}}
    BEGIN {{template "crossed" ($.For .)}}; EXCEPTION WHEN OTHERS THEN NULL; END;
    {{- end}}
    BEGIN
      IF reported OPERATOR(pg_catalog.=) 'table' OR {{template "unwritable" .}} THEN RETURN NULL; END IF;
    EXCEPTION WHEN OTHERS THEN
      RETURN NULL;
    END;
  END;
  INSERT INTO {{.Tag}}_home.{{.P}}outbox (table_name, column_names) VALUES ({{text .Table.Label}}, change);
  reported := pg_catalog.set_config('lamina.{{.Function}}',
    CASE WHEN change OPERATOR(pg_catalog.=) '' THEN 'table' ELSE pg_catalog.concat(reported, digest) END, true);
  RETURN NULL;
END

-- name: unwritable
NOT pg_catalog.has_table_privilege({{.Tag}}_outbox, 'INSERT') OR pg_catalog.row_security_active({{.Tag}}_outbox)

-- name: crossed
INSERT INTO {{.Tag}}_home.{{.P}}crossed VALUES ('{{.Link.ID}}');

-- name: check parent
-- A row that comes to refer to a parent must find it, with its own owner.
IF {{range .Link.Columns}}NEW.{{ident .}} IS NOT NULL AND {{end}}{{template "moved" .Link.ChildKey}} THEN
      IF NOT EXISTS (SELECT FROM {{.Link.Parent}} AS other WHERE
        {{- range $i, $c := .Link.ParentKey}}{{if $i}} AND{{end}}
        other.{{ident $c}} OPERATOR(pg_catalog.=) NEW.{{ident (index $.Link.ChildKey $i)}}{{end}}) THEN
        {{template "crossed" .}};
      END IF;
    END IF;

-- name: check children
-- A parent that changes its owner or key counts as crossing, since another transaction may be adding a child. So does
-- one that the same statement replaces by another owner's.
IF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' AND {{template "moved" .Link.ParentKey}} THEN
      {{template "crossed" .}};
    ELSIF TG_OP OPERATOR(pg_catalog.=) 'DELETE' THEN
      IF EXISTS (SELECT FROM {{.Link.Parent}} AS other
        WHERE (other.{{ident .Link.Owner}} OPERATOR(pg_catalog.=) OLD.{{ident .Link.Owner}}) IS NOT TRUE
        {{- range .Link.References}}
          AND other.{{ident .}} OPERATOR(pg_catalog.=) OLD.{{ident .}}{{end}}) THEN
        {{template "crossed" .}};
      END IF;
    END IF;

-- name: moved
-- Whether some columns differ between OLD and NEW.
NOT pg_catalog.record_image_eq(
      ROW({{range $i, $c := .}}{{if $i}}, {{end}}OLD.{{ident $c}}{{end}}),
      ROW({{range $i, $c := .}}{{if $i}}, {{end}}NEW.{{ident $c}}{{end}}))

-- name: install trigger
-- The function's first line says what it reports, so that another build can add to that.
--
-- The WHEN of the trigger on TRUNCATE makes that depend on the outbox, which then cannot be dropped without CASCADE.
DO ${{.Tag}}$
DECLARE
  home text := {{template "home" .}};
  outbox text := format('%I.{{.P}}outbox', home);
  func text := format('%I.{{.Function}}()', home);
  watched regclass := {{text .Table.Quoted}};
  wanted jsonb := {{text (json .Trigger)}};
  keys jsonb;
  change text;
  body text := ${{.Tag}}_body$
{{template "function" .}}
${{.Tag}}_body$;
  owner regrole;
  item text;
BEGIN
  WITH known AS (
    SELECT jsonb_array_elements(wanted -> 'keys') AS key
    UNION SELECT jsonb_array_elements(substring(prosrc FROM '^-- lamina 2 ([^\n]*)')::jsonb -> 'keys')
    FROM pg_proc WHERE oid = to_regprocedure(func)
  ), columns AS (
    SELECT key, place, CASE
      WHEN typoutput::text IN ('textout', 'varcharout') THEN format('pg_catalog.left(%%s.%s, 256)', quoted)
      WHEN typoutput::text = 'byteaout' THEN
        format('pg_catalog.textcat(E''\\x'', pg_catalog.encode(pg_catalog.substr(%%s.%s, 1, 128), ''hex''))', quoted)
      WHEN typoutput::text IN ('int2out', 'int4out', 'int8out', 'boolout', 'uuid_out', 'enum_out') THEN '%s.' || quoted
      END AS value
    FROM known CROSS JOIN jsonb_array_elements_text(key) WITH ORDINALITY AS names (name, place)
    CROSS JOIN replace('"' || replace(name, '"', '""') || '"', '%', '%%') AS quoted
    LEFT JOIN pg_attribute ON attrelid = watched AND attname = name AND attnum > 0
    LEFT JOIN pg_type ON pg_type.oid = atttypid
  ), fit AS (
    SELECT * FROM columns WHERE key NOT IN (SELECT key FROM columns WHERE value IS NULL)
  ), listed AS (
    SELECT format(value, side) AS value, row_number() OVER (ORDER BY side DESC, key, place) AS n
    FROM fit, unnest('{OLD,NEW}'::text[]) AS side
  ), calls AS ( -- a function takes 100 arguments at most
    SELECT n / 90 AS n, format(', pg_catalog.format(%L, %s)', repeat('%L,', count(*)::int),
      string_agg(value, ', ' ORDER BY n)) AS call
    FROM listed GROUP BY n / 90
  )
  SELECT (SELECT coalesce(jsonb_agg(DISTINCT key ORDER BY key), '[]') FROM fit),
    (SELECT string_agg(call, '' ORDER BY n) FROM calls),
    (SELECT min(key ->> (place::int - 1)) FROM columns
     WHERE value IS NULL AND key IN (SELECT jsonb_array_elements(wanted -> 'keys')))
  INTO keys, change, item;
  IF item IS NOT NULL THEN
    RAISE EXCEPTION 'column % of % does not exist, or its type cannot be watched', quote_ident(item), watched;
  END IF;
  change := format('pg_catalog.concat(TG_OP, %L%s)', chr(9) || keys::text || chr(9), change);
  body := replace(replace(body, '{{.Tag}}_outbox', quote_literal(outbox) || '::pg_catalog.regclass'),
    '{{.Tag}}_home', quote_ident(home));
  body := '-- lamina 2 ' || jsonb_set(wanted, '{keys}', keys)::text || chr(10)
    || replace(body, '{{.Tag}}_change', change);
  EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS %L', func, body);

  FOR item IN
    SELECT coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')
    FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
    WHERE oid = func::regprocedure AND grantee <> proowner
  LOOP
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM %s', func, item);
  END LOOP;
  owner := (SELECT proowner FROM pg_proc WHERE oid = func::regprocedure);
  FOREACH item IN ARRAY ARRAY[outbox{{if .Links}}, format('%I.{{.P}}crossed', home){{end}}] LOOP
    CONTINUE WHEN has_table_privilege(owner, item, 'INSERT');
    IF NOT (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = item::regclass) THEN
      RAISE EXCEPTION '% belongs to another role; as that role, run GRANT INSERT ON % TO %',
        item::regclass, item::regclass, owner;
    END IF;
    EXECUTE format('GRANT INSERT ON %s TO %s', item, owner);
  END LOOP;

  -- A table that once had this name took its triggers along. They would keep it from becoming a partition of this one.
  FOR item IN
    SELECT format('%I ON %s', tgname, tgrelid::regclass) FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
    WHERE tgfoid = func::regprocedure AND tgparentid = 0 AND pg_has_role(relowner, 'USAGE')
      AND relname <> (SELECT relname FROM pg_class WHERE oid = watched)
  LOOP
    BEGIN
      EXECUTE 'DROP TRIGGER ' || item;
    EXCEPTION WHEN lock_not_available THEN
      NULL;
    END;
  END LOOP;
  EXECUTE format('CREATE OR REPLACE TRIGGER {{.Function}} AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW '
    'EXECUTE FUNCTION %s', watched, func);
  EXECUTE format('CREATE OR REPLACE TRIGGER {{.Truncate}} AFTER TRUNCATE ON %s FOR EACH STATEMENT '
    'WHEN (%L::regclass IS NOT NULL) EXECUTE FUNCTION %s', watched, outbox, func);
  EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER {{.Function}}, ENABLE ALWAYS TRIGGER {{.Truncate}}', watched);
END ${{.Tag}}$;

-- name: tidy
-- The first release had a trigger for each Rows, and its watchers look for them by name. While one of those runs, the
-- triggers that this build has replaced stay, but never fire. If tags are keyed they are disabled instead, and such a
-- watcher then drops the table at each check. When none runs, they go, with the tables that only it used.
--
-- The owner of a partitioned table needs the function in order to add a partition.
DO ${{.Tag}}$
DECLARE
  home text := {{template "home" .}};
  func regprocedure := format('%I.{{.Function}}()', home);
  watched regclass := {{text .Table.Quoted}};
  old_relays bool := true;
  old record;
BEGIN
  FOR old IN SELECT relowner::regrole AS owner FROM pg_class
    WHERE oid = watched AND relkind = 'p' AND NOT has_function_privilege(relowner, func, 'EXECUTE')
  LOOP
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', func, old.owner);
  END LOOP;
  BEGIN
    EXECUTE format('SELECT count(*) > 0 FROM %I.{{.P}}relays WHERE id NOT LIKE ''2 %%'' AND expires > now()', home)
      INTO old_relays;
    IF NOT old_relays THEN EXECUTE format('DROP TABLE IF EXISTS %1$I.{{.P}}state, %1$I.{{.P}}mark', home); END IF;
  EXCEPTION WHEN insufficient_privilege OR lock_not_available OR dependent_objects_still_exist THEN
    NULL;
  END;
  FOR old IN
    SELECT tgname, tgfoid::regprocedure AS func, tgenabled <> 'D' AS enabled, tgqual IS NULL AS fires
    FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
    WHERE tgrelid = watched AND tgname ~ '{{.P.TriggerPattern}}' AND NOT starts_with(prosrc, '-- lamina ')
  LOOP
    IF NOT old_relays THEN
      BEGIN
        EXECUTE format('DROP FUNCTION %s CASCADE', old.func);
        CONTINUE;
      EXCEPTION WHEN lock_not_available THEN
        NULL;
      END;
    END IF;
    IF old.enabled AND ({{.Keyed}} OR NOT old_relays) THEN
      EXECUTE format('ALTER TABLE %s DISABLE TRIGGER %I', watched, old.tgname);
    ELSIF old.enabled AND old.fires AND old.tgname = ANY ('{ {{- .Replaced -}} }') THEN
      EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER DELETE ON %s FOR EACH ROW WHEN (false) EXECUTE FUNCTION %s',
        old.tgname, watched, old.func);
      EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', watched, old.tgname);
      EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', old.func);
    END IF;
  END LOOP;
END ${{.Tag}}$;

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
