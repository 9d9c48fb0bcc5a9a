-- The statements that read the catalogue. They lock no watched table, so a migration does not hold them up.
-- The xmin of a catalogue's row changes with the row, even if that is later changed back.

-- name: locate
-- The last column is the schema of the outbox that the search path leads to.
SELECT pg_is_in_recovery(), current_setting('search_path'), coalesce(current_schema, ''),
  coalesce((SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
            WHERE pg_class.oid = to_regclass('{{.P}}outbox')), '');

-- name: default path
SET LOCAL search_path TO DEFAULT;

-- name: database id
SELECT pg_catalog.concat(system_identifier, '/', oid)
FROM pg_catalog.pg_control_system(), pg_catalog.pg_database WHERE datname = pg_catalog.current_database();

-- name: server id
SELECT extract(epoch FROM pg_catalog.pg_postmaster_start_time())::text;

-- name: rows
bit_xor(hash_record_extended(ROW({{.}}, xmin), 0))

-- name: own tables
(SELECT name, c.oid, c.xmin, relpersistence, relowner
 FROM unnest('{ {{- .P}}outbox,{{.P}}crossed,{{.P}}missed,{{.P}}progress,{{.P}}checks,{{.P}}relays}'::name[]) AS name
 LEFT JOIN pg_class c ON relname = name AND relnamespace = to_regnamespace({{text (ident .Home)}}))

-- name: guard
-- Its version, if it fires on all three of its tables.
(SELECT string_agg(concat(t.xmin, ' ', p.xmin), ' ' ORDER BY relname)
 FROM pg_class c JOIN pg_trigger t ON tgrelid = c.oid JOIN pg_proc p ON p.oid = tgfoid
 WHERE relname IN ('{{.P}}outbox', '{{.P}}missed', '{{.P}}crossed')
   AND relnamespace = to_regnamespace({{text (ident .Home)}}) AND tgname = '{{.Guard}}' AND tgenabled = 'A'
 HAVING count(*) = 3)

-- name: roles
(SELECT {{template "rows" "roleid, member"}} FROM pg_auth_members), ' ',
  (SELECT bit_xor(hash_record_extended(ROW(oid, rolinherit, rolsuper, rolbypassrls), 0)) FROM pg_roles
   WHERE rolsuper OR rolbypassrls OR NOT rolinherit)

-- name: definitions of tables
-- For the relations whose oids are in the query's ids.
(SELECT {{template "rows" "attrelid, attnum"}} FROM pg_attribute WHERE attrelid = ANY (ids) AND attnum > 0), ' ',
  (SELECT {{template "rows" "oid"}} FROM pg_trigger WHERE tgrelid = ANY (ids)), ' ',
  (SELECT {{template "rows" "oid"}} FROM pg_enum)

-- name: other definitions
-- Objects of the system have oids below 16384, and those of temporary schemas are each session's own.
(SELECT {{template "rows" "oid"}} FROM pg_constraint WHERE conrelid = ANY (ids)), ' ',
  (SELECT {{template "rows" "indexrelid"}} FROM pg_index WHERE indrelid = ANY (ids) AND indisunique), ' ',
  (SELECT {{template "rows" "oid"}} FROM pg_proc WHERE oid >= 16384 AND NOT pg_is_other_temp_schema(pronamespace)
   AND pronamespace <> pg_my_temp_schema()), ' ',
  (SELECT {{template "rows" "oid"}} FROM pg_rewrite WHERE oid >= 16384
   AND (SELECT relpersistence <> 't' FROM pg_class WHERE oid = ev_class)), ' ',
  (SELECT {{template "rows" "attrelid, attnum"}} FROM pg_attribute WHERE attrelid = ANY (ARRAY(
     SELECT oid FROM pg_class WHERE oid >= 16384 AND relkind IN ('v', 'c') AND relpersistence <> 't'))), ' ',
  (SELECT {{template "rows" "oid"}} FROM pg_namespace WHERE nspname !~ '^pg_'), ' ',
  (SELECT {{template "rows" "oid"}} FROM pg_policy), ' ',
  (SELECT {{template "rows" "oid"}} FROM pg_operator WHERE oid >= 16384), ' ',
  (SELECT {{template "rows" "oid"}} FROM pg_cast WHERE oid >= 16384)

