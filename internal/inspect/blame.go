package inspect

import (
	"regexp"
	"slices"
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

// Blame returns the key of a generation that has changed under an entry, for [Invalidation], or "" if none has.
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
	if secrets != nil && c.Service.IsTag(key) && !strings.Contains(key, ":gen:tag:sql/") &&
		slices.ContainsFunc(b.Dependencies, isSecret) {
		return hiddenTag
	}
	return key
}

// idInTag finds the words of a tag that have a digit, so that "order:17" and "order:18" are one cause.
var idInTag = regexp.MustCompile(`[[:alnum:]]*[0-9][[:alnum:]]*(-[[:xdigit:]]{4,})*`)

// Invalidation says what a key from Blame stands for, leaving out ids, and the one change that would help.
// entity is the one whose entry was invalidated.
func Invalidation(entity, key string) (what, remedy string) {
	const (
		finer = "Use a finer tag, or take it off what does not need it."
		busy  = "If it is a column that the result does not need, such as a timestamp, list that in Options.Busy."
	)
	k, _ := keyspace.Parse(key)
	rows, isRows := rowtag.Parse(k.Tag.Value)
	table := Readable(rows.Table)
	switch {
	case len(rows.Columns) > 0:
		return "a change to " + table + ", in the rows with its " + Readable(strings.Join(rows.Columns, " and ")),
			"See which column of " + table + " changes so often. " + busy
	case rows.Digest != "":
		return "a change to any row of " + table,
			"Filter " + table + " by an indexed column, or set Options.Owner, so that the result depends on fewer rows. " +
				"If one unneeded column changes, list it in Options.Busy."
	case isRows:
		return "a large change, a TRUNCATE or a migration of " + table, "Change fewer rows in one transaction."
	case strings.HasPrefix(k.Tag.Value, "sql//"):
		return "the database, which was restored or replaced", ""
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
	return "its own record", "Invalidate it only when it really changes, or leave it uncached."
}
