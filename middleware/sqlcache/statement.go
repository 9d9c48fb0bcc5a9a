package sqlcache

import (
	"context"
	"crypto/sha256"
	"database/sql/driver"
	"encoding/binary"
	"hash/maphash"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/local"
	"github.com/lamina/lamina/middleware/sqlcache/internal/budget"
)

const (
	maxStatements     = 2000     // beyond that, one that has not been used lately is forgotten
	maxStatementBytes = 64 << 10 // a longer one goes to the database

	// A new statement costs an analysis, which never pays if a program writes its values into the text.
	// So there is a limit on them, and the last half of the burst is for texts that have been seen before.
	newStatementsPerSecond = 5
	newStatementsBurst     = 600

	recentIDs = 1 << 18 // that are remembered as seen, in 2 MiB

	judgeAgainAfter = time.Second // a statement that was refused
)

// A statement is what the handle knows of one text.
type statement struct {
	text   string
	digest [sha256.Size]byte
	part   metrics.Part
	budget budget.Budget

	used    atomic.Bool             // since the last search for one to forget
	verdict atomic.Pointer[verdict] // nil until it has been run here
}

// A verdict is what judge last found.
type verdict struct {
	metrics.Statement
	at time.Time
}

// refused reports whether the statement's results may not be stored, whatever its arguments.
func (st *statement) refused() bool {
	verdict := st.verdict.Load()
	return verdict != nil && verdict.Refusal != ""
}

// judge reports whether the result of running the statement on conn may be stored.
func (st *statement) judge(ctx context.Context, conn trackedConn, args []driver.NamedValue) bool {
	found, lasting, err := conn.Judge(ctx, st.text, args)
	if err == nil && lasting {
		st.verdict.Store(&verdict{found, time.Now()})
	}
	return err == nil && found.Refusal == ""
}

// reconsider judges a refused statement again now and then, since the schema may have changed.
func (st *statement) reconsider(ctx context.Context, conn trackedConn, args []driver.NamedValue) {
	if !st.refused() || time.Since(st.verdict.Load().at) < judgeAgainAfter {
		return
	}
	if _, ok := conn.Baseline(ctx); ok {
		st.judge(ctx, conn, args)
	}
}

// statements holds those that the handle caches.
type statements struct {
	byText sync.Map
	admit  *rate.Limiter
	seed   maphash.Seed
	seen   local.RecentKeys // the texts that have been asked for lately, and how often each id has

	mu    sync.Mutex // for adding to byText, and guards count
	count int
}

func (s *statements) init() {
	s.admit = rate.NewLimiter(newStatementsPerSecond, newStatementsBurst)
	s.seed = maphash.MakeSeed()
	s.seen = local.NewRecentKeys(recentIDs)
}

// startsAsQuery only spares writes a trip to the cache. The analysis says what a statement is.
var startsAsQuery = regexp.MustCompile(`(?i)^(?:[\s(]|--[^\n]*\n|/\*(?s:.*?)\*/)*(?:select|with|values|table)\b`)

// find returns nil for a statement that is not to be cached.
func (s *statements) find(text string) *statement {
	if known, ok := s.byText.Load(text); ok {
		st := known.(*statement)
		if !st.used.Load() {
			st.used.Store(true)
		}
		return st
	}
	if len(text) > maxStatementBytes || !startsAsQuery.MatchString(text) {
		return nil
	}
	seen := s.seen.Put(maphash.String(s.seed, text), 0)
	if !seen && s.admit.Tokens() < newStatementsBurst/2 || !s.admit.Allow() {
		return nil
	}
	return s.add(&statement{text: strings.Clone(text), digest: sha256.Sum256([]byte(text))})
}

func (s *statements) add(st *statement) *statement {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.count >= maxStatements {
		for text, other := range s.byText.Range {
			if !other.(*statement).used.Swap(false) {
				s.byText.Delete(text)
				s.count--
				break
			}
		}
	}
	known, loaded := s.byText.LoadOrStore(st.text, st)
	if !loaded {
		s.count++
	}
	return known.(*statement)
}

// allow counts a miss of an id. It reports whether that may go on to the cache, and whether the id had been seen.
func (s *statements) allow(st *statement, id id) (allowed, seen bool) {
	hash := binary.LittleEndian.Uint64(id[:])
	sightings, seen := s.seen.Get(hash)
	allowed = st.budget.Allow(int(sightings))
	if allowed && seen {
		sightings = budget.Often // its hits will not be counted here
	}
	s.seen.Put(hash, min(sightings+1, budget.Often))
	return allowed, seen
}

// list describes the statements for the status page.
func (s *statements) list(entity string) (all []metrics.Statement) {
	for _, value := range s.byText.Range {
		st := value.(*statement)
		var shown metrics.Statement
		if verdict := st.verdict.Load(); verdict != nil {
			shown = verdict.Statement
		}
		shown.SQL = st.text
		shown.Entity = entity
		shown.Part = &st.part
		if shown.Refusal == "" {
			shown.Skipped = st.budget.WhyNot()
		}
		all = append(all, shown)
	}
	return all
}
