package remote

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/layer/generation"
)

const (
	timeout = 250 * time.Millisecond

	// Keys that end in "a" are on node a, and all others on node b.
	onA, onB = "shop:gen:record:item:a", "shop:gen:record:item:b"
)

var errDead = errors.New("connection refused")

// A store is a backend of two nodes that holds nothing, and lists the deletes that it gets.
type store struct {
	mu sync.Mutex
	storeState
	deleted []string
	log     strings.Builder // what the link logs
}

type storeState struct {
	failing backend.NodeErrors
	delay   time.Duration // of Do, but not of Ping
	refusal error         // of every operation
	primary backend.Primary
	epoch   uint64

	primaryOfB *backend.Primary // in place of primary
	sentOnTo   string           // the node that runs the operations on onA, if that is not a

	deletesFail   bool // as if the connection ended at each
	failedDeletes int
}

func (s *store) set(change func(*storeState)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.storeState)
}

func (s *store) state() (state storeState) {
	s.set(func(now *storeState) { state = *now })
	return state
}

func (s *store) Nodes() []string { return []string{"a", "b"} }
func (s *store) Epoch() uint64   { return s.state().epoch }
func (s *store) Close() error    { return nil }

func (s *store) NodeOf(key string) string {
	if strings.HasSuffix(key, "a") || strings.HasSuffix(key, "primary0") {
		return "a"
	}
	return "b"
}

func (s *store) Primary(_ context.Context, node string) (backend.Primary, error) {
	state := s.state()
	if node == "b" && state.primaryOfB != nil {
		return *state.primaryOfB, nil
	}
	return state.primary, nil
}

func (s *store) Ping(context.Context) error {
	if failing := s.state().failing; failing != nil {
		return failing
	}
	return nil
}

func (s *store) Do(ctx context.Context, ops []backend.Op) {
	state := s.state()
	if state.delay > 0 {
		select {
		case <-time.After(state.delay):
		case <-ctx.Done():
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range ops {
		op := &ops[i]
		op.Err = errors.Join(ctx.Err(), state.failing[s.NodeOf(op.Key)], state.refusal)
		if op.Key == onA {
			op.Node = state.sentOnTo
		}
		if state.deletesFail && op.Kind == backend.Delete && s.failedDeletes < 1000 {
			op.Err = errDead
			s.failedDeletes++
		}
		if op.Err == nil && op.Kind == backend.Delete {
			s.deleted = append(s.deleted, op.Key)
		}
	}
}

func (s *store) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(p)
}

// A rig is a link to a store, with exact time.
type rig struct {
	*Link
	t     *testing.T
	store *store
	close func() error
}

func simulate(t *testing.T, replicaLag time.Duration, f func(r rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &store{storeState: storeState{primary: backend.Primary{Process: "1", Stream: "A"}}}
		l := New(Config{
			Service: "shop", Backend: s, Timeout: timeout, ReplicaLag: replicaLag, Logger: slog.New(slog.NewTextHandler(s, nil)),
		}, generation.NewMirror(5*time.Second, 0))
		r := rig{l, t, s, sync.OnceValue(l.Close)}
		t.Cleanup(func() { _ = r.close() }) // some tests end with a queue
		synctest.Wait()
		f(r)
	})
}

func (rig) BackendCall(context.Context, Step, time.Time, time.Duration, error) {}

// elapse moves the clock on, and lets all that is due finish.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// kill ends a node, and waits until the link knows.
func (r rig) kill(node string) {
	r.store.set(func(s *storeState) { s.failing = backend.NodeErrors{node: errDead} })
	elapse(2 * time.Second)
}

func (r rig) revive() { r.store.set(func(s *storeState) { s.failing = nil }) }

// read reports whether a read of key was answered.
func (r rig) read(key string) bool {
	ops := []backend.Op{{Kind: backend.Watch, Key: key}}
	return r.Send(r.t.Context(), new(r.NewBudget(0)), r, StepLookup, ops) && ops[0].Err == nil
}

func (r rig) invalidate(want error, keys ...string) {
	r.t.Helper()
	_, err := r.Invalidate(r.t.Context(), r, keys)
	r.wantError("Invalidate", err, want)
}

func (r rig) wantError(call string, got, want error) {
	r.t.Helper()
	if !errors.Is(got, want) {
		r.t.Errorf("%s returned %v; want %v", call, got, want)
	}
}

func (r rig) wantDeleted(want ...string) {
	r.t.Helper()
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	if !slices.Equal(r.store.deleted, want) {
		r.t.Errorf("the deletes are %q; want %q", r.store.deleted, want)
	}
}

func (r rig) logged(part string) int {
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	return strings.Count(r.store.log.String(), part)
}
