DO $lamina$ BEGIN
IF to_regclass('lamina_app_outbox') IS NULL THEN
  CREATE TABLE lamina_app_outbox (
    xid bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
    written_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    table_name text NOT NULL,
    column_names text NOT NULL DEFAULT '',
    row_values text
  ) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);
  CREATE INDEX ON lamina_app_outbox (xid);
  ALTER TABLE lamina_app_outbox REPLICA IDENTITY FULL;
END IF;
CREATE TABLE IF NOT EXISTS lamina_app_mark (id int PRIMARY KEY DEFAULT 1, mark bigint NOT NULL);
CREATE UNLOGGED TABLE IF NOT EXISTS lamina_app_state (
  id int PRIMARY KEY DEFAULT 1,
  epoch text NOT NULL,
  server_start timestamptz NOT NULL DEFAULT pg_postmaster_start_time(),
  sent_below bigint NOT NULL DEFAULT 0,
  sent_except text NOT NULL DEFAULT ''
);
CREATE UNLOGGED TABLE IF NOT EXISTS lamina_app_checks (id text PRIMARY KEY, fingerprint text NOT NULL);
CREATE UNLOGGED TABLE IF NOT EXISTS lamina_app_relays (id text PRIMARY KEY, expires timestamptz NOT NULL);
CREATE UNLOGGED TABLE IF NOT EXISTS lamina_app_missed (
  replica bigint, table_name text, first_mark bigint NOT NULL, last_mark bigint NOT NULL, PRIMARY KEY (replica, table_name)
);
END $lamina$;

CREATE OR REPLACE FUNCTION lamina_app_698cb395a6e7() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path FROM CURRENT SET bytea_output = 'hex' AS $lamina$
DECLARE
  reported text := coalesce(pg_catalog.current_setting('lamina.lamina_app_698cb395a6e7', true), '');
  total int;
  changed text[];
  item text;
BEGIN
  IF reported = 'table' THEN RETURN NULL; END IF;
  BEGIN
    total := ('0' || pg_catalog.split_part(reported, ' ', 1))::int;
    IF TG_OP <> 'INSERT' THEN changed := ARRAY[
      CASE WHEN OLD."org_id" IS NULL THEN 'null' ELSE pg_catalog.encode(pg_catalog.substr(pg_catalog.convert_to(pg_catalog.concat(OLD."org_id"), 'UTF8'), 1, 256), 'hex') END || ',' ||
      CASE WHEN OLD."title" IS NULL THEN 'null' ELSE pg_catalog.encode(pg_catalog.substr(pg_catalog.convert_to(pg_catalog.concat(OLD."title"), 'UTF8'), 1, 256), 'hex') END]; END IF;
    IF TG_OP <> 'DELETE' THEN changed := changed || ARRAY[
      CASE WHEN NEW."org_id" IS NULL THEN 'null' ELSE pg_catalog.encode(pg_catalog.substr(pg_catalog.convert_to(pg_catalog.concat(NEW."org_id"), 'UTF8'), 1, 256), 'hex') END || ',' ||
      CASE WHEN NEW."title" IS NULL THEN 'null' ELSE pg_catalog.encode(pg_catalog.substr(pg_catalog.convert_to(pg_catalog.concat(NEW."title"), 'UTF8'), 1, 256), 'hex') END]; END IF;
  EXCEPTION WHEN OTHERS THEN
    changed := ARRAY[NULL];
  END;
  FOREACH item IN ARRAY changed LOOP
    CONTINUE WHEN pg_catalog.strpos(reported, '<' || item || '>') > 0;
    IF total >= 500 THEN item := NULL; END IF;
    INSERT INTO lamina_app_outbox (table_name, column_names, row_values) VALUES ('issues', 'org_id+title', item);
    total := total + 1;
    reported := pg_catalog.set_config('lamina.lamina_app_698cb395a6e7',
      coalesce(total::text || ' ' || pg_catalog.split_part(reported, ' ', 2) || '<' || item || '>', 'table'), true);
    EXIT WHEN item IS NULL;
  END LOOP;
  RETURN NULL;
END
$lamina$;

DO $lamina$ BEGIN
EXECUTE format('ALTER FUNCTION lamina_app_698cb395a6e7() SET search_path = pg_catalog, %s, pg_temp',
  (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = 'lamina_app_outbox'::regclass));
END $lamina$;

COMMENT ON FUNCTION lamina_app_698cb395a6e7() IS 'Rows("issues", "org_id", "title")';

DO $lamina$
DECLARE owner regrole := (SELECT proowner FROM pg_proc WHERE oid = 'lamina_app_698cb395a6e7'::regproc);
BEGIN
IF NOT has_table_privilege(owner, 'lamina_app_outbox', 'INSERT') THEN
  RAISE EXCEPTION 'the outbox belongs to another role; as that role, run GRANT INSERT ON lamina_app_outbox TO %', owner;
