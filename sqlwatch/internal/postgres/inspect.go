package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/dialect"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// Inspect implements [dialect.Database]. The stamp is read first, so a change during the rest shows the next time.
func (d *Database) Inspect(ctx context.Context, wants *dialect.Wants, last *dialect.Schema) (*dialect.Schema, error) {
	schema := &dialect.Schema{Covered: "{}"}
	if last != nil {
		schema.Covered = last.Covered
	}
	unchanged := false // the stamps cannot say so later, since describe may empty the new one
	err := d.do(ctx, func(s session) error {
		names := wants.Names()
		args := []any{quotedNames(names), schema.Covered, wants.Watches()}
		if err := s.Scan(s.sql("stamp"), args, &schema.Stamp); err != nil {
			return err
		}
		unchanged = last != nil && last.Stamp == schema.Stamp
		if unchanged {
			schema = new(*last)
		} else if err := d.describe(s, wants, names, schema); err != nil {
			return err
		}
		if wants.Owner == "" || schema.Unfit != nil {
			return nil
		}
		schema.Verified = nil
		return s.decode("verified", &schema.Verified)
	})
	if err != nil {
		return nil, err
	}
	if unchanged && maps.Equal(last.Verified, schema.Verified) {
		return last, nil
	}
	return schema, nil
}

func quotedNames(names []dialect.TableName) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = name.Quoted()
	}
	return dialect.JSON(quoted)
}

// decode reads a statement's one value as JSON.
func (s session) decode(name string, into any) error {
	var text []byte
	if err := s.Scan(s.sql(name), nil, &text); err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// describe fills in a schema.
func (d *Database) describe(s session, wants *dialect.Wants, names []dialect.TableName, schema *dialect.Schema) error {
	var o own
	if err := s.decode("own", &o); err != nil {
		return err
	}
	schema.Database = o.Database
	schema.Lacking, schema.Unfit = o.judge(s.Home)
	if schema.Unfit == nil {
		d.place.Store(s.place)
	}
	d.readCommitted.Store(o.Isolation == "read committed")

	if wants.All {
		var name dialect.TableName
		args := []any{dialect.OwnTables.String()}
		err := s.Each(s.sql("all tables"), args, []any{&name.Schema, &name.Table}, func() error {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	tables, err := s.tables(names)
	if err != nil {
		return err
	}
	var roots, all []int64
	for i, t := range tables {
		described := t.judge(names[i], s.names, &o)
		schema.Tables = append(schema.Tables, described)
		if described.Unfit == nil && described.Trigger != nil && (wants.All || slices.Contains(wants.Watch, names[i])) {
			roots = append(roots, t.Relations[0].ID)
		}
		for _, r := range t.Relations {
			all = append(all, r.ID)
		}
	}
	if covered := array(all); covered != schema.Covered {
		schema.Covered = covered
		schema.Stamp = "" // it was of other relations
	}
	if !wants.Watches() {
		return nil
	}
	if err := s.decode("writers", &schema.Writers); err != nil {
		return err
	}
	return s.Scan(s.sql("definitions"), []any{array(roots)}, &schema.Definitions, &schema.Diverts)
}

func (s session) tables(names []dialect.TableName) (tables []table, err error) {
	var text []byte
	err = s.Each(s.sql("tables"), []any{quotedNames(names)}, []any{&text}, func() error {
		tables = append(tables, table{})
		return json.Unmarshal(text, &tables[len(tables)-1])
	})
	return tables, err
}

// own is the result of the statement of that name.
type own struct {
	Role, Isolation, Encoding, Database string

	Schema    string // its version; empty if it does not exist
	Reachable bool
	Guard     string     // the version of the triggers that notice deleted rows; empty unless they fire
	Tables    []struct { // the three that the guard is on first: the outbox, and those of crossings and missed changes
		Name, Version                           string
		Logged, Indexed, Owned, Secured, Usable bool
	}
}

// version changes whenever triggers may have been unable to report, or their rows may have been deleted unnoticed.
func (o *own) version() string {
	return strings.Join([]string{o.Schema, o.Tables[0].Version, o.Tables[1].Version, o.Tables[2].Version, o.Guard}, " ")
}

// judge says whether Install has work to do on the watcher's own tables, and why the watcher cannot rely on them.
func (o *own) judge(home string) (lacking bool, unfit error) {
	quoted := sqltext.QuoteName(home)
	switch outbox := o.Tables[0]; {
	case o.Schema == "":
		return true, fmt.Errorf("the schema %s does not exist; run CREATE SCHEMA %[1]s", quoted)
	case !o.Reachable:
		return false, fmt.Errorf("the watcher may not use its schema; run GRANT USAGE ON SCHEMA %s TO %s", quoted, o.Role)
	case outbox.Logged:
		return true, fmt.Errorf("%s is an earlier release's, or was made a logged table: %s", outbox.Name, dialect.Advice)
	}
	var unusable []string
	for _, t := range o.Tables {
		switch {
		case t.Version == "":
			return true, fmt.Errorf("%s does not exist: %s", t.Name, dialect.Advice)
		case t.Secured:
			unfit = fmt.Errorf("row security hides the rows of %s; run ALTER TABLE %[1]s DISABLE ROW LEVEL SECURITY", t.Name)
		case !t.Usable:
			unusable = append(unusable, t.Name)
		}
		lacking = lacking || t.Owned && (t.Secured || !t.Usable)
	}
	if unusable != nil {
		unfit = fmt.Errorf("the watcher lacks rights to its tables; run GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s",
			strings.Join(unusable, ", "), o.Role)
	}
	if o.Guard == "" {
		unguarded := fmt.Errorf("%s, or a table that goes with it: %w", o.Tables[0].Name, dialect.ErrNoTrigger)
		return true, cmp.Or(unfit, unguarded)
	}
	return lacking || o.Tables[0].Owned && !o.Tables[0].Indexed, unfit
}
