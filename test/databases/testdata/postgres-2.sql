DO $lamina_0$
DECLARE
  home text := coalesce((SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE pg_class.oid = to_regclass('lamina_app_outbox')), current_schema);
  path text := current_setting('search_path');
  own text[] := '{lamina_app_outbox,lamina_app_checks,lamina_app_progress,lamina_app_relays,lamina_app_missed,lamina_app_crossed}';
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
  IF (SELECT relpersistence = 'p' FROM pg_class WHERE oid = to_regclass('lamina_app_outbox')) THEN
    ALTER TABLE lamina_app_outbox SET UNLOGGED;
    FOR item IN
      SELECT DISTINCT c.oid::regclass AS name, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role
      FROM pg_class c, aclexplode(relacl)
      WHERE c.oid IN (SELECT to_regclass(name) FROM unnest(own || '{lamina_app_state,lamina_app_mark}') AS name)
        AND grantee <> relowner
        AND grantee IN (SELECT (aclexplode(defaclacl)).grantee FROM pg_default_acl)
        AND NOT EXISTS (SELECT FROM pg_roles r WHERE rolcanlogin AND NOT rolsuper AND r.oid <> relowner
                        AND grantee <> 0 AND pg_has_role(r.oid, grantee, 'USAGE'))
    LOOP
      EXECUTE format('REVOKE ALL ON %s FROM %s', item.name, item.role);
    END LOOP;
  END IF;

  IF 'lamina_app_outbox' = ANY (made) THEN
    CREATE UNLOGGED TABLE lamina_app_outbox (
      xid bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
      written_at timestamptz NOT NULL DEFAULT statement_timestamp(),
      table_name text NOT NULL,
      column_names text NOT NULL DEFAULT '',
      row_values text
    ) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);
  END IF;
  IF NOT EXISTS (SELECT FROM pg_index WHERE indrelid = 'lamina_app_outbox'::regclass) THEN
    CREATE INDEX ON lamina_app_outbox (xid);
  END IF;
  IF made IS NOT NULL THEN
    CREATE UNLOGGED TABLE IF NOT EXISTS lamina_app_progress (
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
    CREATE UNLOGGED TABLE IF NOT EXISTS lamina_app_checks (id text PRIMARY KEY, fingerprint text NOT NULL);
    CREATE UNLOGGED TABLE IF NOT EXISTS lamina_app_relays (id text PRIMARY KEY, expires timestamptz NOT NULL);
    CREATE UNLOGGED TABLE IF NOT EXISTS lamina_app_missed (
      replica bigint, table_name text, first_mark bigint NOT NULL, last_mark bigint NOT NULL,
      PRIMARY KEY (replica, table_name)
    );
    CREATE UNLOGGED TABLE IF NOT EXISTS lamina_app_crossed (link text NOT NULL);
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

  IF to_regprocedure('lamina_app_a9d4034da07d()') IS NULL THEN
    CREATE FUNCTION lamina_app_a9d4034da07d() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp AS $lamina_0_body$
    DECLARE
      noted text[] := nullif(current_setting('lamina.lamina_app_a9d4034da07d', true), '');
    BEGIN
      IF TG_TABLE_NAME <> 'lamina_app_outbox' THEN RETURN NULL; END IF;
      IF OLD.column_names = '(deleted)' THEN RETURN NULL; END IF;
      IF array_position(noted, OLD.table_name) IS NULL THEN
        EXECUTE format('INSERT INTO %s (table_name, column_names) VALUES ($1, $2)', TG_RELID::regclass)
          USING OLD.table_name, '(deleted)';
        PERFORM set_config('lamina.lamina_app_a9d4034da07d', (noted || OLD.table_name)::text, true);
      END IF;
      RETURN OLD;
    END $lamina_0_body$;
    FOR item IN SELECT coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role
    FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
    WHERE oid = 'lamina_app_a9d4034da07d()'::regprocedure AND grantee <> proowner LOOP
      EXECUTE format('REVOKE ALL ON FUNCTION lamina_app_a9d4034da07d() FROM %s', item.role);
    END LOOP;
  END IF;
  FOR item IN
    SELECT name, tgenabled, condition FROM (VALUES
      ('lamina_app_outbox', 'coalesce(strpos(current_query(), '' AND xid <> ALL (''), 0) = 0'),
      ('lamina_app_missed', 'OLD.replica < 0'),
      ('lamina_app_crossed', 'true')) AS guarded (name, condition)
    LEFT JOIN pg_trigger ON tgrelid = name::regclass AND tgname = 'lamina_app_a9d4034da07d' WHERE tgenabled IS DISTINCT FROM 'A'
  LOOP
    IF item.tgenabled IS NULL THEN
      IF NOT has_table_privilege(item.name, 'TRIGGER') THEN
        EXECUTE format('GRANT TRIGGER ON %s TO CURRENT_USER', item.name);
      END IF;
      EXECUTE format('CREATE TRIGGER lamina_app_a9d4034da07d BEFORE DELETE ON %s FOR EACH ROW '
        'WHEN (current_setting(''lamina.relay'', true) IS DISTINCT FROM ''on'' AND %s) '
        'EXECUTE FUNCTION lamina_app_a9d4034da07d()', item.name, item.condition);
    END IF;
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER lamina_app_a9d4034da07d', item.name);
  END LOOP;
  PERFORM set_config('search_path', path, true);
END $lamina_0$;

DO $lamina_0$
DECLARE
  home text := coalesce((SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE pg_class.oid = to_regclass('lamina_app_outbox')), current_schema);
  outbox text := format('%I.lamina_app_outbox', home);
  func text := format('%I.lamina_app_c5e144a3f838()', home);
  watched regclass := '"items"';
  binding text := (SELECT format(' IF (pg_catalog.pg_partition_root(TG_RELID) OPERATOR(pg_catalog.=) pg_catalog.pg_partition_root(%L))'
    ' IS NOT TRUE THEN RETURN NULL; END IF;', format('%s.%I', c.relnamespace::regnamespace, c.relname)) FROM pg_class c WHERE oid = watched AND relkind = 'p');
  wanted jsonb := E'{"keys":[["id"],["org"]],"busy":["seen"],"children":[{"id":"f4e623b3bdef","owner":"org","child":"\\"public\\".\\"parts\\"","columns":["item"],"parent":"\\"public\\".\\"items\\"","references":["id"]}]}';
  keys jsonb;
  change text;
  body text := $lamina_0_body$
DECLARE
  reported pg_catalog.text;
  change pg_catalog.text;
BEGIN
  BEGINlamina_0_binding
    IF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
      OLD."seen" := NEW."seen";
      IF OLD OPERATOR(pg_catalog.*=) NEW THEN RETURN NULL; END IF;
    END IF;
    reported := pg_catalog.current_setting('lamina.lamina_app_c5e144a3f838', true);
    IF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' AND NOT pg_catalog.record_image_eq(
      ROW(OLD."org", OLD."id"),
      ROW(NEW."org", NEW."id")) THEN
      INSERT INTO lamina_0_home.lamina_app_crossed VALUES ('f4e623b3bdef');
    ELSIF TG_OP OPERATOR(pg_catalog.=) 'DELETE' THEN
      IF EXISTS (SELECT FROM "public"."items" AS other
        WHERE (other."org" OPERATOR(pg_catalog.=) OLD."org") IS NOT TRUE
          AND other."id" OPERATOR(pg_catalog.=) OLD."id") THEN
        INSERT INTO lamina_0_home.lamina_app_crossed VALUES ('f4e623b3bdef');
      END IF;
    END IF;
    IF reported OPERATOR(pg_catalog.=) 'table' THEN RETURN NULL; END IF;
    change := lamina_0_change;
    IF reported OPERATOR(pg_catalog.<>) '' OR NOT pg_catalog.has_table_privilege(lamina_0_outbox, 'INSERT') OR pg_catalog.row_security_active(lamina_0_outbox) OR pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.=) 'replica' THEN
      IF pg_catalog.octet_length(reported) OPERATOR(pg_catalog.<=) 640
        AND pg_catalog.strpos(reported, pg_catalog.format('%20s', pg_catalog.hashtextextended(change, 0))) OPERATOR(pg_catalog.>) 0 THEN
        RETURN NULL;
      ELSIF pg_catalog.octet_length(reported) OPERATOR(pg_catalog.>=) 10000 THEN
        change := '';
      END IF;
      IF NOT pg_catalog.has_table_privilege(lamina_0_outbox, 'INSERT') OR pg_catalog.row_security_active(lamina_0_outbox) THEN RETURN NULL; END IF;
      IF pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.=) 'replica' THEN
        FOR attempt IN 1..2 LOOP
          EXIT WHEN EXISTS (SELECT FROM lamina_0_home.lamina_app_progress
                            WHERE file OPERATOR(pg_catalog.=) pg_catalog.pg_relation_filepath(lamina_0_outbox));
          IF attempt OPERATOR(pg_catalog.=) 2 THEN RETURN NULL; END IF;
          PERFORM pg_catalog.pg_advisory_xact_lock_shared(pg_catalog.hashtextextended('lamina_app_outbox', 2));
        END LOOP;
      END IF;
    END IF;
  EXCEPTION WHEN OTHERS THEN
    change := '';
    BEGIN INSERT INTO lamina_0_home.lamina_app_crossed VALUES ('f4e623b3bdef'); EXCEPTION WHEN OTHERS THEN NULL; END;
    BEGIN
      IF pg_catalog.current_setting('lamina.lamina_app_c5e144a3f838', true) OPERATOR(pg_catalog.=) 'table' OR NOT pg_catalog.has_table_privilege(lamina_0_outbox, 'INSERT') OR pg_catalog.row_security_active(lamina_0_outbox) THEN
        RETURN NULL;
      END IF;
    EXCEPTION WHEN OTHERS THEN
      RETURN NULL;
    END;
  END;
  INSERT INTO lamina_0_home.lamina_app_outbox (table_name, column_names) VALUES ('items', change);
  reported := pg_catalog.set_config('lamina.lamina_app_c5e144a3f838', CASE WHEN change OPERATOR(pg_catalog.=) '' THEN 'table'
    ELSE pg_catalog.format('%s%20s', reported, pg_catalog.hashtextextended(change, 0)) END, true);
  RETURN NULL;
