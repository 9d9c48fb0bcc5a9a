package relay

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

// A Tagging is what tags are made from. It does not change.
type Tagging struct {
	Epoch   string
	Tag     string                    // goes on every result that has the tags of a Rows
	Kinds   map[string][]catalog.Kind // of the columns of each Rows that is watched, by its Call
	Catalog *catalog.Catalog
}

// Tagging returns the present one, or nil before the first pass. It counts as a use of the relay.
func (r *Relay) Tagging() *Tagging {
	if !r.used.Load() {
		r.used.Store(true)
	}
	return r.tagging.Load()
}

// Catalog returns the present one, or nil before the first pass. It does not keep the relay awake.
func (r *Relay) Catalog() *catalog.Catalog {
	if tagging := r.tagging.Load(); tagging != nil {
		return tagging.Catalog
	}
	return nil
}

// migrationPause is how long a schema has to stay the same for its migrations to count as over.
const migrationPause = 500 * time.Millisecond

// A checker is what a relay knows of the schema.
type checker struct {
	checkDue  bool
	checkedAt time.Time

	checked  *dialect.Wants
	schema   *dialect.Schema
	coverage dialect.Coverage
	recorded string // the epoch in which the schema's fingerprints were recorded

	// A standby has the definitions once it shows definedMark, or ReplicaLag after definedAt.
	definedMark dialect.Mark // 0 if no query is analysed
	definedAt   time.Time

	acceptedAt time.Time // when the schema last changed
	warned     []string  // the tables that the log has called unwatched

	endPartial func() // nil while every table is watched
}

// check looks for what no trigger reports: a migration, a partition that came or went, a trigger that is or was off,
// and a database that may have lost commits. It reports each as a change to the whole table.
func (r *Relay) check() error {
	r.checkedAt = time.Now()
	wants := r.wants.Load()
	last := r.schema
	if wants != r.checked {
		last = nil
	}
	schema, err := r.Database.Inspect(r.running, wants, last)
	if err != nil {
		return fmt.Errorf("reading the schema: %w", err)
	}
	if schema.Unfit != nil {
		r.sight.lose()
		return schema.Unfit
	}
	if schema != last {
		r.accept(wants, schema)
	}
	if r.recorded != r.head.Epoch {
		if err := r.record(); err != nil {
			return fmt.Errorf("recording the schema: %w", err)
		}
		if err := r.markDefinitions(); err != nil {
			return fmt.Errorf("writing the mark for the replicas: %w", err)
		}
		r.recorded = r.head.Epoch
	}
	if known := r.Catalog(); known != nil && !maps.Equal(known.Standbys, r.standbys()) {
		r.publish()
	}
	r.warnOfUnwatched()
	r.checkDue = false
	return nil
}

// accept makes tags by a new schema from now on.
func (r *Relay) accept(wants *dialect.Wants, schema *dialect.Schema) {
	before := r.coverage
	published := r.Catalog()
	r.checked = wants
	r.schema = schema
	r.coverage = wants.Coverage(schema, r.Namer)
	r.recorded = ""
	r.acceptedAt = time.Now()
	if wants.Watches() && before.Definitions != r.coverage.Definitions {
		r.definedMark = math.MaxInt64 // until markDefinitions
		r.definedAt = r.acceptedAt
	}
	r.version.Add(1)
	r.publish()
	if before.Definitions != "" && before.Definitions != r.coverage.Definitions && len(r.coverage.Tables) > 0 {
		r.repeatDefinitions()
	}

	// What was loaded since the change has the old definitions' tag, and would be served again if it were undone.
	if published != nil && wants.Watches() && published.Tag != r.Catalog().Tag {
		_ = r.invalidate([]string{published.Tag})
	}

	// Until now this instance made tags that no longer fit, even if another had noticed and dropped the table's entries.
	// So they are dropped again. If the backend is out, the cache's own queue delivers this.
	var unfit []string
	for _, rows := range wants.Rows {
		if kinds, was := before.Kinds[rows.Call]; was {
			if now, is := r.coverage.Kinds[rows.Call]; !is || !slices.Equal(kinds, now) {
				unfit = append(unfit, rows.Table.Label())
			}
		}
	}
	_ = r.invalidate(tableTags(unfit))

	r.report("a table is not watched, so nothing that depends on it is cached", r.coverage.Err)
}

