package generation

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A Sight is how lately this instance has seen the changes of one database. It is safe for concurrent use.
//
// Every result that depends on a database's rows rests on a database tag, which names that database in its present
// state. Judge finds such a result Invalid unless some sight follows that tag, and Unconfirmed while that sight has
// not seen the changes within MaxStaleness.
type Sight struct {
	mirror   *Mirror
	name     string
	keys     atomic.Pointer[[]string] // of the database tags that it follows
	until    atomic.Int64
	regained atomic.Uint64 // the tick at which it last became clear
	used     atomic.Bool
}

// sights are those of a mirror.
type sights struct {
	mu   sync.Mutex // guards writes to list
	list atomic.Pointer[[]*Sight]
}

func (s *sights) all() []*Sight {
	if list := s.list.Load(); list != nil {
		return *list
	}
	return nil
}

// NewSight returns a sight that follows nothing yet, in place of any with that name.
func (m *Mirror) NewSight(name string) *Sight {
	s := &Sight{mirror: m, name: name}
	s.keys.Store(new([]string))
	m.sights.mu.Lock()
	defer m.sights.mu.Unlock()
	others := slices.DeleteFunc(slices.Clone(m.sights.all()), func(other *Sight) bool { return other.name == name })
	m.sights.list.Store(new(append(others, s)))
	m.Rejudge()
	return s
}

// Follow replaces the keys of the database tags that the sight vouches for. New results take the first.
func (s *Sight) Follow(keys []string) {
	s.keys.Store(&keys)
	s.mirror.Rejudge()
}

// Saw records that all that was committed before the given time has been invalidated.
// Calls of Saw and Lose must not overlap.
func (s *Sight) Saw(at time.Time) {
	if !s.Clear() {
		s.regained.Store(s.mirror.advance())
	}
	s.until.Store(int64(at.Sub(s.mirror.start) + s.mirror.maxStaleness))
}

// Lose ends at once what Saw has vouched for.
func (s *Sight) Lose() {
	if s.until.Swap(0) != 0 {
		s.mirror.Rejudge()
	}
}

// Clear reports whether the changes have been seen within MaxStaleness.
func (s *Sight) Clear() bool { return int64(s.mirror.Now()) < s.until.Load() }

// TakeUsed reports whether a read has asked the sight since the last call. Steady hits ask once in MaxStaleness.
func (s *Sight) TakeUsed() bool { return s.used.Swap(false) }

// DatabaseKeys returns the key of the database tag that new results take, for each sight that has one.
func (m *Mirror) DatabaseKeys() (keys []string) {
	for _, s := range m.sights.all() {
		if followed := *s.keys.Load(); len(followed) > 0 {
			keys = append(keys, followed[0])
		}
	}
	return keys
}

// Blind reports whether a sight has not seen its changes within MaxStaleness.
func (m *Mirror) Blind() bool {
	return slices.ContainsFunc(m.sights.all(), func(s *Sight) bool { return !s.Clear() })
}

// BlindTo is Blind for the sights that b needs.
func (m *Mirror) BlindTo(b *Basis) bool {
	until, _ := m.seenUntil(b, &Reader{})
	return m.Now() >= until
}

// A sqlKind says whether a generation is one of the tags of package rowtag. The kinds are bits.
type sqlKind uint8

const (
	rowTag sqlKind = 1 << iota
	databaseTag
)

func sqlKindOf(key string) sqlKind {
	_, name, _ := strings.Cut(key, ":")
	name, isSQL := strings.CutPrefix(name, "gen:tag:sql/")
	switch {
	case isSQL && strings.HasPrefix(name, "/"):
		return databaseTag
	case isSQL && strings.Count(name, "/") == 2:
		return rowTag
	}
	return 0
}

// seenUntil returns until when the sights vouch for b. It is not ours if it comes from a database that none follows,
// or from an earlier release, which named the rows but not their database.
func (m *Mirror) seenUntil(b *Basis, reader *Reader) (until time.Duration, ours bool) {
	until = Forever
	var kinds sqlKind
	for _, d := range b.Dependencies {
		kinds |= d.State.sqlKind
		if d.State.sqlKind != databaseTag {
			continue
		}
		s := m.sightOf(d.State.key)
		if s == nil {
			return 0, false
		}
		if !s.used.Load() {
			s.used.Store(true)
		}
		until = min(until, time.Duration(s.until.Load()))
		if reader.Answer != nil && reader.AnsweredFrom < s.regained.Load() {
			until = 0 // the answers may be from before the invalidations that made the sight clear
		}
	}
	return until, kinds != rowTag || len(m.sights.all()) == 0
}

// sightOf returns the sight that follows the database tag with that key, or nil.
func (m *Mirror) sightOf(key string) *Sight {
	for _, s := range m.sights.all() {
		if slices.Contains(*s.keys.Load(), key) {
			return s
		}
	}
	return nil
}