END
$lamina_0_body$;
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
  ), header AS (
    SELECT coalesce(jsonb_agg(DISTINCT key ORDER BY key), '[]') AS list FROM fit
  ), listed AS (
    SELECT '%s' || chr(9) || replace(list::text, '%', '%%') || chr(9) AS form, 'TG_OP' AS value, 0 AS n FROM header
    UNION ALL SELECT '%L,', format(value, side), row_number() OVER (ORDER BY side DESC, key, place)
    FROM fit, unnest('{OLD,NEW}'::text[]) AS side
  ), calls AS ( -- a function takes 100 arguments at most
    SELECT n / 90 AS n,
      format('pg_catalog.format(%L, %s)', string_agg(form, '' ORDER BY n), string_agg(value, ', ' ORDER BY n)) AS call
    FROM listed GROUP BY n / 90
  )
  SELECT (SELECT list FROM header),
    (SELECT string_agg(call, ' OPERATOR(pg_catalog.||) ' ORDER BY n) FROM calls),
    (SELECT min(key ->> (place::int - 1)) FROM columns
     WHERE value IS NULL AND key IN (SELECT jsonb_array_elements(wanted -> 'keys')))
  INTO keys, change, item;
  IF item IS NOT NULL THEN
    RAISE EXCEPTION 'column % of % does not exist, or its type cannot be watched', quote_ident(item), watched;
  END IF;
  body := replace(replace(body, 'lamina_0_outbox', quote_literal(outbox) || '::pg_catalog.regclass'),
    'lamina_0_home', quote_ident(home));
  body := '-- lamina 2 ' || jsonb_set(wanted, '{keys}', keys)::text || chr(10)
    || replace(replace(body, 'lamina_0_change', change), 'lamina_0_binding', coalesce(binding, ''));
  EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS %L', func, body);

  FOR item IN SELECT coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role
    FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
    WHERE oid = func::regprocedure AND grantee <> proowner LOOP
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM %s', func, item);
  END LOOP;
  IF binding IS NOT NULL THEN EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', func); END IF;
  owner := (SELECT proowner FROM pg_proc WHERE oid = func::regprocedure);
  FOREACH item IN ARRAY ARRAY[outbox, format('%I.lamina_app_crossed', home)] LOOP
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
  EXECUTE format('CREATE OR REPLACE TRIGGER lamina_app_c5e144a3f838 AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW '
    'EXECUTE FUNCTION %s', watched, func);
  EXECUTE format('CREATE OR REPLACE TRIGGER lamina_app_981d4acfce3a AFTER TRUNCATE ON %s FOR EACH STATEMENT '
    'WHEN (%L::regclass IS NOT NULL) EXECUTE FUNCTION %s', watched, outbox, func);
  EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER lamina_app_c5e144a3f838, ENABLE ALWAYS TRIGGER lamina_app_981d4acfce3a', watched);
