package budget

import (
	"testing"
	"time"
)

const query, overhead = time.Millisecond, 2 * time.Millisecond

// run returns the time of so many reads over what they take with no cache. hit says whether a read
// would find its result, if the read before it was stored or found.
func run(b *Budget, reads int, seen bool, hit func(read int) bool) float64 {
	var took time.Duration
	stored := false
	sightings := 0
	if seen {
		sightings = Often
	}
	for read := range reads {
		stored = stored && hit(read)
		switch {
		case stored:
			b.Hit(0)
		case b.Allow(sightings):
			b.Filled(seen, query, overhead)
			took += query + overhead
			stored = true
		default:
			took += query
		}
	}
	return float64(took) / float64(time.Duration(reads)*query)
}

func TestWhatAStatementCanLoseIsBounded(t *testing.T) {
	never := func(int) bool { return false }
	for _, seen := range []bool{false, true} {
		var b Budget
		if cost := run(&b, 100_000, seen, never); cost > 1.03 || b.WhyNot() == "" {
			t.Errorf("seen %v: it costs %.3f of no cache, and the reason is %q", seen, cost, b.WhyNot())
		}
	}
	if cost := run(new(Budget), 100_000, true, func(read int) bool { return read%2 > 0 }); cost > 1.03 {
		t.Errorf("with one hit for each fill, it costs %.3f of no cache", cost)
	}
}

func TestAStatementThatComesToPayIsCachedAgain(t *testing.T) {
	var b Budget
	run(&b, 10_000, true, func(int) bool { return false })
	if cost := run(&b, 10_000, true, func(read int) bool { return read%10 > 0 }); cost > 0.35 || b.WhyNot() != "" {
		t.Errorf("it costs %.3f of no cache, and the reason is %q; want about 0.3", cost, b.WhyNot())
	}
}

func TestTheLastFillsGoToArgumentsThatComeOften(t *testing.T) {
	var b Budget
	for b.Allow(1) {
		b.Filled(true, query, overhead)
	}
	if b.fills > firstFills/2 || !b.Allow(Often) {
		t.Errorf("arguments that came twice got %d fills, or left none for those that come often", b.fills)
	}
}
