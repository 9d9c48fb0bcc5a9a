package statuspage

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
)

// A statement is the report of one SQL statement. Its counts are since it was first seen.
type statement struct {
	SQL     string              `json:"sql"` // with "?" for each literal
	Entity  string              `json:"entity,omitempty"`
	Tables  []metrics.TableRead `json:"tables"`
	Refusal string              `json:"not_cached,omitempty"`
	Remedy  string              `json:"remedy,omitempty"`
	Skipped string              `json:"does_not_pay,omitempty"`
	figures
}

// statements reports the worst so many of an entity's statements, or with "" of all, and says how many there are.
func (s span) statements(only string, most int) (_ []statement, of int) {
	cached := make(map[string]bool)
	for _, st := range s.known {
		cached[st.SQL] = cached[st.SQL] || st.Entity != ""
	}
	all := []statement{}
	for _, st := range s.known {
		// The handle under a sqlcache knows that one's statements too.
		if only != "" && st.Entity != only || st.Entity == "" && cached[st.SQL] {
			continue
		}
		var n metrics.Counts
		if st.Part != nil {
			n = st.Part.Counts()
		}
		all = append(all, statement{
			SQL: st.SQL, Entity: st.Entity, Tables: st.Reads, Refusal: sentence(st.Refusal),
			Remedy: sentence(st.Remedy), Skipped: sentence(st.Skipped), figures: s.figures(st.Entity, &n, st.Part),
		})
	}
	slices.SortFunc(all, func(a, b statement) int {
		return cmp.Or(cmp.Compare(b.rank(), a.rank()), strings.Compare(a.SQL, b.SQL))
	})
	worst := all[:min(len(all), most)]
	for i := range worst {
		worst[i].SQL = inspect.Readable(inspect.WithoutLiterals(worst[i].SQL))
	}
	return worst, len(all)
}

// rank is a statement's badness. One that only loaders run has no figures, and is bad if it keeps them from being
// stored.
func (s statement) rank() float64 {
	if s.Reads == 0 && s.Refusal != "" {
		return 0.7
	}
	return s.badness()
}