END $lamina_0$;

DO $lamina_0$
DECLARE
  home text := coalesce((SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE pg_class.oid = to_regclass('lamina_app_outbox')), current_schema);
  func regprocedure := format('%I.lamina_app_c5e144a3f838()', home);
  watched regclass := '"items"';
  old_relays bool := true;
  old record;
BEGIN
  FOR old IN SELECT relowner::regrole AS owner FROM pg_class
    WHERE oid = watched AND relkind = 'p' AND NOT has_function_privilege(relowner, func, 'EXECUTE')
  LOOP
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', func, old.owner);
  END LOOP;
  BEGIN
    EXECUTE format('SELECT count(*) > 0 FROM %I.lamina_app_relays WHERE id NOT LIKE ''2 %%'' AND expires > now()', home)
      INTO old_relays;
    IF NOT old_relays THEN EXECUTE format('DROP TABLE IF EXISTS %1$I.lamina_app_state, %1$I.lamina_app_mark', home); END IF;
  EXCEPTION WHEN insufficient_privilege OR lock_not_available OR dependent_objects_still_exist THEN
    NULL;
  END;
  FOR old IN
    SELECT tgname, tgfoid::regprocedure AS func, tgenabled <> 'D' AS enabled, tgqual IS NULL AS fires
    FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
    WHERE tgrelid = watched AND tgname ~ '^lamina_app_[0-9a-f]{12}$' AND NOT starts_with(prosrc, '-- lamina ')
  LOOP
    IF NOT old_relays THEN
      BEGIN
        EXECUTE format('DROP FUNCTION %s CASCADE', old.func);
        CONTINUE;
      EXCEPTION WHEN lock_not_available THEN
        NULL;
      END;
    END IF;
    IF old.enabled AND (false OR NOT old_relays) THEN
      EXECUTE format('ALTER TABLE %s DISABLE TRIGGER %I', watched, old.tgname);
    ELSIF old.enabled AND old.fires AND old.tgname = ANY ('{lamina_app_fc04fb0a7032}') THEN
      EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER DELETE ON %s FOR EACH ROW WHEN (false) EXECUTE FUNCTION %s',
        old.tgname, watched, old.func);
      EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', watched, old.tgname);
      EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', old.func);
    END IF;
  END LOOP;
