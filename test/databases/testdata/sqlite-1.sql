CREATE TABLE IF NOT EXISTS lamina_app_outbox (
  xid INTEGER PRIMARY KEY AUTOINCREMENT,
  written_at REAL NOT NULL DEFAULT (julianday('now')),
  table_name TEXT NOT NULL,
  column_names TEXT NOT NULL DEFAULT '',
  row_values TEXT
);

CREATE TABLE IF NOT EXISTS lamina_app_state (
  id INTEGER PRIMARY KEY, epoch TEXT NOT NULL, sent_below INTEGER NOT NULL DEFAULT 0, sent_except TEXT NOT NULL DEFAULT ''
);

INSERT OR IGNORE INTO lamina_app_state (id, epoch) VALUES (1, hex(randomblob(16)));

CREATE TABLE IF NOT EXISTS lamina_app_checks (id TEXT PRIMARY KEY, fingerprint TEXT NOT NULL);

DROP TRIGGER IF EXISTS lamina_app_4112cb33ed29;

CREATE TRIGGER lamina_app_4112cb33ed29 AFTER INSERT ON "issues" BEGIN
  INSERT INTO lamina_app_outbox (table_name, column_names, row_values)
  SELECT 'issues', 'org_id+title', CASE WHEN NEW."org_id" IS NULL THEN 'null' ELSE lower(substr(hex(NEW."org_id"), 1, 512)) END || ',' || CASE WHEN NEW."title" IS NULL THEN 'null' ELSE lower(substr(hex(NEW."title"), 1, 512)) END;
END;

DROP TRIGGER IF EXISTS lamina_app_f7232ebf5762;

CREATE TRIGGER lamina_app_f7232ebf5762 AFTER UPDATE ON "issues" BEGIN
  INSERT INTO lamina_app_outbox (table_name, column_names, row_values)
  SELECT 'issues', 'org_id+title', CASE WHEN OLD."org_id" IS NULL THEN 'null' ELSE lower(substr(hex(OLD."org_id"), 1, 512)) END || ',' || CASE WHEN OLD."title" IS NULL THEN 'null' ELSE lower(substr(hex(OLD."title"), 1, 512)) END
  UNION SELECT 'issues', 'org_id+title', CASE WHEN NEW."org_id" IS NULL THEN 'null' ELSE lower(substr(hex(NEW."org_id"), 1, 512)) END || ',' || CASE WHEN NEW."title" IS NULL THEN 'null' ELSE lower(substr(hex(NEW."title"), 1, 512)) END;
END;

DROP TRIGGER IF EXISTS lamina_app_f3c3302c99ce;

CREATE TRIGGER lamina_app_f3c3302c99ce AFTER DELETE ON "issues" BEGIN
  INSERT INTO lamina_app_outbox (table_name, column_names, row_values)
  SELECT 'issues', 'org_id+title', CASE WHEN OLD."org_id" IS NULL THEN 'null' ELSE lower(substr(hex(OLD."org_id"), 1, 512)) END || ',' || CASE WHEN OLD."title" IS NULL THEN 'null' ELSE lower(substr(hex(OLD."title"), 1, 512)) END;
END;

DROP TRIGGER IF EXISTS lamina_app_59a7a3e2404d;

CREATE TRIGGER lamina_app_59a7a3e2404d BEFORE INSERT ON "issues" BEGIN
  INSERT INTO lamina_app_outbox (table_name, column_names, row_values)
  SELECT 'issues', 'org_id+title', CASE WHEN "org_id" IS NULL THEN 'null' ELSE lower(substr(hex("org_id"), 1, 512)) END || ',' || CASE WHEN "title" IS NULL THEN 'null' ELSE lower(substr(hex("title"), 1, 512)) END FROM "issues" WHERE _rowid_ = NEW._rowid_;
END;

DROP TRIGGER IF EXISTS lamina_app_1a06bc2854e3;

CREATE TRIGGER lamina_app_1a06bc2854e3 BEFORE UPDATE ON "issues" BEGIN
  INSERT INTO lamina_app_outbox (table_name, column_names, row_values)
  SELECT 'issues', 'org_id+title', CASE WHEN "org_id" IS NULL THEN 'null' ELSE lower(substr(hex("org_id"), 1, 512)) END || ',' || CASE WHEN "title" IS NULL THEN 'null' ELSE lower(substr(hex("title"), 1, 512)) END FROM "issues" WHERE _rowid_ = NEW._rowid_
  EXCEPT SELECT 'issues', 'org_id+title', CASE WHEN OLD."org_id" IS NULL THEN 'null' ELSE lower(substr(hex(OLD."org_id"), 1, 512)) END || ',' || CASE WHEN OLD."title" IS NULL THEN 'null' ELSE lower(substr(hex(OLD."title"), 1, 512)) END;
END;

DROP TRIGGER IF EXISTS lamina_app_e736983c538e;

CREATE TRIGGER lamina_app_e736983c538e AFTER INSERT ON "issues" BEGIN
  INSERT INTO lamina_app_outbox (table_name, column_names, row_values)
  SELECT 'issues', '', '';
END;

DROP TRIGGER IF EXISTS lamina_app_8a2f78f29873;

CREATE TRIGGER lamina_app_8a2f78f29873 AFTER UPDATE ON "issues" BEGIN
  INSERT INTO lamina_app_outbox (table_name, column_names, row_values)
  SELECT 'issues', '', ''
  UNION SELECT 'issues', '', '';
END;

DROP TRIGGER IF EXISTS lamina_app_ad1ae0267a99;

CREATE TRIGGER lamina_app_ad1ae0267a99 AFTER DELETE ON "issues" BEGIN
  INSERT INTO lamina_app_outbox (table_name, column_names, row_values)
  SELECT 'issues', '', '';
END;
