-- The statements that give a watched table its triggers. They are run as those of install.sql are.

-- name: function
-- The body of a table's trigger function. It runs as its owner, so that a writer needs no right to the outbox, and it
-- names the schema of every function and operator, so that the writer's search path cannot replace one.
--
-- All that a migration can break is in a block of its own, and then the row reports the whole table. The INSERT is
-- outside that block, where it takes no transaction id of its own. If the outbox cannot be written, the write goes on:
-- the watcher sees from the catalogue that this is or was so.
--
-- A setting that lasts for the transaction holds 20 characters for each change that it has reported. It is searched
-- only while it is short. After 500 changes the table is reported, and each further row costs next to nothing.
-- A rollback to a savepoint takes back both the setting and the outbox rows.
--
-- A session that applies replication reports nothing until a watcher has run on this database.
--
-- The server prepares each expression anew in every transaction that reaches it, which is most of the cost of a write
-- to one row. So that write passes few of them. A condition on the trigger would be no cheaper, unless it named the
-- columns, and then they could be neither dropped nor altered.
DECLARE
  reported pg_catalog.text{{if not .Busy}} := {{template "reported" .}}{{end}};
  change pg_catalog.text;
BEGIN
  {{- if not .Links}}
  IF {{if .Busy}}{{template "reported" .}}{{else}}reported{{end}} OPERATOR(pg_catalog.=) 'table' THEN
    RETURN NULL;
  END IF;
  {{- end}}
  BEGIN{{.Tag}}_binding
    {{- if .Busy}}
    IF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
      {{- range .Busy}}
      OLD.{{ident .}} := NEW.{{ident .}};
      {{- end}}
      IF OLD OPERATOR(pg_catalog.*=) NEW THEN RETURN NULL; END IF;
    END IF;
    reported := {{template "reported" .}};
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
    IF reported OPERATOR(pg_catalog.<>) '' OR {{template "unwritable" .}} OR {{template "replicating"}} THEN
      IF pg_catalog.octet_length(reported) OPERATOR(pg_catalog.<=) 640
        AND pg_catalog.strpos(reported, pg_catalog.format('%20s', {{template "digest"}})) OPERATOR(pg_catalog.>) 0 THEN
        RETURN NULL;
      ELSIF pg_catalog.octet_length(reported) OPERATOR(pg_catalog.>=) 10000 THEN
        change := '';
      END IF;
      IF {{template "unwritable" .}} THEN RETURN NULL; END IF;
      IF {{template "replicating"}} THEN
        FOR attempt IN 1..2 LOOP
          EXIT WHEN EXISTS (SELECT FROM {{.Tag}}_home.{{.P}}progress
                            WHERE file OPERATOR(pg_catalog.=) pg_catalog.pg_relation_filepath({{.Tag}}_outbox));
          IF attempt OPERATOR(pg_catalog.=) 2 THEN RETURN NULL; END IF;
          PERFORM pg_catalog.pg_advisory_xact_lock_shared(pg_catalog.hashtextextended('{{.P}}outbox', 2));
        END LOOP;
      END IF;
    END IF;
  EXCEPTION WHEN OTHERS THEN
    change := '';
    {{- range .Links}}
    BEGIN {{template "crossed" ($.For .)}}; EXCEPTION WHEN OTHERS THEN NULL; END;
    {{- end}}
    BEGIN
      IF {{template "reported" .}} OPERATOR(pg_catalog.=) 'table' OR {{template "unwritable" .}} THEN
        RETURN NULL;
      END IF;
    EXCEPTION WHEN OTHERS THEN
      RETURN NULL;
    END;
  END;
  INSERT INTO {{.Tag}}_home.{{.P}}outbox (table_name, column_names) VALUES ({{text .Table.Label}}, change);
  reported := pg_catalog.set_config('lamina.{{.Function}}', CASE WHEN change OPERATOR(pg_catalog.=) '' THEN 'table'
    ELSE pg_catalog.format('%s%20s', reported, {{template "digest"}}) END, true);
  RETURN NULL;
END

-- name: reported
pg_catalog.current_setting('lamina.{{.Function}}', true)

-- name: digest
pg_catalog.hashtextextended(change, 0)

-- name: replicating
pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.=) 'replica'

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

-- name: binding
-- Whoever adds a partition must be able to execute the function, and any role may come to own the table. So everyone
-- may execute that of a partitioned table, and it starts with this, by which it does nothing on any other table.
format(' IF (pg_catalog.pg_partition_root(TG_RELID) OPERATOR(pg_catalog.=) pg_catalog.pg_partition_root(%L))'
    ' IS NOT TRUE THEN RETURN NULL; END IF;', format('%s.%I', {{.}}.relnamespace::regnamespace, {{.}}.relname))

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
  binding text := (SELECT {{template "binding" "c"}} FROM pg_class c WHERE oid = watched AND relkind = 'p');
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
  body := replace(replace(body, '{{.Tag}}_outbox', quote_literal(outbox) || '::pg_catalog.regclass'),
    '{{.Tag}}_home', quote_ident(home));
  body := '-- lamina 2 ' || jsonb_set(wanted, '{keys}', keys)::text || chr(10)
    || replace(replace(body, '{{.Tag}}_change', change), '{{.Tag}}_binding', coalesce(binding, ''));
  EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS %L', func, body);

  FOR item IN {{template "other executors" "func"}} LOOP
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM %s', func, item);
  END LOOP;
  IF binding IS NOT NULL THEN EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', func); END IF;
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
-- Build ef88627 had a trigger for each Rows, and its watchers look for them by name. While one of those runs, the
-- triggers that this build has replaced stay, but never fire. If tags are keyed they are disabled instead, and such a
-- watcher then drops the table at each check. When none runs, they go, with the tables that only it used.
--
-- The owner of a partitioned table needs the function in order to add a partition, even if PUBLIC has lost it.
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
