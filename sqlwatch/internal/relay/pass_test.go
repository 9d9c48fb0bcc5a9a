package relay

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

// A scene is a cache and a database that have no changes, and note what a relay asks of them.
type scene struct {
	Cache
	dialect.Database
	schema dialect.Schema
	more   bool // what each read says
	steps  []string
}

func (*scene) NotePartial() func()       { return func() {} }
func (*scene) TagKey(tag string) string  { return tag }
func (*scene) BackendOut() (bool, int)   { return false, 0 }
func (*scene) ReplicaLag() time.Duration { return 0 }

func (*scene) BackendIdentity(context.Context, string) (string, error) {
	return "", context.DeadlineExceeded
}

func (s *scene) AwaitPushes(context.Context) error {
	s.steps = append(s.steps, "pushes")
	return nil
}

func (s *scene) Inspect(context.Context, *dialect.Wants, *dialect.Schema) (*dialect.Schema, error) {
	s.steps = append(s.steps, "check")
	return &s.schema, nil
}

func (*scene) Record(context.Context, []dialect.Fingerprint) ([]string, error) { return nil, nil }

func (s *scene) Read(context.Context, dialect.Span) (*dialect.Batch, error) {
	s.steps = append(s.steps, "read")
	return &dialect.Batch{Head: dialect.Head{Epoch: "first"}, More: s.more}, nil
}

func (s *scene) relay() *Relay {
	r := New(Config{Cache: s, Database: s, Log: slog.New(slog.DiscardHandler)})
	r.wants.Store(new(dialect.Wants))
	r.sight.Sight = generation.NewMirror(time.Hour, 0).NewSight("test")
	return r
}

// A writer has given up on its catch-up. It may have altered the schema, and its row may be in any batch of a backlog,
// where another relay has taken it and the push is still on its way.
func TestThePassThatEndsALossDoesAllThatACatchUpWould(t *testing.T) {
	s := new(scene)
	r := s.relay()
	wantPoll := func(steps string, sees bool) {
		t.Helper()
		s.steps = nil
		if err := r.pass(poll); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(s.steps, " "); got != steps || r.sight.Clear() != sees {
			t.Errorf("a poll did %q, and Clear is %v; want %q and %v", got, r.sight.Clear(), steps, sees)
		}
	}
	wantPoll("read check read", true)
	wantPoll("read", true)

	r.sight.lose()
	s.more = true
	wantPoll("check read pushes", false)
	s.more = false
	wantPoll("check read pushes", true)
	wantPoll("read", true)
}

// sqlcache would go on sending the replica's queries to the database, and those wake no relay.
func TestARelayStaysAwakeUntilItsReplicasHaveTheDefinitions(t *testing.T) {
	r := new(scene).relay()
	if err := r.pass(poll); err != nil {
		t.Fatal(err)
	}
	r.definedMark = 2
	r.replicas = []*replica{{}}
	for _, shown := range []dialect.Mark{1, 2} {
		r.replicas[0].probed.Store(&dialect.Probe{Server: "standby", Shown: shown})
		if asleep := r.fallAsleep(); asleep != (shown == r.definedMark) {
			t.Errorf("with the replica at mark %d of %d, asleep is %v", shown, r.definedMark, asleep)
		}
	}
}
