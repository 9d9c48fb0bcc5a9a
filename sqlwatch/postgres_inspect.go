package sqlwatch

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// postgresCatalogue describes each table in a JSON array of names. It locks none of them, so a migration does not hold it up.
// A domain has the output function of the type that it is based on.
const postgresCatalogue = `
SELECT json_build_object(
  'encoding', current_setting('server_encoding'),
  'relations', (
    WITH RECURSIVE tree (id, detaching, depth) AS (
      SELECT to_regclass(name)::oid, false, 0
      UNION ALL SELECT inhrelid, inhdetachpending, depth + 1 FROM tree JOIN pg_inherits ON inhparent = id)
    SELECT json_agg(json_build_object(
      'id', id::bigint, 'file', relfilenode::bigint, 'kind', relkind, 'partition', relispartition, 'detaching', detaching,
      'triggers', (SELECT json_object_agg(tgname, concat(tgenabled, ' ', t.xmin, ' ', (SELECT xmin FROM pg_proc WHERE oid = tgfoid)))
                   FROM pg_trigger t WHERE tgrelid = id AND starts_with(tgname, $2))) ORDER BY depth, id)
    FROM tree JOIN pg_class ON pg_class.oid = id),
  'columns', (
    SELECT json_object_agg(attname, json_build_object(
      'number', attnum, 'type', format_type(atttypid, atttypmod), 'output', typoutput::text, 'virtual', attgenerated = 'v',
      'labels', (SELECT string_agg(enumlabel, ',' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid IN (atttypid, typbasetype, typelem)),
      'loose', NOT coalesce((SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation), true)))
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass(name) AND attnum > 0 AND NOT attisdropped))::text
FROM json_array_elements_text($1::text::json) WITH ORDINALITY AS wanted (name, place) ORDER BY place`

// A postgresTable is one row of postgresCatalogue.
type postgresTable struct {
	Encoding  string
	Relations []struct { // the table, and then its partitions or children
		ID, File             int64
		Kind                 string
		Partition, Detaching bool
		Triggers             map[string]string // by name: when it fires, and the transactions that last altered it and its function
	}
	Columns map[string]struct {
		Number         int
		Type, Output   string
		Labels         string // of an enum; renaming one changes rows with no trigger
		Virtual, Loose bool
	}
}

var postgresKinds = map[string]kind{
	"int2out": kindInteger, "int4out": kindInteger, "int8out": kindInteger, "boolout": kindBool, "uuid_out": kindUUID,
	"textout": kindText, "varcharout": kindText, "enum_out": kindText, "byteaout": kindBytea,
}

func (p *postgres) installed(s session) (all bool, err error) {
	var standby bool
	err = s.scan("SELECT pg_is_in_recovery(), "+joinMapped(p.tables(), " AND ", func(table string) string {
		return "to_regclass('" + table + "') IS NOT NULL"
	}), nil, &standby, &all)
	if standby {
		return false, errors.New("the database is a read replica; give New the primary, and list the replicas in Options.Replicas")
	}
	return all, err
}

func (p *postgres) hasReplicas(s session) (found bool, err error) {
	err = s.scan("SELECT count(*) > 0 FROM pg_stat_replication", nil, &found)
	return found, err
}

func (p *postgres) inspect(s session, rows []*Rows) ([]finding, error) {
	var wanted []string
	for _, r := range rows {
		if !slices.Contains(wanted, r.table.quoted()) {
			wanted = append(wanted, r.table.quoted())
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	list, err := json.Marshal(wanted)
	if err != nil {
		return nil, err
	}
	var tables []postgresTable
	var text []byte
	var damaged error
	err = s.each(postgresCatalogue, []any{string(list), p.names.prefix}, []any{&text}, func() {
		tables = append(tables, postgresTable{})
		damaged = errors.Join(damaged, json.Unmarshal(text, &tables[len(tables)-1]))
	})
	if err = errors.Join(err, damaged); err != nil {
		return nil, err
	}
	findings := make([]finding, len(rows))
	for i, r := range rows {
		findings[i] = p.judge(r, tables[slices.Index(wanted, r.table.quoted())])
	}
	return findings, nil
}

func (p *postgres) judge(r *Rows, t postgresTable) finding {
	if len(t.Relations) == 0 {
		return finding{unfit: fmt.Errorf("table %s does not exist, or is not in the search path; letter case counts", r.table.quoted())}
	}
	f := finding{triggered: true}
	var facts strings.Builder
	for i, rel := range t.Relations {
		switch {
		case rel.Kind != "r" && rel.Kind != "p":
			return finding{unfit: fmt.Errorf("%s, or a partition of it, is a view or a foreign table; watch the tables that it reads", r.table.quoted())}
		case i > 0 && !rel.Partition:
			return finding{unfit: fmt.Errorf("other tables inherit from %s, and its triggers would miss their rows", r.table.quoted())}
		}
		triggers := []string{rel.Triggers[p.rowsTrigger(r)]}
		if i == 0 { // the truncation of one partition shows in its file
			triggers = append(triggers, rel.Triggers[p.truncateTrigger(r)])
		}
		for _, state := range triggers {
			f.triggered = f.triggered && strings.HasPrefix(state, "A") // always, also for a session that applies replication
		}
		fmt.Fprintln(&facts, rel.ID, rel.File, rel.Detaching, triggers)
	}
	for _, name := range r.columns {
		kind, err := t.kindOf(name)
		if err != nil {
			return finding{unfit: err}
		}
		f.kinds = append(f.kinds, kind)
	}
	fmt.Fprintln(&facts, t.Columns) // in the order of their names
	f.fingerprint = digest(facts.String())
	return f
}

func (t postgresTable) kindOf(name string) (kind, error) {
	column, exists := t.Columns[name]
	kind := postgresKinds[column.Output]
	var why string
	switch {
	case !exists:
		return 0, fmt.Errorf("column %q does not exist; letter case counts", name)
	case kind == 0:
		why = "has type " + column.Type
	case column.Loose:
		why = "has a nondeterministic collation"
	case column.Virtual:
		why = "is virtual"
	case kind == kindText && t.Encoding != "UTF8" && t.Encoding != "SQL_ASCII":
		why = "is text in the encoding " + t.Encoding
	default:
		return kind, nil
	}
	return 0, errUnsafeColumn(name, why, "an integer type, boolean, text, varchar, uuid, bytea or an enum")
}