END $lamina_0$;

DO $lamina_0$
DECLARE
  home text := coalesce((SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE pg_class.oid = to_regclass('lamina_app_outbox')), current_schema);
  outbox text := format('%I.lamina_app_outbox', home);
  func text := format('%I.lamina_app_3ba5758f4f79()', home);
  watched regclass := '"parts"';
  binding text := (SELECT format(' IF (pg_catalog.pg_partition_root(TG_RELID) OPERATOR(pg_catalog.=) pg_catalog.pg_partition_root(%L))'
    ' IS NOT TRUE THEN RETURN NULL; END IF;', format('%s.%I', c.relnamespace::regnamespace, c.relname)) FROM pg_class c WHERE oid = watched AND relkind = 'p');
  wanted jsonb := E'{"keys":[["id"],["org"],["item"]],"parents":[{"id":"f4e623b3bdef","owner":"org","child":"\\"public\\".\\"parts\\"","columns":["item"],"parent":"\\"public\\".\\"items\\"","references":["id"]}]}';
  keys jsonb;
  change text;
  body text := $lamina_0_body$
DECLARE
  reported pg_catalog.text := pg_catalog.current_setting('lamina.lamina_app_3ba5758f4f79', true);
  change pg_catalog.text;
BEGIN
  BEGINlamina_0_binding
    IF OLD OPERATOR(pg_catalog.*=) NEW THEN RETURN NULL; END IF;
    IF NEW."item" IS NOT NULL AND NOT pg_catalog.record_image_eq(
      ROW(OLD."org", OLD."item"),
      ROW(NEW."org", NEW."item")) THEN
      IF NOT EXISTS (SELECT FROM "public"."items" AS other WHERE
        other."org" OPERATOR(pg_catalog.=) NEW."org" AND
        other."id" OPERATOR(pg_catalog.=) NEW."item") THEN
        INSERT INTO lamina_0_home.lamina_app_crossed VALUES ('f4e623b3bdef');
      END IF;
    END IF;
    IF reported OPERATOR(pg_catalog.=) 'table' THEN RETURN NULL; END IF;
    change := lamina_0_change;
    IF reported OPERATOR(pg_catalog.<>) '' OR NOT pg_catalog.has_table_privilege(lamina_0_outbox, 'INSERT') OR pg_catalog.row_security_active(lamina_0_outbox) OR pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.=) 'replica' THEN
      IF pg_catalog.octet_length(reported) OPERATOR(pg_catalog.<=) 640
        AND pg_catalog.strpos(reported, pg_catalog.format('%20s', pg_catalog.hashtextextended(change, 0))) OPERATOR(pg_catalog.>) 0 THEN
        RETURN NULL;
      ELSIF pg_catalog.octet_length(reported) OPERATOR(pg_catalog.>=) 10000 THEN
        change := '';
      END IF;
      IF NOT pg_catalog.has_table_privilege(lamina_0_outbox, 'INSERT') OR pg_catalog.row_security_active(lamina_0_outbox) THEN RETURN NULL; END IF;
      IF pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.=) 'replica' THEN
        FOR attempt IN 1..2 LOOP
          EXIT WHEN EXISTS (SELECT FROM lamina_0_home.lamina_app_progress
                            WHERE file OPERATOR(pg_catalog.=) pg_catalog.pg_relation_filepath(lamina_0_outbox));
          IF attempt OPERATOR(pg_catalog.=) 2 THEN RETURN NULL; END IF;
          PERFORM pg_catalog.pg_advisory_xact_lock_shared(pg_catalog.hashtextextended('lamina_app_outbox', 2));
        END LOOP;
      END IF;
    END IF;
  EXCEPTION WHEN OTHERS THEN
    change := '';
    BEGIN INSERT INTO lamina_0_home.lamina_app_crossed VALUES ('f4e623b3bdef'); EXCEPTION WHEN OTHERS THEN NULL; END;
    BEGIN
      IF pg_catalog.current_setting('lamina.lamina_app_3ba5758f4f79', true) OPERATOR(pg_catalog.=) 'table' OR NOT pg_catalog.has_table_privilege(lamina_0_outbox, 'INSERT') OR pg_catalog.row_security_active(lamina_0_outbox) THEN
        RETURN NULL;
      END IF;
    EXCEPTION WHEN OTHERS THEN
      RETURN NULL;
    END;
  END;
  INSERT INTO lamina_0_home.lamina_app_outbox (table_name, column_names) VALUES ('parts', change);
  reported := pg_catalog.set_config('lamina.lamina_app_3ba5758f4f79', CASE WHEN change OPERATOR(pg_catalog.=) '' THEN 'table'
    ELSE pg_catalog.format('%s%20s', reported, pg_catalog.hashtextextended(change, 0)) END, true);
  RETURN NULL;
