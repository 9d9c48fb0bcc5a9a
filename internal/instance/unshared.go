package instance

import "time"

// This file remembers the keys whose results cannot be shared. A mark that is lost or mistaken costs a wait or a load.

// recentMarks is the size of Core.Recent.
const recentMarks = 1 << 14

// The salts that tell the kinds of mark in Core.Recent apart.
const (
	saltUnshared uint64 = (iota + 1) * 0x1e3779b97f4a7c15
	saltRefusals
	saltStorable
	saltVerified
	saltSuspect
)

const (
	unsharedFor = 10 * time.Second // after a result that could not be shared
	storableFor = time.Minute      // after a key that was taken for unstorable gave a result that could be stored

	// unstorableAfter is how many results of a key must be refused in a row before it is taken for unstorable.
	unstorableAfter = 8
)

// Unshared reports whether the key's last result could not be shared, so that its callers need not wait for each other.
func (c *Core) Unshared(hash uint64, now time.Duration) bool {
	return c.Recent.Marked(hash^saltUnshared, now)
}

// NoteUnshared says that a result of the key is not shared, or not in time.
func (c *Core) NoteUnshared(hash uint64) {
	c.Recent.Mark(hash^saltUnshared, c.Mirror.Now()+unsharedFor)
}

// NoteRefused says that a load of the key has ended with a result that is for its own caller only.
func (c *Core) NoteRefused(hash uint64) {
	if n, _ := c.Recent.Get(hash ^ saltRefusals); n < unstorableAfter {
		c.Recent.Put(hash^saltRefusals, n+1)
	}
	c.NoteUnshared(hash)
}

// NoteShared says that a result of the key could be shared.
func (c *Core) NoteShared(hash uint64) {
	if c.Recent.Delete(hash ^ saltUnshared) {
		c.Recent.Delete(hash ^ saltRefusals)
	}
}

// Unstorable reports whether the key's next result is unlikely to be stored, so that the backend is not worth asking.
func (c *Core) Unstorable(hash uint64, now time.Duration) bool {
	refusals, _ := c.Recent.Get(hash ^ saltRefusals)
	return refusals == unstorableAfter && c.Unshared(hash, now) && !c.Recent.Marked(hash^saltStorable, now)
}

// NoteStorable says that Unstorable was wrong. For a while it is then false whatever is refused, so a client
// whose own results are private costs the others one load a minute at most.
func (c *Core) NoteStorable(hash uint64) {
	c.Recent.Mark(hash^saltStorable, c.Mirror.Now()+storableFor)
	c.NoteShared(hash)
}