-- name: stamp
-- It changes with all that the statements below read. $1 has the names of tables, $2 the oids that they and their
-- partitions had, and $3 says whether Watch or WatchAll is in use.
SELECT concat(
  current_user, ' ', current_setting('default_transaction_isolation'), ' ', {{template "roles" .}}, ' ',
  (SELECT xmin FROM pg_namespace WHERE nspname = {{text .Home}}), ' ',
  (SELECT string_agg(concat(oid, ' ', xmin), ' ' ORDER BY name) FROM {{template "own tables" .}} AS own), ' ',
  {{template "guard" .}}, ' ',
  (SELECT bit_xor(hash_record_extended(ROW(to_regclass(name)::oid, place), 0))
   FROM json_array_elements_text($1::text::json) WITH ORDINALITY AS wanted (name, place)), ' ',
  (SELECT {{template "rows" "inhrelid"}} FROM pg_inherits WHERE inhparent = ANY (ids)), ' ',
  {{template "definitions of tables" .}}, ' ',
  CASE WHEN $3::bool THEN concat(
    (SELECT {{template "rows" "oid"}} FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't'
     AND relkind IN ('r', 'p', 'v', 'm', 'f')), ' ',
    (SELECT {{template "rows" "oid"}} FROM pg_trigger WHERE NOT tgisinternal), ' ',
    {{template "other definitions" .}})
  ELSE concat(
    (SELECT {{template "rows" "oid"}} FROM pg_class WHERE oid = ANY (ids)), ' ',
    (SELECT {{template "rows" "oid"}} FROM pg_proc WHERE proname >= '{{.P}}' AND proname < '{{.P}}g'))
  END)
FROM (SELECT $2::text::oid[] AS ids OFFSET 0) AS covered;

-- name: own
SELECT json_build_object(
  'role', quote_ident(current_user),
  'isolation', current_setting('default_transaction_isolation'),
  'encoding', current_setting('server_encoding'),
  'database', ({{template "database id"}}),
  'schema', (SELECT xmin::text FROM pg_namespace WHERE nspname = {{text .Home}}),
  'reachable', (SELECT has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = {{text .Home}}),
  'guard', {{template "guard" .}},
  'tables', (SELECT json_agg(json_build_object(
      'name', coalesce(oid::regclass::text, name), 'version', xmin::text, 'logged', relpersistence = 'p',
      'indexed', EXISTS (SELECT FROM pg_index WHERE indrelid = oid), 'owned', pg_has_role(relowner, 'USAGE'),
      'secured', row_security_active(oid),
      'usable', (SELECT bool_and(has_table_privilege(oid, r)) FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) r)))
    FROM {{template "own tables" .}} AS own))::text;

-- name: all tables
-- Those on the search path, other than partitions, an extension's and any watcher's own, which $1 matches.
SELECT CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE nspname END, relname
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = ANY (current_schemas(false)) AND nspname !~ '^pg_' AND nspname <> 'information_schema'
  AND relkind IN ('r', 'p') AND NOT relispartition AND relname !~ $1
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
ORDER BY 1, 2;

-- name: tables
-- One row for each name in $1. A domain has the output function of the type that it is based on.
-- A trigger reaches the outbox if its function's owner may insert there, and row security does not apply to that owner.
SELECT json_build_object(
  'schema', nspname, 'table', root.relname,
  'naming', (SELECT xmin::text FROM pg_type WHERE oid = root.reltype AND root.relkind = 'p'),
  'relations', (
    WITH RECURSIVE tree (id, detaching, depth) AS (
      SELECT root.oid, false, 0
      UNION ALL SELECT inhrelid, inhdetachpending, depth + 1 FROM tree JOIN pg_inherits ON inhparent = id)
    SELECT json_agg(json_build_object(
      'id', id::bigint, 'file', relfilenode::bigint, 'kind', relkind, 'partition', relispartition,
      'detaching', detaching,
      'others', relhasrules OR EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = id AND NOT tgisinternal AND tgname !~ '^lamina_.*[0-9a-f]{12}$'),
      'triggers', (
        SELECT json_object_agg(tgname, json_build_object(
          'enabled', tgenabled, 'type', tgtype, 'version', concat(t.xmin, ' ', p.xmin),
          'owner', proowner::regrole::text, 'shared', has_function_privilege(pg_class.relowner, p.oid, 'EXECUTE'),
          'ours', prosecdef AND pronamespace = to_regnamespace({{text (ident .Home)}})
            AND (root.relkind <> 'p' OR strpos(prosrc, {{template "binding" "root"}}) > 0),
          'reports', CASE WHEN starts_with(prosrc, '-- lamina 2 ') THEN substr(split_part(prosrc, chr(10), 1), 13) END,
          'reaches', (
            SELECT json_object_agg(relname, has_schema_privilege(proowner, relnamespace, 'USAGE')
              AND has_table_privilege(proowner, own.oid, 'INSERT')
              AND (NOT relrowsecurity OR pg_has_role(proowner, relowner, 'USAGE') AND NOT relforcerowsecurity
                   OR (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE oid = proowner)))
            FROM pg_class own WHERE relname IN ('{{.P}}outbox', '{{.P}}crossed') AND relnamespace = pronamespace)))
        FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = id AND tgname ~ '{{.P.TriggerPattern}}')
      ) ORDER BY depth, id)
    FROM tree JOIN pg_class ON pg_class.oid = id),
  'columns', (
    SELECT json_agg(json_build_object(
      'name', attname, 'number', attnum, 'type', format_type(atttypid, atttypmod), 'output', typoutput::text,
      'generated', attgenerated,
      'labels', (SELECT string_agg(enumlabel, ',' ORDER BY enumsortorder) FROM pg_enum
                 WHERE enumtypid IN (atttypid, typbasetype, typelem)),
      'loose', NOT coalesce((SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation), true),
      'key', EXISTS (SELECT FROM pg_index WHERE indrelid = root.oid
                     AND attnum = ANY (indkey[0:CASE WHEN indisunique THEN indnkeyatts - 1 ELSE 0 END]))
          OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = root.oid AND contype = 'f' AND attnum = ANY (conkey))
      ) ORDER BY attnum)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = root.oid AND attnum > 0 AND NOT attisdropped),
  'foreignKeys', (
    SELECT json_agg(json_build_object(
      'name', conname, 'version', concat(k.oid, ' ', k.xmin),
      'parent', (SELECT json_build_object('schema', nspname, 'table', relname)
                 FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE pg_class.oid = confrelid),
      'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)
                       ORDER BY array_position(conkey, attnum)),
      'references', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey)
                          ORDER BY array_position(confkey, attnum))))
    FROM pg_constraint k
    WHERE conrelid = root.oid AND contype = 'f' AND convalidated AND NOT condeferrable AND conparentid = 0))::text