// markDefinitions sets definedMark. It is needed in each new epoch too, where marks may have gone back.
func (r *Relay) markDefinitions() error {
	if len(r.replicas) == 0 || r.definedMark == 0 {
		return nil
	}
	mark, err := r.server.Mark(r.running)
	if err == nil {
		r.definedMark = min(r.definedMark, mark)
	}
	return err
}

// warnOfUnwatched logs the tables of WatchAll that have no trigger, once a run of migrations has ended.
func (r *Relay) warnOfUnwatched() {
	if time.Since(r.acceptedAt) < migrationPause {
		return
	}
	unwatched := r.coverage.Unwatched
	if slices.ContainsFunc(unwatched, func(table string) bool { return !slices.Contains(r.warned, table) }) {
		r.Log.Warn("sqlwatch: some tables are not watched, so queries of them are not cached; "+
			"call the Watcher's Install after the migrations that make them, again if it ran before those",
			"tables", unwatched)
	}
	r.warned = unwatched
}

// repeatDefinitions makes up for a pooler that sends some of a connection's queries to a replica which still has the
// old definitions. Once that has the new ones, this instance drops its analyses, and the results made by them.
func (r *Relay) repeatDefinitions() {
	d := newDelivery(&dialect.Batch{Head: r.head}, r.Namer)
	for _, t := range r.coverage.Tables {
		d.tables = append(d.tables, t.Label)
	}
	d.changed = d.tables
	d.tags = []string{r.catalogTag(r.head.Epoch)}
	d.redefined = true
	r.enqueue(d)
}

// notePartial tells the cache whether some table is not watched.
func (r *Relay) notePartial(partial bool) {
	switch {
	case partial && r.endPartial == nil:
		r.endPartial = r.Cache.NotePartial()
		_ = r.invalidate([]string{rowtag.Unwatched}) // any tag ends the entries that depend on every change
	case !partial && r.endPartial != nil:
		r.endPartial()
		r.endPartial = nil
	}
}

// renewVersion gives the catalog another version. Any goroutine may call it.
func (r *Relay) renewVersion() {
	r.publishing.Lock()
	defer r.publishing.Unlock()
	if last := r.tagging.Load(); last != nil {
		tagging := *last
		tagging.Catalog = new(*tagging.Catalog)
		tagging.Catalog.Version = r.version.Add(1)
		r.tagging.Store(&tagging)
	}
}

// record has the tables invalidated whose fingerprints have changed, and tells the other relays to check too.
func (r *Relay) record() error {
	prints := []dialect.Fingerprint{}
	for _, t := range r.schema.Tables {
		id := "table " + t.Name.Quoted()
		prints = append(prints, dialect.Fingerprint{ID: id, Table: t.Name.Label(), Value: "=" + t.Fingerprint})
	}
	if r.checked.Watches() {
		prints = append(prints, dialect.Fingerprint{ID: "definitions", Value: r.coverage.Definitions})
	}
	changed, err := r.Database.Record(r.running, prints)
	if len(changed) > 0 {
		r.Log.Info("sqlwatch: tables were truncated or altered, so their entries are invalidated", "tables", changed)
	}
	return err
}

// publish has the cache serve only what was loaded in this epoch or one that it continues, and gives out their tags.
func (r *Relay) publish() {
	if r.schema == nil || r.head.Epoch == "" {
		return
	}
	var keys []string
	for _, epoch := range append([]string{r.head.Epoch}, r.head.Earlier...) {
		keys = append(keys, r.Cache.TagKey(rowtag.Database(epoch)), r.Cache.TagKey(r.catalogTag(epoch)))
	}
	r.sight.Follow(keys)
	r.notePartial(r.coverage.Err != nil || len(r.coverage.Unwatched) > 0)
	var lagEnds time.Time
	if lag := r.Cache.ReplicaLag(); lag > 0 {
		lagEnds = r.definedAt.Add(lag)
	}
	r.publishing.Lock()
	defer r.publishing.Unlock()
	r.tagging.Store(&Tagging{
		Epoch: r.head.Epoch, Tag: rowtag.Database(r.head.Epoch), Kinds: r.coverage.Kinds,
		Catalog: &catalog.Catalog{
			Version: r.version.Load(), Tag: r.catalogTag(r.head.Epoch), Tables: r.coverage.Tables,
			Diverts: r.schema.Diverts, Writers: r.schema.Writers, Database: r.schema.Database,
			Standbys: r.standbys(), LagEnds: lagEnds,
		},
	})
}

func (r *Relay) catalogTag(epoch string) string {
	return rowtag.Database(epoch + " " + r.coverage.Definitions)
}
