package sqlwatch

import (
	"context"
	"fmt"
	"strings"
)

// maxTransactionValues is how many sets of values one transaction reports for one Rows. Beyond it, it reports the table.
const maxTransactionValues = 500

// The outbox is made only if it is missing, since even a needless CREATE INDEX would lock writers out.
// It has a replica identity in case the database publishes all its tables.
//
// The unlogged tables are emptied by a crash or a failover. Either may lose commits that entries were
// loaded from, and a table without a fingerprint is dropped from the cache.
const postgresTables = `DO $lamina$ BEGIN
IF to_regclass('%[1]soutbox') IS NULL THEN
  CREATE TABLE %[1]soutbox (
    xid bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
    written_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    table_name text NOT NULL,
    column_names text NOT NULL DEFAULT '',
    row_values text
  ) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);
  CREATE INDEX ON %[1]soutbox (xid);
  ALTER TABLE %[1]soutbox REPLICA IDENTITY FULL;
END IF;
CREATE TABLE IF NOT EXISTS %[1]smark (id int PRIMARY KEY DEFAULT 1, mark bigint NOT NULL);
CREATE UNLOGGED TABLE IF NOT EXISTS %[1]sstate (
  id int PRIMARY KEY DEFAULT 1,
  epoch text NOT NULL,
  server_start timestamptz NOT NULL DEFAULT pg_postmaster_start_time(),
  sent_below bigint NOT NULL DEFAULT 0,
  sent_except text NOT NULL DEFAULT ''
);
CREATE UNLOGGED TABLE IF NOT EXISTS %[1]schecks (id text PRIMARY KEY, fingerprint text NOT NULL);
CREATE UNLOGGED TABLE IF NOT EXISTS %[1]srelays (id text PRIMARY KEY, expires timestamptz NOT NULL);
CREATE UNLOGGED TABLE IF NOT EXISTS %[1]smissed (
  replica bigint, table_name text, first_mark bigint NOT NULL, last_mark bigint NOT NULL, PRIMARY KEY (replica, table_name)
);
END $lamina$`

// The columns are read in a block of their own, so that a migration cannot make a write fail. The INSERT
// is outside that block, where it does not take a transaction id for each row.
//
// A setting that lasts for the transaction holds the values that it has reported, after their number.
// A rollback to a savepoint takes back both the setting and the outbox rows.
const postgresRowsBody = `
DECLARE
  reported text := coalesce(pg_catalog.current_setting('lamina.{trigger}', true), '');
  total int;
  changed text[];
  item text;
BEGIN
  IF reported = 'table' THEN RETURN NULL; END IF;
  BEGIN
    total := ('0' || pg_catalog.split_part(reported, ' ', 1))::int;
    IF TG_OP <> 'INSERT' THEN changed := ARRAY[{old}]; END IF;
    IF TG_OP <> 'DELETE' THEN changed := changed || ARRAY[{new}]; END IF;
  EXCEPTION WHEN OTHERS THEN
    changed := ARRAY[NULL];
  END;
  FOREACH item IN ARRAY changed LOOP
    CONTINUE WHEN pg_catalog.strpos(reported, '<' || item || '>') > 0;
    IF total >= {limit} THEN item := NULL; END IF;
    INSERT INTO {outbox} (table_name, column_names, row_values) VALUES ({table}, {columns}, item);
    total := total + 1;
    reported := pg_catalog.set_config('lamina.{trigger}',
      coalesce(total::text || ' ' || pg_catalog.split_part(reported, ' ', 2) || '<' || item || '>', 'table'), true);
    EXIT WHEN item IS NULL;
  END LOOP;
  RETURN NULL;
END
`

const postgresTruncateBody = `
BEGIN
  INSERT INTO {outbox} (table_name) VALUES ({table});
  RETURN NULL;
END
`

// The function runs as its owner, so that a writer needs no right to the outbox. Its search path is
// therefore pinned to the outbox's schema, where a writer's temporary table cannot stand in.
const postgresPinPath = `DO $lamina$ BEGIN
EXECUTE format('ALTER FUNCTION %s() SET search_path = pg_catalog, %%s, pg_temp',
  (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = '%s'::regclass));
END $lamina$`

