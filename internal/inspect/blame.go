package inspect

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/layer/generation"
)

// These stand for the key of a generation.
const (
	OwnRecord = "record" // of the entry's own record
	hiddenTag = "hidden" // of a tag that may have been made from a secret
)

// Blame returns the key of a generation that has changed under an entry, for [DescribeInvalidation], or "" if none has.
// It does no I/O, and allocates nothing.
func (c *Catalog) Blame(b *generation.Basis) (key string) {
	for _, d := range b.Dependencies {
		value := d.State.Value()
		if b.Proof == generation.ByTick && d.State.ChangedSince(b.Began) || value != 0 && d.Value != 0 && value != d.Value {
			key = d.State.Key()
			break
		}
		if b.Proof == generation.ByValue && value == 0 && key == "" {
			key = d.State.Key() // it is missing, or only in doubt, so one that surely changed is better
		}
	}
	secrets := c.secrets.Load()
	isSecret := func(d generation.Dependency) bool { return (*secrets)[d.State.Key()] }
	if key != "" && secrets != nil && c.Service.IsTag(key) && !strings.Contains(key, ":gen:tag:sql/") &&
		slices.ContainsFunc(b.Dependencies, isSecret) {
		return hiddenTag
	}
	return key
}

// idInTag finds the words of a tag that have a digit, so that "order:17" and "order:18" are one cause.
var idInTag = regexp.MustCompile(`[[:alnum:]]*[0-9][[:alnum:]]*(-[[:xdigit:]]{4,})*`)

// DescribeRows says which of a table's changes the tag with that name stands for.
func DescribeRows(tag string, name rowtag.Name) string {
	switch {
	case len(name.Columns) > 0:
		return "by " + Readable(strings.Join(name.Columns, " and "))
	case name.Digest == "":
		return "all at once: by TRUNCATE, a large change or a migration"
	case tag == rowtag.UpdateOrDelete(name.Table):
		return "any that is updated or deleted"
	}
	return "any"
}

// isDatabase reports whether a tag stands for a whole database in its present state.
func isDatabase(tag string) bool { return strings.HasPrefix(tag, "sql//") }

// maxBusyColumns is how many columns a remedy names. An update that sets more is an ORM's, which saves the whole
// row and says nothing of what has changed.
const maxBusyColumns = 4

// rowsInvalidation is DescribeInvalidation for some or any of a table's rows.
func rowsInvalidation(tag string, rows rowtag.Name, u Update) (what, remedy string) {
	table := Readable(rows.Table)
	what = "a change to rows of " + table + ", " + DescribeRows(tag, rows)
	remedy = "If what changes is a column that no cached result needs, list it in sqlwatch.Options.Busy."
	if len(rows.Columns) == 0 {
		what = "a change to any row of " + table
		remedy = "On PostgreSQL, filter " + table + " by an indexed column or set sqlwatch.Options.Owner, " +
			"to depend on fewer rows."
	}
	if len(u.Columns) == 0 {
		return what, remedy
	}
	if len(u.Columns) > maxBusyColumns {
		return fmt.Sprintf("%s, of which this instance mostly sets %d columns at once", what, len(u.Columns)), remedy
	}
	what += ", which this instance mostly updates in " + Readable(strings.Join(u.Columns, ", "))
	var columns []string
	for _, column := range u.Columns {
		columns = append(columns, strconv.Quote(rows.Table+"."+column))
	}
	switch {
	case !u.Read:
		remedy = "If no cached result needs " + strings.Join(columns, " and ") + ", list that in sqlwatch.Options.Busy."
	case len(rows.Columns) > 0:
		remedy = "A cached statement reads " + strings.Join(columns, " or ") + ". Read that by itself, uncached."
	}
	return what, remedy
}

// DescribeInvalidation says what a key from Blame stands for, leaving out ids, and the one change that would help.
// entity is the one whose entry was invalidated.
func DescribeInvalidation(entity, key string, updates Updates) (what, remedy string) {
	const finer = "Use a finer tag, or take it off what does not need it."
	k, _ := keyspace.Parse(key)
	rows, isRows := rowtag.Parse(k.Tag.Value)
	switch {
	case rows.Digest != "":
		return rowsInvalidation(k.Tag.Value, rows, updates[bareName(rows.Table)])
	case isRows:
		return "a large change, a TRUNCATE or a migration of " + Readable(rows.Table), "Change fewer rows in one transaction."
	case isDatabase(k.Tag.Value):
		return "the database, which was restored, replaced or out of sight", "See the watcher's state and its log."
	case key == hiddenTag:
		return "a tag (not shown)", finer
	case k.Kind == keyspace.KindTagGeneration && k.Tag.Digested:
		return "a long tag", finer
	case k.Kind == keyspace.KindTagGeneration:
		return "the tag " + Readable(idInTag.ReplaceAllString(k.Tag.Value, "*")), finer
	case k.Kind == keyspace.KindScopeGeneration:
		return "a whole scope of " + k.Scope[0].Name, "Invalidate records or tags, and not the scope."
	case k.Kind == keyspace.KindEntityGeneration:
		return "all of " + k.Entity + " at once", "Invalidate records or tags, and not the entity."
	case k.Kind == keyspace.KindAllGeneration:
		return "the whole service", "Find what calls InvalidateAll, or restarts the backend."
	case k.Entity != entity && k.Entity != "":
		return "a record of " + k.Entity + " that its loader read", "Read " + k.Entity + " outside the loader."
	}
	return "its own record", "Invalidate it only when it really changes. If nothing does, the backend is evicting keys."
}
