package backendtest

import (
	"time"

	"github.com/lamina/lamina/backend"
)

var expiryChecks = []check{
	{"Expiry", checkExpiry},
	{"LongTTL", checkLongTTL},
	{"Remaining", checkRemaining},
}

// A key may outlive its TTL by seconds, but is never gone sooner. All cases share one wait.
func checkExpiry(t *trial) {
	const short = 1900 * time.Millisecond // nearly a second is lost if it is rounded down
	c := t.open()
	type mortal struct {
		key      string
		earliest time.Time
	}
	var mortals []mortal
	expires := func(name string, ttl time.Duration, ops ...backend.Op) {
		m := mortal{t.key(name), time.Now().Add(ttl)}
		for i := range ops {
			ops[i].Key = m.key
		}
		c.do(ops...)
		mortals = append(mortals, m)
	}

	extended := t.key("extended")
	replaced := t.key("replaced")
	addedTo := t.key("added-to")
	start := time.Now()
	c.do(set(extended, "v", short), extend(extended, long))
	extendedInTime := time.Since(start) < short
	c.do(set(replaced, "v", short), set(replaced, "v", long), set(addedTo, "v", long), add(addedTo, "v", short))

	expires("set", short, set("", "v", short))
	expires("added", short, add("", "v", short))
	expires("under-a-second", 300*time.Millisecond, set("", "v", 300*time.Millisecond))
	expires("under-a-millisecond", 0, set("", "v", time.Microsecond))
	expires("shortened-by-Extend", short, set("", "v", long), extend("", short))
	expires("shortened-by-Set", short, set("", "v", long), set("", "v", short))

	for len(mortals) > 0 {
		alive := mortals[:0]
		for _, m := range mortals {
			if c.do(get(m.key))[0].OK {
				alive = append(alive, m)
			} else if early := time.Until(m.earliest); early > poll { // a server's clock is not ours
				t.fatalf("%q expired %v early", m.key, early)
			} else {
				c.each(no(extend(m.key, long)), yes(add(m.key, "v", long)))
			}
		}
		mortals = alive
		if len(alive) > 0 && time.Since(alive[0].earliest) > patience {
			t.fatalf("%q is still there %v after its TTL", alive[0].key, patience)
		}
		time.Sleep(poll)
	}
	c.each(gives(get(replaced), "v"), gives(get(addedTo), "v"))
	if extendedInTime {
		c.each(gives(get(extended), "v"))
	}
}

// Memcached, for one, takes a TTL of over 30 days for a date in 1970.
func checkLongTTL(t *trial) {
	const day = 24 * time.Hour
	c := t.open()
	for _, ttl := range []time.Duration{30*day - time.Second, 30 * day, 31 * day, 100 * 365 * day} {
		k := t.key(ttl.String())
		c.each(
			yes(add(k, "added", ttl)), gives(get(k), "added"),
			yes(set(k, "set", ttl)), yes(extend(k, ttl)), gives(get(k), "set"),
		)
	}
}

func checkRemaining(t *trial) {
	const rounding = 5 * time.Second
	c, k := t.open(), t.key("k")
	absent := remaining(k)
	absent.TTL = long
	if got := c.do(absent)[0].TTL; got != 0 {
		t.fatalf("Remaining of an absent key is %v, want 0", got)
	}
	for _, write := range []backend.Op{set(k, "v", long), extend(k, 2*long)} {
		start := time.Now()
		got := c.do(write, remaining(k))[1].TTL
		if got != 0 && (got > write.TTL+rounding || got < write.TTL-time.Since(start)-rounding) {
			t.fatalf("Remaining after %s for %v is %v, want about that or 0", describe(write), write.TTL, got)
		}
	}
}