// A function whose owner cannot reach the outbox would fail every write, so it gets no trigger.
const postgresTrigger = `
DECLARE owner regrole := (SELECT proowner FROM pg_proc WHERE oid = '%[1]s'::regproc);
BEGIN
IF NOT has_table_privilege(owner, '%[2]s', 'INSERT') THEN
  RAISE EXCEPTION 'the outbox belongs to another role; as that role, run GRANT INSERT ON %[2]s TO %%', owner;
END IF;
CREATE OR REPLACE TRIGGER %[1]s AFTER %[3]s ON %[4]s
FOR EACH %[5]s EXECUTE FUNCTION %[1]s();
END `

func (p *postgres) rowsTrigger(r *Rows) string { return p.names.trigger(r.identity("rows")...) }

func (p *postgres) truncateTrigger(r *Rows) string {
	return p.names.trigger("truncate", r.table.quoted())
}

func (p *postgres) schema(_ context.Context, rows []*Rows) ([]string, error) {
	statements := []string{fmt.Sprintf(postgresTables, p.names.prefix)}
	made := make(map[string]bool)
	add := func(r *Rows, trigger, events, level, body, comment string) {
		if made[trigger] {
			return
		}
		made[trigger] = true
		body = strings.NewReplacer("{trigger}", trigger, "{outbox}", p.names.outbox, "{limit}", fmt.Sprint(maxTransactionValues),
			"{table}", postgresText(r.table.String()), "{columns}", postgresText(r.columnList()),
			"{old}", postgresValues("OLD", r.columns), "{new}", postgresValues("NEW", r.columns)).Replace(body)
		statements = append(statements,
			fmt.Sprintf("CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER\n"+
				"SET search_path FROM CURRENT SET bytea_output = 'hex' AS %s", trigger, dollarQuote(body)),
			fmt.Sprintf(postgresPinPath, trigger, p.names.outbox),
			fmt.Sprintf("COMMENT ON FUNCTION %s() IS %s", trigger, postgresText(comment)),
			"DO "+dollarQuote(fmt.Sprintf(postgresTrigger, trigger, p.names.outbox, events, r.table.quoted(), level)),
			fmt.Sprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", r.table.quoted(), trigger))
	}
	for _, r := range rows {
		add(r, p.rowsTrigger(r), "INSERT OR UPDATE OR DELETE", "ROW", postgresRowsBody, r.call)
		add(r, p.truncateTrigger(r), "TRUNCATE", "STATEMENT", postgresTruncateBody, "TRUNCATE "+r.table.quoted())
	}
	return statements, nil
}

// postgresValues returns an expression for the values of columns in a record, as the outbox has them.
// concat uses the type's own output function, where a cast could run a function of the writer's.
func postgresValues(record string, columns []string) string {
	if len(columns) == 0 {
		return "''"
	}
	return joinMapped(columns, " || '"+valueSeparator+"' ||", func(column string) string {
		return fmt.Sprintf("\n      CASE WHEN %[1]s.%[2]s IS NULL THEN '%[3]s' ELSE pg_catalog.encode(pg_catalog.substr("+
			"pg_catalog.convert_to(pg_catalog.concat(%[1]s.%[2]s), 'UTF8'), 1, %[4]d), 'hex') END", record, quoteName(column), nullValue, maxValueBytes)
	})
}

// postgresText quotes text in a way that does not depend on standard_conforming_strings.
func postgresText(text string) string {
	if strings.Contains(text, `\`) {
		return "E" + quoteText(strings.ReplaceAll(text, `\`, `\\`))
	}
	return quoteText(text)
}

func dollarQuote(body string) string {
	tag := "$lamina"
	for strings.Contains(body, tag) {
		tag += "_"
	}
	return tag + "$" + body + tag + "$"
}

// The triggers go with their functions, and before the outbox, without which they would fail every write.
func (p *postgres) dropSchema(context.Context) ([]string, error) {
	n := p.names
	return []string{
		fmt.Sprintf(`DO $lamina$ DECLARE f regprocedure; BEGIN
FOR f IN SELECT oid FROM pg_proc WHERE proname ~ '%s' AND pg_function_is_visible(oid) LOOP
  EXECUTE format('DROP FUNCTION %%s CASCADE', f);
END LOOP;
END $lamina$`, n.triggerPattern()),
		"DROP TABLE IF EXISTS " + strings.Join(p.tables(), ", "),
	}, nil
}

func (p *postgres) tables() []string {
	return []string{p.names.outbox, p.names.mark, p.names.state, p.names.checks, p.names.relays, p.names.missed}
}
