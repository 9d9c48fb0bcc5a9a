package inspect

import (
	"cmp"
	"time"

	"github.com/lamina/lamina/layer/generation"
)

// A Status is the verdict on what a tier holds.
type Status string

// The verdicts.
const (
	Valid       Status = "valid"
	Expired     Status = "expired"
	Invalidated Status = "invalidated"
	Unconfirmed Status = "unconfirmed" // a local entry, about which the backend cannot be asked
	Absent      Status = "absent"
	Damaged     Status = "damaged"
	Encrypted   Status = "encrypted" // nothing outside the envelope shows it to be invalid
	Unknown     Status = "unknown"
	Unused      Status = "unused" // the tier is never used for it
)

// A Holding is what one tier has under a key.
type Holding struct {
	Status      Status       `json:"status"`
	Reasons     []string     `json:"reasons"`
	Bytes       int          `json:"bytes"`               // in the backend
	Encrypted   bool         `json:"encrypted,omitempty"` // then there is no Entry
	Entry       *Entry       `json:"entry,omitempty"`
	Generations []Generation `json:"generations,omitempty"`
}

// An Entry is what is stored beside a value.
type Entry struct {
	Written      time.Time `json:"written"`
	FreshUntil   time.Time `json:"fresh_until"`
	KeptUntil    time.Time `json:"kept_until"`
	Codec        string    `json:"codec,omitempty"`
	PayloadBytes int       `json:"payload_bytes"` // before compression
	NotFound     bool      `json:"not_found,omitempty"`
	AlwaysCheck  bool      `json:"always_check,omitempty"`
	BySet        bool      `json:"by_set,omitempty"`      // Entity.Set stored it, and no loader
	AbsentKeys   []string  `json:"absent_keys,omitempty"` // context values that its load looked for in vain
	SameValues   []string  `json:"same_values,omitempty"` // those that it read, and that a caller must have too
}

// A State says how a generation compares with what an entry depends on.
type State string

// The states.
const (
	Unchanged State = "unchanged"
	Changed   State = "changed"
	Missing   State = "missing"
	Foreign   State = "foreign" // it holds what lamina could not have written
	Present   State = "present" // there is nothing to compare it with
)

// A Generation is one that a key depends on. Values are strings in JSON, whose readers often round
// numbers this large.
type Generation struct {
	Key      string `json:"key,omitempty"`  // "" for a tag that is not shown
	Kind     string `json:"kind,omitempty"` // with Name, what an invalidation names to change it; set by a Catalog
	Name     string `json:"name,omitempty"`
	State    State  `json:"state"`
	Value    uint64 `json:"value,string,omitempty"`
	Captured uint64 `json:"captured,string,omitempty"` // an entry holds only a digest of the wide ones
}

// Broken reports whether the generation makes its entry invalid.
func (g Generation) Broken() bool { return g.State != Unchanged && g.State != Present }

// comparedWith returns g as it stands to the value that an entry captured.
func (g Generation) comparedWith(captured uint64) Generation {
	g.Captured = captured
	if generation.Compare(captured, g.Value) == generation.Valid {
		g.State = Unchanged
	} else if g.State == Present {
		g.State = Changed
	}
	return g
}

// AddReason adds a reason. The first one sets the status.
func (h *Holding) AddReason(status Status, reason string) {
	h.Status = cmp.Or(h.Status, status)
	h.Reasons = append(h.Reasons, reason)
}

var breaks = map[State]string{
	Changed: " has changed since the entry was loaded",
	Missing: " is missing: it was invalidated, or the backend let it go",
	Foreign: " holds what lamina could not have written",
}

// judgeGenerations gives a reason for each generation that makes the entry invalid.
func (h *Holding) judgeGenerations() {
	for _, g := range h.Generations {
		name := g.Key
		if g.Kind != "" {
			name = "the generation of " + g.Kind + " " + g.Name
		}
		if g.Broken() {
			h.AddReason(Invalidated, name+breaks[g.State])
		}
	}
}

// judgeAge comes last. It finds an entry expired, or valid if nothing else was found.
func (h *Holding) judgeAge() {
	switch now := time.Now(); {
	case now.Before(h.Entry.FreshUntil):
		if h.Status == "" {
			h.AddReason(Valid, "it is fresh, and nothing that it rests on has been invalidated since its load began")
		}
	case h.Status == "" && now.Before(h.Entry.KeptUntil):
		h.AddReason(Expired, "it has expired, "+
			"and only StaleWhileRevalidate, StaleIfError or an HTTP revalidation can still use it")
	default:
		h.AddReason(Expired, "it has expired")
	}
}
