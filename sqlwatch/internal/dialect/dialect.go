// Package dialect is what a watcher asks of a database. Each operation is a whole one, so that no SQL is shared:
// packages postgres and sqlite have theirs in .sql files.
package dialect

import (
	"context"
	"time"
)

// Timeout bounds one operation, other than those of an [Installer].
const Timeout = 10 * time.Second

// A Database is one database, as the watchers of one Name use it. It is safe for concurrent use.
type Database interface {
	Installer
	Outbox

	// Inspect describes the watcher's own tables, and those that it wants. If last is what it returned for the
	// same wants, and nothing has changed, it returns last again, at little cost.
	Inspect(ctx context.Context, wants *Wants, last *Schema) (*Schema, error)

	// Record compares fingerprints with those that any watcher last recorded. For each that differs, it adds a change
	// to the whole table, and gives the outbox a new Revision. It returns the tables that had another fingerprint.
	Record(ctx context.Context, prints []Fingerprint) (changed []string, err error)
}

// An Installer makes and removes a watcher's tables and triggers. Its operations wait for locks until ctx ends.
type Installer interface {
	// InstallTables makes or repairs the watcher's own tables.
	InstallTables(ctx context.Context) error
	// InstallTrigger gives a table a trigger that covers t, and still has the keys of the one that it had.
	InstallTrigger(ctx context.Context, t Trigger) error
	// Tidy removes what earlier installations have left on t's table, as far as it can without waiting.
	Tidy(ctx context.Context, t Trigger) error
	// VerifyOwners reads two tables, and records if their foreign key joins only rows of one owner.
	VerifyOwners(ctx context.Context, link Link) error
	// Script returns the statements of InstallTables, InstallTrigger and Tidy.
	Script(ctx context.Context, triggers []Trigger) ([]string, error)

	// Uninstall removes all that any build has installed, and UninstallScript returns its statements.
	Uninstall(ctx context.Context) error
	UninstallScript(ctx context.Context) ([]string, error)
}

// An Outbox holds the changes that triggers have reported, until a relay removes them.
type Outbox interface {
	// Read returns the first changes of a span.
	Read(ctx context.Context, span Span) (*Batch, error)
	// BeginEpoch ends the epoch of last, unless another relay has. backend may be empty, if it is not known.
	BeginEpoch(ctx context.Context, last Head, backend string) error
	// NoteRelayed tells the other relays that all changes up to a cursor have been invalidated once.
	NoteRelayed(ctx context.Context, to Cursor) error
	// Remove deletes the rows of batches, unless their epoch has ended.
	Remove(ctx context.Context, receipts []Receipt) error
}

// A Server is a Database in another process. Its relays take turns to poll, and stop while nobody reads.
type Server interface {
	// Join counts a relay among those that take turns, for the time of its lease, or until Leave.
	Join(ctx context.Context, relay string, lease time.Duration) (Fleet, error)
	Leave(ctx context.Context, relay string) error

	// HasReplicas reports whether another server follows this one.
	HasReplicas(ctx context.Context) (bool, error)
	// Replicas returns those that the watcher was given.
	Replicas() []Replica
	// Mark returns a mark that a replica shows only after all that was committed before the call.
	Mark(ctx context.Context) (Mark, error)
}

// A Replica is a server that follows the database.
type Replica interface {
	// Check returns an error if the replica answers, but cannot be used.
	Check(ctx context.Context) error
	// Probe asks how far the replica has come. An error means that it is down.
	Probe(ctx context.Context) (Probe, error)

	// NoteMissed records, for all relays, that tables changed before a mark which the replica does not show yet.
	NoteMissed(ctx context.Context, tables []string, mark Mark) error
	// LastMissed returns the newest such mark, or 0.
	LastMissed(ctx context.Context) (Mark, error)
	// DropMissed turns the missed changes up to a mark into changes in the outbox, and reports whether there were any.
	DropMissed(ctx context.Context, shown Mark) (bool, error)
}

// A Mark is a point in the database's history. Within an epoch, later ones are greater.
type Mark int64

// A Probe is a replica's answer.
type Probe struct {
	Shown  Mark
	Run    string // changes when it restarts, after which it may show older rows than before
	Server string // identifies it, as in catalog.Catalog
}

// A Fleet is the relays that take turns.
type Fleet struct {
	Size    int
	Earlier int // how many have their turn before this one's
}

// A Cursor stands for the changes up to some point. Only the dialect that made it can read it.
// The empty cursor comes before every change, and so does one of an earlier epoch.
type Cursor string

// A Receipt stands for the rows of one Batch, in the same way.
type Receipt string

// A Span selects changes.
type Span struct {
	After Cursor
	Until Cursor // if it is empty, there is no end
	Again bool   // include what NoteRelayed has covered
	Limit int    // of rows; the last transaction is read whole
}

// A Head is the state of the outbox at one moment.
//
// An epoch is a stretch of one database's history in which no commit was undone, and every change went to one backend.
// Entries are served only in the epoch in which they were loaded, and in those that continue it.
type Head struct {
	Epoch    string
	Ended    bool     // there is no epoch, or the database is no longer the one of Epoch: call BeginEpoch
	Earlier  []string // the epochs that this one continues, newest first
	Backend  string
	Revision string // changes when another relay has found that the schema did
}

// A Batch is the result of a Read. If its Head has Ended, it has nothing else but Lost.
type Batch struct {
	Head
	Rows    []Row
	Age     time.Duration // of the oldest row
	To      Cursor
	Receipt Receipt
	Noted   int64 // changes when any relay notes changes as relayed, which it does before it removes their rows
	More    bool  // the span has more rows
	Lost    bool  // something other than a relay has deleted rows; the batch, or the next epoch, makes up for them
}

// A Fingerprint changes whenever a table's rows may have changed without a trigger's firing.
type Fingerprint struct {
	ID    string `json:"id"`
	Table string `json:"label"` // if it is empty, a difference adds no change
	Value string `json:"value"`

	// Harmless says that it is no change if the fingerprint was never recorded.
	Harmless bool `json:"harmless"`
}
