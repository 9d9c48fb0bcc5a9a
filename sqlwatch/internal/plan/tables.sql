-- name: tables
-- The relations that a plan scans, given as JSON. A partition is described by its root. Temporary ones are left out.
SELECT coalesce(pg_catalog.json_agg(pg_catalog.json_build_object(
  'Scanned', scanned,
  'Root', pg_catalog.json_build_object('Schema', rn.nspname, 'Table', r.relname),
  'RowSecurity', r.relrowsecurity,
  'Columns', (
    SELECT pg_catalog.json_object_agg(a.attname, pg_catalog.json_build_object(
      'Type', pg_catalog.format_type(base.oid, -1),
      'Enum', base.typtype = 'e',
      'LooseCollation', EXISTS (
        SELECT FROM pg_catalog.pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic),
      'Readable', pg_catalog.has_column_privilege(r.oid, a.attnum, 'SELECT'),
      'Unique', EXISTS (
        SELECT FROM pg_catalog.pg_index
        WHERE indrelid = r.oid AND indisunique AND indnkeyatts = 1 AND indkey[0] = a.attnum)))
    FROM pg_catalog.pg_attribute a
    JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
    JOIN pg_catalog.pg_type base ON base.oid = CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.oid END
    WHERE a.attrelid = r.oid AND a.attnum > 0 AND NOT a.attisdropped),
  'Distinct', (
    SELECT pg_catalog.json_object_agg(attname,
      CASE WHEN n_distinct < 0 THEN -n_distinct * r.reltuples ELSE n_distinct END)
    FROM pg_catalog.pg_stats WHERE schemaname = rn.nspname AND tablename = r.relname),
  'ForeignKeys', (
    SELECT pg_catalog.json_agg(pg_catalog.json_build_object(
      'Name', k.conname,
      'Column', (SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = k.conrelid AND attnum = k.conkey[1]),
      'Parent', (
        SELECT pg_catalog.json_build_object('Schema', pn.nspname, 'Table', p.relname)
        FROM pg_catalog.pg_class p JOIN pg_catalog.pg_namespace pn ON pn.oid = p.relnamespace
        WHERE p.oid = k.confrelid),
      'ParentColumn', (
        SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = k.confrelid AND attnum = k.confkey[1]),
      'Enforced', k.convalidated AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_trigger WHERE tgconstraint = k.oid AND tgenabled NOT IN ('O', 'A'))))
    FROM pg_catalog.pg_constraint k
    WHERE k.conrelid = r.oid AND k.contype = 'f' AND k.conparentid = 0 AND pg_catalog.cardinality(k.conkey) = 1)
)), '[]')::text
FROM pg_catalog.json_array_elements($1::text::json) AS scanned
JOIN pg_catalog.pg_namespace n ON n.nspname = (scanned ->> 'Schema')::name
JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = (scanned ->> 'Table')::name
JOIN pg_catalog.pg_class r ON r.oid = coalesce(pg_catalog.pg_partition_root(c.oid), c.oid)
JOIN pg_catalog.pg_namespace rn ON rn.oid = r.relnamespace
WHERE c.relpersistence <> 't';
