// Package row holds the measurements: what each one does, how it is checked, and its target.
package row

import (
	"time"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

// A Size says how much work the rows do.
type Size struct {
	Keys   int           // hot keys, a multiple of 100
	Rounds int           // turns of each contender in a race, after each start
	Starts int           // how often a contender is started, if its turns are not limited by Keys
	Turn   time.Duration // the length of a turn that is not limited by Keys
	Large  bool          // the values are of about 100 KB
}

// WithLargeValues returns the size of the same run on large values, of which a local tier holds fewer.
func (s Size) WithLargeValues() Size {
	s.Large = true
	s.Keys = max(s.Keys/50, batch)
	s.Starts = 1
	return s
}

func (s Size) options(opts contender.Options) contender.Options {
	opts.Large = s.Large
	return opts
}

// bytes returns the length of a body that has the given length when it is small.
func (s Size) bytes(small int) int {
	if s.Large {
		return contender.LargeBytes
	}
	return small
}

// The sizes of a real run, and of one that only shows that everything works.
var (
	Full  = Size{Keys: 10_000, Rounds: 11, Starts: 3, Turn: 40 * time.Millisecond}
	Quick = Size{Keys: 200, Rounds: 1, Starts: 1, Turn: time.Millisecond}
)

// A Race times several contenders at the same work.
type Race struct {
	ID       string // for the -rows flag, and the name of its benchmark
	Title    string
	Entrants []Entrant // the first is the one that the targets are about

	SmallOnly    bool // it is not run on large values
	LargeTargets bool // the targets are for large values too
}

// An Entrant is one contender in a race.
type Entrant struct {
	Name  string
	Start func(t testserver.TB, size Size) Runner

	// Target, if not 0, is how many times as fast as this entrant the first should be.
	Target float64
}

// A Runner is a contender that is ready to be timed.
type Runner struct {
	// Limit, if not 0, is the most operations in one turn.
	Limit int

	// The time of Servers counts with this process's, or in its place under OnlyServers.
	Servers     []*testserver.Server
	OnlyServers bool

	// Turn prepares a turn. Only run is timed. check then fails unless run did the work that the
	// race is named for.
	Turn func() (run func(n int) error, check func(n int))
}

// Races returns the timed rows.
func Races() []Race {
	return []Race{
		keyRace, sharedRace, pointerRace, copiedRace, boundRace, nestedRace, taggedRace, verifiedRace, hotKeyRace, zipfRace,
		localManyRace, missRace, churnRace,
		l2Race, l2AloneRace, l2TaggedRace, l2EncryptedRace, manyRace, fillRace, fillAloneRace,
		clusterRace, clusterFillRace, memcachedRace, memcachedFillRace,
		httpRace, httpMissRace, httpPrivateRace, transportRace, transportMissRace, grpcRace, grpcMissRace,
		proxyRace, proxyPrivateRace, applicationRace, noRepeatRace, dropAllRace,
	}
}
