package instance

import (
	"context"
	"sync"
	"time"

	"github.com/lamina/lamina/internal/ambient"
)

// A Timeout limits one load to its entity's LoadTimeout, and to the life of the cache. It is also a context that
// ends then, or when it is stopped. The zero value is ready for Start.
type Timeout struct {
	values   context.Context
	deadline time.Time
	overrun  Overrunner
	all      *timeouts

	running        bool     // guarded, like the links, by all.mu
	earlier, later *Timeout // among those that are running

	once   sync.Once // sets what follows, when the context is first asked about its end
	ending context.Context
	cancel context.CancelFunc
}

// An Overrunner is told, on a goroutine of its own, that a load's time is up or that the cache is closing.
type Overrunner interface{ Overrun() }

// timeouts are an entity's running ones. They all last as long, so they end in the order in which they
// began, and one timer will do. A timer and a registration for each load took an eighth of a miss's time.
type timeouts struct {
	life context.Context

	mu          sync.Mutex // guards what follows
	first, last *Timeout
	timer       *time.Timer // nil unless it is set
}

func (ts *timeouts) init(life context.Context) {
	ts.life = life
	context.AfterFunc(life, ts.expire)
}

// Start starts t for a load of e. As a context, t has the values of ctx.
func (t *Timeout) Start(ctx context.Context, e *Entity, overrun Overrunner) {
	ts := &e.timeouts
	t.values, t.overrun, t.all = ctx, overrun, ts
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.deadline = time.Now().Add(e.LoadTimeout)
	if ts.life.Err() != nil {
		go overrun.Overrun()
		return
	}
	t.running, t.earlier = true, ts.last
	if ts.last != nil {
		ts.last.later = t
	} else {
		ts.first = t
	}
	ts.last = t
	if ts.timer == nil {
		ts.timer = time.AfterFunc(e.LoadTimeout, ts.expire)
	}
}

// stopped is the ending of a context that nobody asked about while it ran.
var stopped = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// Stop ends t, and reports whether it was in time. If not, the Overrunner is told, or has been.
func (t *Timeout) Stop() (inTime bool) {
	t.all.mu.Lock()
	inTime = t.running
	t.all.remove(t)
	t.all.mu.Unlock()
	t.once.Do(func() { t.ending = stopped })
	if t.cancel == nil {
		return inTime
	}
	defer t.cancel()
	if inTime && t.ending.Err() != nil { // the loader has heard of it first
		go t.overrun.Overrun()
		return false
	}
	return inTime
}

// remove takes t off the list, if it is there.
func (ts *timeouts) remove(t *Timeout) {
	if !t.running {
		return
	}
	if t.earlier != nil {
		t.earlier.later = t.later
	} else {
		ts.first = t.later
	}
	if t.later != nil {
		t.later.earlier = t.earlier
	} else {
		ts.last = t.earlier
	}
	t.running, t.earlier, t.later = false, nil, nil
}

// expire ends the timeouts that are due, or all if the cache is closing, and sets the timer for the next.
func (ts *timeouts) expire() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.timer != nil {
		ts.timer.Stop()
		ts.timer = nil
	}
	for ts.first != nil {
		t := ts.first
		if left := time.Until(t.deadline); left > 0 && ts.life.Err() == nil {
			ts.timer = time.AfterFunc(left, ts.expire)
			return
		}
		ts.remove(t)
		go t.overrun.Overrun()
	}
}

func (t *Timeout) end() context.Context {
	t.once.Do(func() { t.ending, t.cancel = context.WithDeadline(t.all.life, t.deadline) })
	return t.ending
}

// Deadline implements context.Context.
func (t *Timeout) Deadline() (time.Time, bool) { return t.deadline, true }

// Done implements context.Context.
func (t *Timeout) Done() <-chan struct{} { return t.end().Done() }

// Err implements context.Context.
func (t *Timeout) Err() error { return t.end().Err() }

// Value implements context.Context.
func (t *Timeout) Value(key any) any {
	if ambient.IsCancelKey(key) {
		return t.end().Value(key)
	}
	return t.values.Value(key)
}
