-- name: outbox table
-- AUTOINCREMENT keeps an id from being used again once the outbox is empty.
CREATE TABLE IF NOT EXISTS {{.}}outbox (
  xid INTEGER PRIMARY KEY AUTOINCREMENT,
  written_at REAL NOT NULL DEFAULT (julianday('now')),
  table_name TEXT NOT NULL,
  column_names TEXT NOT NULL DEFAULT '',
  row_values TEXT
);

-- name: state table
CREATE TABLE IF NOT EXISTS {{.}}state (
  id INTEGER PRIMARY KEY,
  epoch TEXT NOT NULL,
  sent_below INTEGER NOT NULL DEFAULT 0,
  sent_except TEXT NOT NULL DEFAULT ''
);

-- name: checks table
CREATE TABLE IF NOT EXISTS {{.}}checks (id TEXT PRIMARY KEY, fingerprint TEXT NOT NULL);

-- name: drop table
DROP TABLE IF EXISTS {{.}};

-- name: drop trigger
DROP TRIGGER IF EXISTS {{.}};

-- name: stand-ins
-- SQLite refuses to drop a column that a trigger names, unless the name can also be found further out. So each
-- expression is a subquery, inside one that has a null for every column. A real column is always found first.
(SELECT {{range $i, $c := .}}{{if $i}}, {{end}}NULL AS {{ident $c}}{{end}})

-- name: report
-- A change that is null reports the whole table.
INSERT INTO {{.Prefix}}outbox (table_name, column_names) SELECT {{text .Table.Label}}, coalesce({{text .Operation}}
    || char(9) || {{text (json .Keys)}} || char(9)
    {{- if .Keys}} || (SELECT {{range $i, $side := .Sides}}{{if $i}} || {{end}}{{$.Values $side}}{{end}}), '')
  FROM {{template "stand-ins" .KeyColumns}} AS old, {{template "stand-ins" .KeyColumns}} AS new
    {{- else}}, ''){{end}}

-- name: value
-- A column of integers can hold text too. A query may match that under another spelling, so it makes the change null.
CASE typeof({{.Column}}) WHEN 'null' THEN 'NULL,' {{if .Integer}}WHEN 'integer' THEN{{else}}ELSE{{end}}
    'X''' || substr(hex({{.Column}}), 1, 512) || ''',' END

-- name: after
-- An update is not reported if it leaves all columns but the busy ones as they were, and the table has gained none.
CREATE TRIGGER {{.Name}} {{.Event}} ON {{ident .Table.Table}}
{{- if and (eq .Event "AFTER UPDATE") .Compared}}
WHEN CASE WHEN (
  SELECT (SELECT
    ({{range $i, $c := .Compared}}{{if $i}}, {{end}}OLD.{{ident $c}} COLLATE BINARY, typeof(OLD.{{ident $c}}){{end}})
    IS NOT ({{range $i, $c := .Compared}}{{if $i}}, {{end}}NEW.{{ident $c}}, typeof(NEW.{{ident $c}}){{end}}))
  FROM {{template "stand-ins" .Compared}} AS old, {{template "stand-ins" .Compared}} AS new) THEN true
  ELSE (SELECT sql FROM sqlite_master WHERE type = 'table' AND name = {{text .Stored}}) IS NOT {{text .Definition}} END
{{- end}}
BEGIN
  -- lamina 2 {{json .Reports}}
  {{template "report" .}};
END

-- name: before
-- REPLACE deletes the rows that are in its way without firing their triggers. So before each insert and update, this
-- reports the rows that have one of the new row's unique keys.
CREATE TRIGGER {{.Name}} {{.Event}} ON {{ident .Table.Table}}
BEGIN
  -- lamina 2 {{json .Reports}}
  INSERT INTO {{.Prefix}}outbox (table_name, column_names)
  SELECT DISTINCT {{text .Table.Label}},
    iif(replaced = '', '', 'UPDATE' || char(9) || {{text (json .Keys)}} || char(9) || replaced)
  FROM (
  {{- range $i, $key := .Unique}}{{if $i}}
    UNION ALL{{end}}
    {{- if $key.Computed}}
    SELECT '' AS replaced
    {{- else}}
    SELECT (SELECT coalesce({{$.Values ""}}, '') FROM {{ident $.Table.Table}} WHERE {{$key.Condition}}) AS replaced
    FROM {{template "stand-ins" ($.With $key)}} AS new
    {{- end}}
  {{- end}})
  WHERE replaced IS NOT NULL
  {{- if eq .Event "BEFORE UPDATE"}}
    AND replaced IS NOT (SELECT (SELECT {{.Values "OLD."}}) FROM {{template "stand-ins" .KeyColumns}} AS old)
  {{- end}};
END
