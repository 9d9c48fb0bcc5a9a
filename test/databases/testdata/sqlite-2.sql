CREATE TABLE IF NOT EXISTS lamina_app_outbox (
  xid INTEGER PRIMARY KEY AUTOINCREMENT,
  written_at REAL NOT NULL DEFAULT (julianday('now')),
  table_name TEXT NOT NULL,
  column_names TEXT NOT NULL DEFAULT '',
  row_values TEXT
);

CREATE TABLE IF NOT EXISTS lamina_app_state (
  id INTEGER PRIMARY KEY,
  epoch TEXT NOT NULL,
  sent_below INTEGER NOT NULL DEFAULT 0,
  sent_except TEXT NOT NULL DEFAULT ''
);

CREATE TABLE IF NOT EXISTS lamina_app_checks (id TEXT PRIMARY KEY, fingerprint TEXT NOT NULL);

DROP TRIGGER IF EXISTS lamina_app_69744424a7a9;

DROP TRIGGER IF EXISTS lamina_app_51e1003038f9;

DROP TRIGGER IF EXISTS lamina_app_095bfdd0bfe2;

DROP TRIGGER IF EXISTS lamina_app_f8ac3095a990;

DROP TRIGGER IF EXISTS lamina_app_ecd452882735;

CREATE TRIGGER lamina_app_69744424a7a9 AFTER INSERT ON "items"
BEGIN
  -- lamina 2 {"keys":[],"busy":["seen"],"table":"bd712d5d3dfd"}
  INSERT INTO lamina_app_outbox (table_name, column_names) SELECT 'items', coalesce('UPDATE'
    || char(9) || '[]' || char(9), '');
END;

CREATE TRIGGER lamina_app_51e1003038f9 AFTER UPDATE ON "items"
WHEN CASE WHEN (
  SELECT (SELECT
    (OLD."id" COLLATE BINARY, typeof(OLD."id"), OLD."org" COLLATE BINARY, typeof(OLD."org"), OLD."name" COLLATE BINARY, typeof(OLD."name"), OLD."_rowid_" COLLATE BINARY, typeof(OLD."_rowid_"))
    IS NOT (NEW."id", typeof(NEW."id"), NEW."org", typeof(NEW."org"), NEW."name", typeof(NEW."name"), NEW."_rowid_", typeof(NEW."_rowid_")))
  FROM (SELECT NULL AS "id", NULL AS "org", NULL AS "name", NULL AS "_rowid_") AS old, (SELECT NULL AS "id", NULL AS "org", NULL AS "name", NULL AS "_rowid_") AS new) THEN true
  ELSE (SELECT sql FROM sqlite_master WHERE type = 'table' AND name = 'items') IS NOT 'CREATE TABLE items (id integer PRIMARY KEY, org integer, name text, seen integer)' END
BEGIN
  -- lamina 2 {"keys":[],"busy":["seen"],"table":"bd712d5d3dfd"}
  INSERT INTO lamina_app_outbox (table_name, column_names) SELECT 'items', coalesce('UPDATE'
    || char(9) || '[]' || char(9), '');
END;

CREATE TRIGGER lamina_app_095bfdd0bfe2 AFTER DELETE ON "items"
BEGIN
  -- lamina 2 {"keys":[],"busy":["seen"],"table":"bd712d5d3dfd"}
  INSERT INTO lamina_app_outbox (table_name, column_names) SELECT 'items', coalesce('DELETE'
    || char(9) || '[]' || char(9), '');
END;

DROP TRIGGER IF EXISTS lamina_app_37d2a4b267ae;

DROP TRIGGER IF EXISTS lamina_app_9683bb49bbc9;

DROP TRIGGER IF EXISTS lamina_app_ab0a6207b79f;

DROP TRIGGER IF EXISTS lamina_app_277dbb26a525;

DROP TRIGGER IF EXISTS lamina_app_3491949958a7;

CREATE TRIGGER lamina_app_37d2a4b267ae AFTER INSERT ON "parts"
BEGIN
  -- lamina 2 {"keys":[],"table":"6d2cb68878e0"}
  INSERT INTO lamina_app_outbox (table_name, column_names) SELECT 'parts', coalesce('UPDATE'
    || char(9) || '[]' || char(9), '');
END;

CREATE TRIGGER lamina_app_9683bb49bbc9 AFTER UPDATE ON "parts"
WHEN CASE WHEN (
  SELECT (SELECT
    (OLD."id" COLLATE BINARY, typeof(OLD."id"), OLD."org" COLLATE BINARY, typeof(OLD."org"), OLD."item" COLLATE BINARY, typeof(OLD."item"), OLD."_rowid_" COLLATE BINARY, typeof(OLD."_rowid_"))
    IS NOT (NEW."id", typeof(NEW."id"), NEW."org", typeof(NEW."org"), NEW."item", typeof(NEW."item"), NEW."_rowid_", typeof(NEW."_rowid_")))
  FROM (SELECT NULL AS "id", NULL AS "org", NULL AS "item", NULL AS "_rowid_") AS old, (SELECT NULL AS "id", NULL AS "org", NULL AS "item", NULL AS "_rowid_") AS new) THEN true
  ELSE (SELECT sql FROM sqlite_master WHERE type = 'table' AND name = 'parts') IS NOT 'CREATE TABLE parts (id integer PRIMARY KEY, org integer, item integer REFERENCES items)' END
BEGIN
  -- lamina 2 {"keys":[],"table":"6d2cb68878e0"}
  INSERT INTO lamina_app_outbox (table_name, column_names) SELECT 'parts', coalesce('UPDATE'
    || char(9) || '[]' || char(9), '');
END;

CREATE TRIGGER lamina_app_ab0a6207b79f AFTER DELETE ON "parts"
BEGIN
  -- lamina 2 {"keys":[],"table":"6d2cb68878e0"}
  INSERT INTO lamina_app_outbox (table_name, column_names) SELECT 'parts', coalesce('DELETE'
    || char(9) || '[]' || char(9), '');
END;
