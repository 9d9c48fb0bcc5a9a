// Package layer takes a read through the backend: it looks an entry up, claims its load, and stores the result.
//
// A [Session] serves one read of one or more records, within one time budget:
//
//	Lookup  reads each entry with its generations, and says what it [Found]
//	Claim   captures the generations that a load will rest on, and asks for its lease
//	Begin   marks the start of the load, and returns the [Fill] that holds the leases
//	Commit  stores the results, gives up the leases, and returns each one's [Decision]
//
// Each of them returns what it learned, and only the session writes to a [Record]. When the backend
// fails or the budget is spent, they go on without the backend. The package never waits for
// another process and never runs a loader: package engine does.
// The package is lamina's inside. It may change in any release.
package layer

import (
	"time"

	"github.com/lamina/lamina/internal/seal"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
	"github.com/lamina/lamina/layer/remote"
)

// Config configures the tiers.
type Config struct {
	remote.Config
	LocalBytes    int64
	MaxValueBytes int
	MaxStaleness  time.Duration
	Keyring       *seal.Keyring // nil: entries are not encrypted
}

// Tiers are the parts of one cache that hold state.
type Tiers struct {
	Mirror *generation.Mirror
	Local  *local.Store
	Link   *remote.Link

	renewer       renewer
	service       grammar.Service
	tagsKey       string // gen:tags
	prefix        string // of every generation's key
	MaxValueBytes int
	keyring       *seal.Keyring
	watchers      watchers
}

// New starts the tiers. It does not wait for the backend.
func New(cfg Config) *Tiers {
	mirror := generation.NewMirror(cfg.MaxStaleness, cfg.LocalBytes)
	link := remote.New(cfg.Config, mirror)
	return &Tiers{
		Mirror: mirror, Local: local.New(cfg.LocalBytes, mirror), Link: link,
		renewer: renewer{link: link, fills: map[*Fill]int{}},
		service: cfg.Service, tagsKey: cfg.Service.Tags(), prefix: cfg.Service.Generations(),
		MaxValueBytes: cfg.MaxValueBytes, keyring: cfg.Keyring,
	}
}

// A Status is the state of the tiers at one moment.
type Status struct {
	remote.Status
	LocalBytes  int64
	Generations int // in the mirror
}

// Status returns the current state.
func (t *Tiers) Status() Status { return Status{t.Link.Status(), t.Local.Used(), t.Mirror.Len()} }

// Close empties the local tier and closes the link. Call it once.
func (t *Tiers) Close() error {
	t.Local.Close()
	return t.Link.Close()
}
