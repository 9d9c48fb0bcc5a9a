package layer

import (
	"sync/atomic"
	"time"
)

// A Forecast says what an entity's next miss is likely to meet, going by the last ones. The zero value
// expects nothing. It is safe for concurrent use: an update that is lost does no harm.
type Forecast struct {
	missing atomic.Int32 // a lookup that finds no generation adds one, and one that finds it takes two off
	stored  atomic.Int32 // a result that goes to the backend adds one, and any other takes one off
	life    atomic.Int64 // how long the last of those that went there is kept, up to longestForecast
}

const likelyScore, maxScore = 16, 32

// longestForecast bounds what a wrong forecast costs in memory. A result that lasts longer can afford the round trips.
const longestForecast = time.Hour

func addToScore(score *atomic.Int32, n int32) {
	old := score.Load()
	if next := min(max(old+n, 0), maxScore); next != old {
		score.Store(next)
	}
}

// likelyMissing reports whether the next lookup is likely to find no generation.
func (f *Forecast) likelyMissing() bool { return f.missing.Load() >= likelyScore }

func (f *Forecast) noteLookup(missing bool) {
	if missing {
		addToScore(&f.missing, 1)
	} else {
		addToScore(&f.missing, -2)
	}
}

// likelyLife returns how long the next result may be kept, or 0. A response sets its own lifetime, and a generation
// that was made for a shorter one costs two more round trips to extend. But one that outlasts its entry takes
// memory for nothing, so the forecast is the last life only, and ends soon when results are no longer stored.
func (f *Forecast) likelyLife() time.Duration {
	if f == nil || f.stored.Load() == 0 {
		return 0
	}
	return time.Duration(f.life.Load())
}

func (f *Forecast) noteResult(stored bool, life time.Duration) {
	switch {
	case f == nil:
	case stored:
		addToScore(&f.stored, 1)
		f.life.Store(int64(min(life, longestForecast)))
	default:
		addToScore(&f.stored, -1)
	}
}