END IF;
CREATE OR REPLACE TRIGGER lamina_app_698cb395a6e7 AFTER INSERT OR UPDATE OR DELETE ON "issues"
FOR EACH ROW EXECUTE FUNCTION lamina_app_698cb395a6e7();
END $lamina$;

ALTER TABLE "issues" ENABLE ALWAYS TRIGGER lamina_app_698cb395a6e7;

CREATE OR REPLACE FUNCTION lamina_app_35d0b0a13e54() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path FROM CURRENT SET bytea_output = 'hex' AS $lamina$
BEGIN
  INSERT INTO lamina_app_outbox (table_name) VALUES ('issues');
  RETURN NULL;
END
$lamina$;

DO $lamina$ BEGIN
EXECUTE format('ALTER FUNCTION lamina_app_35d0b0a13e54() SET search_path = pg_catalog, %s, pg_temp',
  (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = 'lamina_app_outbox'::regclass));
END $lamina$;

COMMENT ON FUNCTION lamina_app_35d0b0a13e54() IS 'TRUNCATE "issues"';

DO $lamina$
DECLARE owner regrole := (SELECT proowner FROM pg_proc WHERE oid = 'lamina_app_35d0b0a13e54'::regproc);
BEGIN
IF NOT has_table_privilege(owner, 'lamina_app_outbox', 'INSERT') THEN
  RAISE EXCEPTION 'the outbox belongs to another role; as that role, run GRANT INSERT ON lamina_app_outbox TO %', owner;
END IF;
CREATE OR REPLACE TRIGGER lamina_app_35d0b0a13e54 AFTER TRUNCATE ON "issues"
FOR EACH STATEMENT EXECUTE FUNCTION lamina_app_35d0b0a13e54();
END $lamina$;

ALTER TABLE "issues" ENABLE ALWAYS TRIGGER lamina_app_35d0b0a13e54;

CREATE OR REPLACE FUNCTION lamina_app_919e1d237a18() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path FROM CURRENT SET bytea_output = 'hex' AS $lamina$
DECLARE
  reported text := coalesce(pg_catalog.current_setting('lamina.lamina_app_919e1d237a18', true), '');
  total int;
  changed text[];
  item text;
BEGIN
  IF reported = 'table' THEN RETURN NULL; END IF;
  BEGIN
    total := ('0' || pg_catalog.split_part(reported, ' ', 1))::int;
    IF TG_OP <> 'INSERT' THEN changed := ARRAY['']; END IF;
    IF TG_OP <> 'DELETE' THEN changed := changed || ARRAY['']; END IF;
  EXCEPTION WHEN OTHERS THEN
    changed := ARRAY[NULL];
  END;
  FOREACH item IN ARRAY changed LOOP
    CONTINUE WHEN pg_catalog.strpos(reported, '<' || item || '>') > 0;
    IF total >= 500 THEN item := NULL; END IF;
    INSERT INTO lamina_app_outbox (table_name, column_names, row_values) VALUES ('issues', '', item);
    total := total + 1;
    reported := pg_catalog.set_config('lamina.lamina_app_919e1d237a18',
      coalesce(total::text || ' ' || pg_catalog.split_part(reported, ' ', 2) || '<' || item || '>', 'table'), true);
    EXIT WHEN item IS NULL;
  END LOOP;
  RETURN NULL;
END
$lamina$;

DO $lamina$ BEGIN
EXECUTE format('ALTER FUNCTION lamina_app_919e1d237a18() SET search_path = pg_catalog, %s, pg_temp',
  (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = 'lamina_app_outbox'::regclass));
END $lamina$;

COMMENT ON FUNCTION lamina_app_919e1d237a18() IS 'Rows("issues")';

DO $lamina$
DECLARE owner regrole := (SELECT proowner FROM pg_proc WHERE oid = 'lamina_app_919e1d237a18'::regproc);
BEGIN
IF NOT has_table_privilege(owner, 'lamina_app_outbox', 'INSERT') THEN
  RAISE EXCEPTION 'the outbox belongs to another role; as that role, run GRANT INSERT ON lamina_app_outbox TO %', owner;
END IF;
CREATE OR REPLACE TRIGGER lamina_app_919e1d237a18 AFTER INSERT OR UPDATE OR DELETE ON "issues"
FOR EACH ROW EXECUTE FUNCTION lamina_app_919e1d237a18();
END $lamina$;

ALTER TABLE "issues" ENABLE ALWAYS TRIGGER lamina_app_919e1d237a18;