FROM json_array_elements_text($1::text::json) WITH ORDINALITY AS wanted (name, place)
LEFT JOIN pg_class root ON root.oid = to_regclass(name) LEFT JOIN pg_namespace n ON n.oid = root.relnamespace
ORDER BY place;

-- name: definitions
-- It notes which tables have any partition, since a plan does not show one that has none.
-- $1 has the oids of the watched tables, without their partitions. The second column says whether a user's trigger or
-- rule can write where a statement finds no row: one for each statement, or one that runs before or instead of a write.
SELECT concat({{template "roles" .}}, ' ', {{template "definitions of tables" .}}, ' ',
    {{template "other definitions" .}}, ' ',
    (SELECT bit_xor(hashoid(oid)) FROM pg_class WHERE relkind = 'p' AND relpersistence <> 't'
     AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = pg_class.oid)), ' ',
    (SELECT bit_xor(hashtextextended(concat(oid, relname, relnamespace, relowner, relacl, relrowsecurity,
       relforcerowsecurity, CASE WHEN relkind = 'v' THEN reloptions END, pg_table_is_visible(oid)), 0))
     FROM pg_class WHERE oid = ANY (ids) OR oid >= 16384 AND relkind = 'v' AND relpersistence <> 't')),
  EXISTS (SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgname !~ '^lamina_.*[0-9a-f]{12}$' AND tgtype & 67 <> 1)
    OR EXISTS (SELECT FROM pg_rewrite WHERE oid >= 16384 AND rulename <> '_RETURN')
FROM (SELECT $1::text::oid[] AS ids OFFSET 0) AS covered;

-- name: writers
-- The views that call a user's volatile function, and the views of those. A policy runs at every read of its table, and
-- its function is often volatile only by default, so that counts only if it has a word that could write.
-- A function that takes one argument can be called with no parentheses, as in (x).f.
WITH RECURSIVE calls AS (
  SELECT classid, objid, prosrc FROM pg_depend
  LEFT JOIN pg_operator o ON refclassid = 'pg_operator'::regclass AND o.oid = refobjid
  JOIN pg_proc p ON p.oid = CASE WHEN refclassid = 'pg_proc'::regclass THEN refobjid ELSE o.oprcode::oid END
  WHERE classid IN ('pg_rewrite'::regclass, 'pg_policy'::regclass) AND p.oid >= 16384 AND provolatile = 'v'
), writers (id) AS (
  SELECT ev_class FROM calls JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND r.oid = objid
  UNION SELECT polrelid FROM calls JOIN pg_policy p ON classid = 'pg_policy'::regclass AND p.oid = objid
  WHERE prosrc = '' OR prosrc ~* '\m(insert|update|delete|merge|execute|perform|call)\M'
  UNION SELECT ev_class FROM writers JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = id
  JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND r.oid = objid
)
SELECT coalesce(json_agg(name ORDER BY name), '[]')::text FROM (
  SELECT relname FROM writers JOIN pg_class ON oid = id WHERE relkind <> 'm'
  UNION SELECT proname FROM pg_proc
  WHERE oid >= 16384 AND provolatile = 'v' AND pronargs > 0 AND pronargs - pronargdefaults <= 1
) AS names (name);

-- name: verified
SELECT coalesce(json_object_agg(substr(id, 7), fingerprint ORDER BY id), '{}')::text FROM {{.Checks}}
WHERE id LIKE 'owner %' AND substr(id, 7) NOT IN (SELECT link FROM {{.Crossed}});
