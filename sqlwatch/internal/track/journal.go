package track

import (
	"log/slog"
	"strings"
	"sync"

	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/sqlwatch/internal/plan"
)

const (
	maxRecords = 1000 // beyond that, a new statement takes the place of any other
	maxLogged  = 1000 // refusals, in the life of a watcher
)

// A journal remembers what last became of each statement that a load has run.
type journal struct {
	log *slog.Logger

	mu      sync.RWMutex // guards the fields below
	records map[string]record
	logged  map[loggedRefusal]bool
}

type record struct {
	text     string
	analysis *plan.Analysis // may be nil if it was refused
	refusal  refusal
}

type loggedRefusal struct{ statement, why string }

func (j *journal) init(log *slog.Logger) {
	j.log = log
	j.records = make(map[string]record)
	j.logged = make(map[loggedRefusal]bool)
}

func (j *journal) analyzed(text string, a *plan.Analysis) { j.put(record{text: text, analysis: a}) }

// refused also logs the refusal, once for all statements that differ only in their literals.
func (j *journal) refused(text, entity string, r refusal) {
	if !j.put(record{text: text, refusal: r}) {
		return
	}
	key := loggedRefusal{inspect.WithoutLiterals(text), r.why}
	j.mu.Lock()
	first := !j.logged[key] && len(j.logged) < maxLogged
	if first {
		j.logged[key] = true
	}
	j.mu.Unlock()
	if first {
		j.log.Warn("sqlwatch: a result is not stored, because of one of its statements",
			"entity", entity, "statement", key.statement, "reason", r.why, "remedy", r.remedy)
	}
}

// put reports whether the record is news.
func (j *journal) put(r record) bool {
	if len(r.text) > maxRememberedText {
		r.text = strings.Clone(r.text[:maxRememberedText])
	}
	j.mu.RLock()
	old, known := j.records[r.text]
	j.mu.RUnlock()
	if old == r {
		return false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for other := range j.records {
		if known || len(j.records) < maxRecords {
			break
		}
		delete(j.records, other)
	}
	j.records[r.text] = r
	return true
}

func (j *journal) list() (all []metrics.Statement) {
	j.mu.RLock()
	defer j.mu.RUnlock()
	for _, r := range j.records {
		all = append(all, r.statement())
	}
	return all
}

func (r record) statement() metrics.Statement {
	st := metrics.Statement{SQL: r.text, Refusal: r.refusal.why, Remedy: r.refusal.remedy}
	if r.analysis != nil && st.Refusal == "" {
		for _, read := range r.analysis.Reads {
			st.Reads = append(st.Reads, metrics.TableRead(read))
		}
	}
	return st
}
