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

// A writer has given up on its catch-up. It may have altered the schema, and its row may be in any batch of a backlog,
// where another relay has taken it and the push is still on its way.
func TestThePassThatEndsALossDoesAllThatACatchUpWould(t *testing.T) {
	s := new(scene)
	r := New(Config{Cache: s, Database: s, Log: slog.New(slog.DiscardHandler)})
	r.wants.Store(new(dialect.Wants))
	r.sight.Sight = generation.NewMirror(time.Hour, 0).NewSight("test")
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