END
$lamina_0_body$;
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
  ), header AS (
    SELECT coalesce(jsonb_agg(DISTINCT key ORDER BY key), '[]') AS list FROM fit
  ), listed AS (
    SELECT '%s' || chr(9) || replace(list::text, '%', '%%') || chr(9) AS form, 'TG_OP' AS value, 0 AS n FROM header
    UNION ALL SELECT '%L,', format(value, side), row_number() OVER (ORDER BY side DESC, key, place)
    FROM fit, unnest('{OLD,NEW}'::text[]) AS side
  ), calls AS ( -- a function takes 100 arguments at most
    SELECT n / 90 AS n,
      format('pg_catalog.format(%L, %s)', string_agg(form, '' ORDER BY n), string_agg(value, ', ' ORDER BY n)) AS call
    FROM listed GROUP BY n / 90
  )
  SELECT (SELECT list FROM header),
    (SELECT string_agg(call, ' OPERATOR(pg_catalog.||) ' ORDER BY n) FROM calls),
    (SELECT min(key ->> (place::int - 1)) FROM columns
     WHERE value IS NULL AND key IN (SELECT jsonb_array_elements(wanted -> 'keys')))
  INTO keys, change, item;
  IF item IS NOT NULL THEN
    RAISE EXCEPTION 'column % of % does not exist, or its type cannot be watched', quote_ident(item), watched;
  END IF;
  body := replace(replace(body, 'lamina_0_outbox', quote_literal(outbox) || '::pg_catalog.regclass'),
    'lamina_0_home', quote_ident(home));
  body := '-- lamina 2 ' || jsonb_set(wanted, '{keys}', keys)::text || chr(10)
    || replace(replace(body, 'lamina_0_change', change), 'lamina_0_binding', coalesce(binding, ''));
  EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS %L', func, body);

  FOR item IN SELECT coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role
    FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
    WHERE oid = func::regprocedure AND grantee <> proowner LOOP
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM %s', func, item);
  END LOOP;
  IF binding IS NOT NULL THEN EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', func); END IF;
  owner := (SELECT proowner FROM pg_proc WHERE oid = func::regprocedure);
  FOREACH item IN ARRAY ARRAY[outbox, format('%I.lamina_app_crossed', home)] LOOP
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
  EXECUTE format('CREATE OR REPLACE TRIGGER lamina_app_3ba5758f4f79 AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW '
    'EXECUTE FUNCTION %s', watched, func);
  EXECUTE format('CREATE OR REPLACE TRIGGER lamina_app_c30b86d0525e AFTER TRUNCATE ON %s FOR EACH STATEMENT '
    'WHEN (%L::regclass IS NOT NULL) EXECUTE FUNCTION %s', watched, outbox, func);
  EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER lamina_app_3ba5758f4f79, ENABLE ALWAYS TRIGGER lamina_app_c30b86d0525e', watched);
