-- name: definitions
-- Whatever some names could stand for, given as JSON: on the search path, or in a schema that is among the words.
WITH given AS MATERIALIZED (
  SELECT ARRAY(SELECT pg_catalog.json_array_elements_text(j -> 'Words'))::name[] AS words,
    ARRAY(SELECT pg_catalog.json_array_elements_text(j -> 'Calls'))::name[] AS calls,
    ARRAY(SELECT pg_catalog.json_array_elements_text(j -> 'Operators'))::name[] AS operators
  FROM (SELECT $1::text::json) AS argument (j)
), relations AS (
  SELECT c.oid, c.relkind, c.relrowsecurity
  FROM given, pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
  WHERE c.relname = ANY (words) AND (n.nspname = ANY (words) OR pg_catalog.pg_table_is_visible(c.oid))
), found (kind, name, label, volatility, sets, body, "session") AS (
  SELECT 'view', '', oid::regclass::text, '', false, pg_catalog.pg_get_viewdef(oid), false
  FROM relations WHERE relkind = 'v'
  UNION ALL
  SELECT 'policy', '', p.oid::text, '', false, pg_catalog.pg_get_expr(p.polqual, p.polrelid), false
  FROM relations r JOIN pg_catalog.pg_policy p ON p.polrelid = r.oid WHERE r.relrowsecurity
  UNION ALL
  -- t.f calls f(t). An aggregate is always marked immutable, so its parts speak for it.
  SELECT CASE WHEN p.oid < 16384 THEN 'builtin' ELSE 'function' END, p.proname::text, p.oid::regprocedure::text,
    greatest(p.provolatile::text, (
      SELECT pg_catalog.max(part.provolatile::text) FROM pg_catalog.pg_aggregate a, pg_catalog.pg_proc part
      WHERE a.aggfnoid = p.oid AND part.oid >= 16384 AND part.oid IN (a.aggtransfn, a.aggfinalfn, a.aggcombinefn,
        a.aggmtransfn, a.aggminvtransfn, a.aggmfinalfn))),
    p.proretset,
    CASE WHEN p.oid >= 16384 AND p.prolang = 14 THEN coalesce(pg_catalog.pg_get_function_sqlbody(p.oid), p.prosrc) END,
    p.oid >= 16384 AND p.prosrc ~* '\mset_config\M|\mset\s+(session\s+|local\s+)?(role|search_path|schema|time)'
  FROM given, pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
  WHERE p.proname = ANY (words) AND (p.oid >= 16384 OR p.provolatile <> 'i')
    AND (p.proname = ANY (calls) OR (SELECT typtype = 'c' FROM pg_catalog.pg_type WHERE oid = p.proargtypes[0]))
    AND (n.nspname = ANY (words) OR n.nspname = ANY (pg_catalog.current_schemas(true)))
  UNION ALL
  -- Operators and casts call functions without naming them. Those of extensions are in C, and read no tables.
  SELECT 'operator', o.oprname::text, p.oid::regprocedure::text, p.provolatile::text, false, NULL, false
  FROM given, pg_catalog.pg_operator o JOIN pg_catalog.pg_proc p ON p.oid = o.oprcode
  WHERE o.oid >= 16384 AND o.oprname = ANY (operators) AND p.provolatile <> 'i' AND p.prolang NOT IN (12, 13)
  UNION ALL
  SELECT 'cast', word::text, p.oid::regprocedure::text, p.provolatile::text, false, NULL, false
  FROM given, pg_catalog.pg_cast c JOIN pg_catalog.pg_proc p ON p.oid = c.castfunc
    JOIN pg_catalog.pg_type t ON t.oid = c.casttarget,
    pg_catalog.unnest(ARRAY[t.typname, pg_catalog.split_part(pg_catalog.format_type(t.oid, NULL), ' ', 1)::name]) word
  WHERE c.oid >= 16384 AND word = ANY (words) AND p.provolatile <> 'i' AND p.prolang NOT IN (12, 13)
)
SELECT pg_catalog.json_build_object(
  'Found', (SELECT pg_catalog.json_agg(found) FROM found),
  'TimeTypes', (
    SELECT pg_catalog.json_agg(typname) FROM given, pg_catalog.pg_type
    WHERE typname = ANY (words) AND oid >= 16384 AND typcategory IN ('D', 'A', 'C', 'R')),
  'LooseCollations', EXISTS (SELECT FROM pg_catalog.pg_collation WHERE oid >= 16384 AND NOT collisdeterministic),
  'LooseTypes', EXISTS (
    SELECT FROM pg_catalog.pg_collation c JOIN pg_catalog.pg_depend d
      ON d.refclassid = 'pg_catalog.pg_collation'::regclass AND d.refobjid = c.oid
    WHERE c.oid >= 16384 AND NOT c.collisdeterministic AND (d.classid = 'pg_catalog.pg_type'::regclass
      OR d.classid = 'pg_catalog.pg_class'::regclass AND d.objid IN (SELECT oid FROM relations))),
  'OddEquality', EXISTS (
    SELECT FROM pg_catalog.pg_operator o JOIN pg_catalog.pg_type t ON t.oid IN (o.oprleft, o.oprright)
    WHERE o.oid >= 16384 AND o.oprname = '=' AND (t.typtype IN ('d', 'e')
      OR t.oid = ANY ('{int2,int4,int8,text,varchar,bool,uuid,bytea}'::regtype[]::oid[]))),
  'UTF8', pg_catalog.current_setting('client_encoding') = 'UTF8',
  'PlainLower', pg_catalog.lower('ABCDEFGHIJKLMNOPQRSTUVWXYZ') = 'abcdefghijklmnopqrstuvwxyz'
)::text;
