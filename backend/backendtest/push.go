package backendtest

import (
	"strconv"
	"sync"
	"time"

	"github.com/lamina/lamina/backend"
)

var pushChecks = []check{
	{"PushNeedsAListener", checkPushNeedsAListener},
	{"PushToEveryListener", checkPushToEveryListener},
	{"PushBeforePing", checkPushBeforePing},
	{"PushUnasked", checkPushUnasked},
	{"PushToEveryWatcher", checkPushToEveryWatcher},
	{"PushAfterLargeBatch", checkPushAfterLargeBatch},
	{"PushOnExpiry", checkPushOnExpiry},
	{"PushOnFlush", checkPushOnFlush},
	{"PushOnDisconnect", checkPushOnDisconnect},
}

// A listener remembers the keys that were announced since it was last cleared.
type listener struct{ sync.Map }

// anyKey stands for every key, after Lost.
const anyKey = ""

func (l *listener) Changed(key string) { l.Store(key, true) }
func (l *listener) Lost()              { l.Changed(anyKey) }

func (l *listener) announced(key string) bool {
	_, lost := l.Load(anyKey)
	_, changed := l.Load(key)
	return lost || changed
}

func (t *trial) openPusher() *client {
	c := t.open()
	t.need(c.heard != nil, "a backend that pushes")
	return c
}

// watchAll writes the keys and watches them, with no earlier announcement still to come.
func (c *client) watchAll(keys ...string) {
	var writes, watches []step
	for _, k := range keys {
		writes = append(writes, yes(set(k, "v", long)))
		watches = append(watches, gives(watch(k), "v"))
	}
	c.batch(writes...)
	c.recover()
	c.heard.Clear()
	c.batch(watches...)
}

// mustHaveHeard checks that the keys have been announced by the time a Ping succeeds.
func (c *client) mustHaveHeard(change string, keys ...string) {
	c.recover()
	for _, k := range keys {
		if !c.heard.announced(k) {
			c.t.fatalf("Ping returned nil, but %q was not announced after %s", k, change)
		}
	}
}

// A wrapper that has only the methods of a Backend hides Listen from the cache.
func checkPushNeedsAListener(t *trial) {
	b, err := t.openBackend()
	c := t.adopt(struct{ backend.Backend }{b}, err)
	k := t.key("k")
	c.each(yes(set(k, "v", long)))
	c.recover()
	if c.do(watch(k))[0].Watched {
		t.fatalf("%s: Watched is true, though Listen was never called", describe(watch(k)))
	}
}

// Two caches may be given one backend, and both rely on its announcements.
func checkPushToEveryListener(t *trial) {
	watcher, k := t.openPusher(), t.key("k")
	second := *watcher
	second.heard = new(listener)
	watcher.Backend.(backend.Pusher).Listen(second.heard)
	watcher.watchAll(k)
	second.heard.Clear()
	t.open().each(yes(del(k)))
	watcher.mustHaveHeard("a second Listen and a Delete", k)
	second.mustHaveHeard("a second Listen and a Delete", k)
}

func checkPushBeforePing(t *trial) {
	watcher, k := t.openPusher(), t.key("k")
	for _, writer := range []*client{t.open(), watcher} {
		for range 10 {
			for _, change := range []backend.Op{set(k, "new", long), extend(k, 2*long), del(k)} {
				watcher.watchAll(k)
				writer.each(yes(change))
				watcher.mustHaveHeard(kindNames[change.Kind], k)
			}
		}
	}
}

// An announcement must not wait for the watcher's next call.
func checkPushUnasked(t *trial) {
	watcher := t.openPusher()
	writer := t.open()
	k := t.key("k")
	watcher.watchAll(k)
	writer.each(yes(del(k)))
	t.eventually("an idle watcher to hear of a Delete", func() bool { return watcher.heard.announced(k) })
}

func checkPushToEveryWatcher(t *trial) {
	first := t.openPusher()
	second := t.open()
	k := t.key("k")
	first.watchAll(k)
	second.recover()
	second.heard.Clear()
	second.each(gives(watch(k), "v"))
	t.open().each(yes(del(k)))
	first.mustHaveHeard("Delete", k)
	second.mustHaveHeard("Delete", k)
}

// Some clients move a large batch to another connection, where nobody listens.
func checkPushAfterLargeBatch(t *trial) {
	watcher := t.openPusher()
	var keys []string
	var deletes []step
	for i := range 3000 {
		k := t.key(strconv.Itoa(i))
		keys = append(keys, k)
		deletes = append(deletes, yes(del(k)))
	}
	watcher.watchAll(keys...)
	t.open().batch(deletes...)
	watcher.mustHaveHeard("Delete", keys...)
}

func checkPushOnExpiry(t *trial) {
	watcher := t.openPusher()
	other := t.open()
	k := t.key("k")
	watcher.recover()
	watcher.heard.Clear()
	for ttl := moment; !watcher.do(set(k, "v", ttl), watch(k))[1].OK; ttl *= 2 {
		if ttl > patience {
			t.fatalf("a key set for %v was gone at once", ttl)
		}
	}
	t.eventually("the key to expire", func() bool { return !other.do(get(k))[0].OK })
	watcher.mustHaveHeard("its expiry", k)
}

func checkPushOnFlush(t *trial) {
	t.need(t.Flush != nil, "Options.Flush")
	watcher, k := t.openPusher(), t.key("k")
	watcher.watchAll(k)
	t.Flush()
	watcher.mustHaveHeard("a flush", k)
}

func checkPushOnDisconnect(t *trial) {
	t.need(t.Disconnect != nil, "Options.Disconnect")
	watcher, k := t.openPusher(), t.key("k")
	watcher.watchAll(k)
	t.Disconnect()
	time.Sleep(moment)
	writer := t.open()
	writer.each(yes(del(k)))
	watcher.mustHaveHeard("a lost connection and a Delete", k)

	watcher.watchAll(k)
	writer.each(yes(del(k)))
	watcher.mustHaveHeard("a Delete, on a new connection", k)
}
