package faults

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"
)

// A moment is the time since the history began, on the monotonic clock.
type moment = time.Duration

const (
	never = moment(math.MaxInt64 / 2)

	// slowestRead is P11's limit: five times the workload's longest load.
	slowestRead = 5 * slowLoad

	// ampleTime is a deadline that lets a read wait for half of it, and then run the longest load.
	ampleTime = 3 * slowLoad

	// leaseLife is how long others may wait for the lease of an instance that was cut off.
	leaseLife = 3 * time.Second
)

// An Origin says what one load was for, and when it began.
type Origin struct {
	Entity  string
	Version int
	Tenant  string
	Locale  string
	ID      int
	Tag     string
	Caller  string // the private input that the load used, or that the read brought
	Began   moment
	Written bool // by Set, so only its record's invalidations are known to cover it
}

func (o Origin) String() string {
	return fmt.Sprintf("%s/v%d/%s/%s/%d@%v", o.Entity, o.Version, o.Tenant, o.Locale, o.ID, o.Began)
}

// A Value is its own origin, and then those of the values that it was built from.
type Value []Origin

// A target is what one invalidation names. Fields that it does not name are zero.
type target struct {
	entity, tenant, tag string
	id                  int
	record              bool
}

func (o Origin) record() target {
	return target{entity: o.Entity, tenant: o.Tenant, id: o.ID, record: true}
}

// isPersonal reports whether the load used its caller's private input, or the lack of one.
func (o Origin) isPersonal() bool { return o.Entity == personalEntity || o.Entity == httpEntity }

// targets returns those whose invalidation covers o. None has a locale or a version: that is P3.
func (o Origin) targets() []target {
	if o.Written {
		return []target{o.record()}
	}
	targets := []target{o.record(), {entity: o.Entity}, {tenant: o.Tenant}, {}}
	if o.Tag != "" {
		targets = append(targets, target{tag: o.Tag})
	}
	return targets
}

// A read is one value that an instance returned, or an error.
type read struct {
	instance   int
	asked      Origin
	start, end moment
	value      Value
	err        error
	overdue    bool // its own deadline had passed when it ended
}

// mayFail reports whether the read's error is its caller's or its loader's doing, and not the cache's.
func (r read) mayFail() bool {
	return r.overdue && errors.Is(r.err, context.DeadlineExceeded) || r.asked.Entity == flakyEntity && errors.Is(r.err, errFlaky)
}

// An invalidation is one call that returned nil or ErrQueued.
type invalidation struct {
	instance, version int
	start, end        moment
	delivered         moment // end after nil; after ErrQueued, when a later Drain returned
}

// A span is a stretch of the history.
type span struct{ from, to moment }

// A history records what the instances did, and checks it against the promises.
type history struct {
	began        time.Time
	maxStaleness time.Duration
	simulated    bool // time is exact, and the backend is healthy except during a fault

	mu            sync.Mutex
	reads         []read // not checked yet
	invalidations map[target][]*invalidation
	faults        []span // each to the instances' recovery
	tally
}

// A tally is what the checks have found so far.
type tally struct {
	checked, invalidated, queued int
	breaches                     map[string]int // by promise
	examples                     []string
}

func newHistory(maxStaleness time.Duration, simulated bool) *history {
	return &history{
		began: time.Now(), maxStaleness: maxStaleness, simulated: simulated,
		invalidations: map[target][]*invalidation{}, tally: tally{breaches: map[string]int{}},
	}
}

// now is never 0, even in a bubble.
func (h *history) now() moment { return time.Since(h.began) + 1 }

func (h *history) locked(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

func (h *history) addRead(r read) { h.locked(func() { h.reads = append(h.reads, r) }) }

func (h *history) addInvalidation(t target, inv *invalidation) {
	h.locked(func() {
		h.invalidations[t] = append(h.invalidations[t], inv)
		if h.invalidated++; inv.delivered == never {
			h.queued++
		}
	})
}

// disturb runs a fault and waits for recovery, both in f. Call check only when it is not running.
func (h *history) disturb(f func()) {
	from := h.now()
	f()
	h.locked(func() { h.faults = append(h.faults, span{from, h.now()}) })
}

// wasHealthy reports whether the backend is known to have been healthy from one moment to another.
// A real one never is: a busy machine can make any call time out.
func (h *history) wasHealthy(from, to moment) bool {
	return h.simulated && !slices.ContainsFunc(h.faults, func(s span) bool { return from <= s.to && to >= s.from })
}

// check judges the reads since the last call, and forgets what later checks will not need.
func (h *history) check() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range h.reads {
		h.judge(r)
	}
	h.checked += len(h.reads)
	h.reads = nil
	h.compact()
}

func (h *history) judge(r read) {
	if took := r.end - r.start; h.wasHealthy(r.start-leaseLife, r.end) {
		if took > slowestRead {
			h.breach("P11", r, "it took %v", took)
		} else if took >= ampleTime && r.overdue && r.err != nil {
			h.breach("P11", r, "it missed a deadline of %v", took)
		}
	}
	if (r.err != nil || len(r.value) == 0) && !r.mayFail() {
		h.breach("P7", r, "it gave no value, but %v", r.err)
	}
	if len(r.value) == 0 {
		return
	}
	switch own := r.value[0]; {
	case own.Entity != r.asked.Entity || own.ID != r.asked.ID:
		h.breach("P5", r, "it is another record")
	case own.Version != r.asked.Version:
		h.breach("P4", r, "it is of another version")
	}
	for i, o := range r.value {
		if o.Tenant != r.asked.Tenant || o.Locale != r.asked.Locale {
			h.breach("P5", r, "part %d is of another variant", i)
		}
		if o.isPersonal() && o.Caller != r.asked.Caller {
			h.breach("P12", r, "part %d was made for the caller %q", i, o.Caller)
		}
		for _, t := range o.targets() {
			for _, inv := range h.invalidations[t] {
				if promise := h.broken(r, i, inv); promise != "" {
					h.breach(promise, r, "part %d was invalidated as %+v by %+v", i, t, *inv)
				}
			}
		}
	}
}

// broken returns the promise by which inv forbade part i of what r returned, if any did.
func (h *history) broken(r read, i int, inv *invalidation) string {
	o, allowed := r.value[i], h.maxStaleness
	if o.Entity == strictEntity {
		allowed = 0
	}
	own := r.instance == inv.instance && r.start > inv.end
	switch {
	case o.Began >= inv.start || !own && r.start <= inv.delivered+allowed:
		return ""
	case o.Entity == flakyEntity && !own && !h.wasHealthy(r.start-shopTimeout, r.end):
		return "" // the exception that StaleIfError opts into; a call that a fault has held can fail that long after it
	case i > 0 || o.Version != inv.version:
		return "P3"
	case own:
		return "P1"
	}
	return "P2"
}

func (h *history) breach(promise string, r read, format string, args ...any) {
	if h.breaches[promise]++; h.breaches[promise] <= 3 {
		h.examples = append(h.examples, fmt.Sprintf("%s: at %v instance %d asked for %+v and got %+v: %s",
			promise, r.start, r.instance, r.asked, r.value, fmt.Sprintf(format, args...)))
	}
}

// compact drops each invalidation that a later one makes needless: the later one forbids all
// that it did, and has long held on every instance.
func (h *history) compact() {
	settled := h.now() - 10*time.Second
	for t, all := range h.invalidations {
		var latest moment
		for _, inv := range all {
			if inv.delivered < settled {
				latest = max(latest, inv.start)
			}
		}
		h.invalidations[t] = slices.DeleteFunc(all, func(inv *invalidation) bool { return inv.start < latest })
	}
}