END $lamina_0$;

DO $lamina_0$
DECLARE
  home text := coalesce((SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE pg_class.oid = to_regclass('lamina_app_outbox')), current_schema);
  func regprocedure := format('%I.lamina_app_3ba5758f4f79()', home);
  watched regclass := '"parts"';
  old_relays bool := true;
  old record;
BEGIN
  FOR old IN SELECT relowner::regrole AS owner FROM pg_class
    WHERE oid = watched AND relkind = 'p' AND NOT has_function_privilege(relowner, func, 'EXECUTE')
  LOOP
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', func, old.owner);
  END LOOP;
  BEGIN
    EXECUTE format('SELECT count(*) > 0 FROM %I.lamina_app_relays WHERE id NOT LIKE ''2 %%'' AND expires > now()', home)
      INTO old_relays;
    IF NOT old_relays THEN EXECUTE format('DROP TABLE IF EXISTS %1$I.lamina_app_state, %1$I.lamina_app_mark', home); END IF;
  EXCEPTION WHEN insufficient_privilege OR lock_not_available OR dependent_objects_still_exist THEN
    NULL;
  END;
  FOR old IN
    SELECT tgname, tgfoid::regprocedure AS func, tgenabled <> 'D' AS enabled, tgqual IS NULL AS fires
    FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
    WHERE tgrelid = watched AND tgname ~ '^lamina_app_[0-9a-f]{12}$' AND NOT starts_with(prosrc, '-- lamina ')
  LOOP
    IF NOT old_relays THEN
      BEGIN
        EXECUTE format('DROP FUNCTION %s CASCADE', old.func);
        CONTINUE;
      EXCEPTION WHEN lock_not_available THEN
        NULL;
      END;
    END IF;
    IF old.enabled AND (false OR NOT old_relays) THEN
      EXECUTE format('ALTER TABLE %s DISABLE TRIGGER %I', watched, old.tgname);
    ELSIF old.enabled AND old.fires AND old.tgname = ANY ('{lamina_app_534615ca417a}') THEN
      EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER DELETE ON %s FOR EACH ROW WHEN (false) EXECUTE FUNCTION %s',
        old.tgname, watched, old.func);
      EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', watched, old.tgname);
      EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', old.func);
    END IF;
  END LOOP;
END $lamina_0$;
