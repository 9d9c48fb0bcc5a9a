-- name: plan settings
-- They make a plan that holds for any arguments, in which each scan has all its conditions in one filter and every
-- partition appears. The first three columns are facts about the session.
SELECT pg_catalog.current_setting('standard_conforming_strings'),
  pg_catalog.current_setting('server_version_num'),
  CASE pg_catalog.current_setting('transaction_isolation') WHEN 'read committed' THEN '0'
    ELSE extract(epoch FROM pg_catalog.clock_timestamp() - pg_catalog.now())::text END,
  pg_catalog.count(pg_catalog.set_config(name, setting, true))::text
FROM (VALUES ('plan_cache_mode', 'force_generic_plan'), ('enable_partition_pruning', 'off'),
  ('constraint_exclusion', 'off'), ('enable_partitionwise_join', 'off'), ('enable_partitionwise_aggregate', 'off'),
  ('enable_seqscan', 'on'), ('enable_indexscan', 'off'), ('enable_indexonlyscan', 'off'),
  ('enable_bitmapscan', 'off'), ('enable_tidscan', 'off'), ('enable_hashjoin', 'on'), ('enable_mergejoin', 'off'),
  ('enable_nestloop', 'off'), ('max_parallel_workers_per_gather', '0'), ('jit', 'off'), ('bytea_output', 'hex'),
  ('quote_all_identifiers', 'off')) AS settings (name, setting);

-- name: parameter types
-- Of the prepared statement $1.
SELECT pg_catalog.format_type(t, -1)
FROM pg_catalog.pg_prepared_statements, pg_catalog.unnest(parameter_types) WITH ORDINALITY AS p (t, n)
WHERE name = $1 ORDER BY n;
