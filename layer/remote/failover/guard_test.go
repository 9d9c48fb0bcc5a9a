package failover

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/keyspace"
)

const (
	node = "primary"
	all  = "shop:gen:all"
)

func recordKey(id int) string { return fmt.Sprint("shop:gen:record:item:", id) }

type stored struct {
	value   []byte
	expires time.Time
}

// A server is a one-node backend whose primary and data the test sets.
type server struct {
	backend.Backend // nil: a guard calls only what is defined below
	primary         backend.Primary
	epoch           uint64
	data            map[string]stored
	dead            string // a key whose server is down
}

func newServer(p backend.Primary) *server { return &server{primary: p, data: map[string]stored{}} }

func followed() *server {
	return newServer(backend.Primary{Process: "a", Stream: "A", Followed: true, Replicas: 1, Offset: 100, Confirmed: 100})
}

func (s *server) Nodes() []string      { return []string{node} }
func (s *server) NodeOf(string) string { return node }
func (s *server) Epoch() uint64        { return s.epoch }

func (s *server) Primary(context.Context, string) (backend.Primary, error) { return s.primary, nil }

func (s *server) Do(_ context.Context, ops []backend.Op) {
	for i := range ops {
		op := &ops[i]
		if op.Key == s.dead {
			op.Err = errors.New("connection refused")
			continue
		}
		held, found := s.data[op.Key]
		switch op.Kind {
		case backend.Set:
			s.data[op.Key], op.OK = stored{op.Value, time.Now().Add(op.TTL)}, true
		case backend.Get:
			op.Value, op.OK = held.value, found
		default:
			op.TTL = max(time.Until(held.expires), 0)
		}
	}
}

// replica copies the data and the offset now, and returns a function that promotes the copy.
func (s *server) replica() (promote func()) {
	data, old := maps.Clone(s.data), s.primary
	return func() {
		s.replace(data, backend.Primary{
			Process: old.Process + "'", Stream: old.Stream + "'", Parent: old.Stream, ParentOffset: old.Offset,
			Offset: old.Offset, Restored: true, Followed: true,
		})
	}
}

func (s *server) replace(data map[string]stored, p backend.Primary) {
	s.data, s.primary = data, p
	s.epoch++
}

// An instance is a guard, and what it has sent again.
type instance struct {
	*Guard
	t      *testing.T
	server *server
	resent []string
	refuse bool
}

func (s *server) instance(t *testing.T) *instance {
	in := &instance{t: t, server: s}
	in.Guard = New(Config{
		Service: "shop", Backend: s, Timeout: time.Second, Logger: slog.New(slog.DiscardHandler),
		Resend: func(_ context.Context, keys []string) []string {
			if in.refuse {
				return keys
			}
			in.resent = append(in.resent, keys...)
			in.delete(keys...)
			return nil
		},
	})
	return in
}

func deletes(keys ...string) (ops []backend.Op) {
	for _, key := range keys {
		ops = append(ops, backend.Op{Kind: backend.Delete, Key: key})
	}
	return ops
}

func (in *instance) delete(keys ...string) {
	in.server.primary.Offset += int64(len(keys))
	if !in.Record(in.Ticket(), deletes(keys...)) {
		in.t.Error("a delete was refused")
	}
}

// beat is one heartbeat, a second after the last. It returns why the node may not be read.
func (in *instance) beat() error {
	time.Sleep(time.Second)
	nodes := []Node{{Name: node}}
	in.Identify(in.t.Context(), in.server.epoch, nodes)
	in.WriteMarkers(in.t.Context())
	return nodes[0].Err
}

func (in *instance) run(d time.Duration) {
	for range d / time.Second {
		_ = in.beat()
	}
}

// want runs a heartbeat, and compares its outcome and what it sent again.
func (in *instance) want(err error, resent ...string) {
	in.t.Helper()
	in.resent = nil
	got := in.beat()
	if slices.Sort(in.resent); !errors.Is(got, err) || !slices.Equal(in.resent, resent) {
		in.t.Fatalf("the heartbeat gave %v and sent %q; want %v and %q", got, in.resent, err, resent)
	}
}

func bubble(t *testing.T, name string, f func(t *testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func TestPromotion(t *testing.T) {
	bubble(t, "only what the replica had not confirmed is sent again, and all instances wait", func(t *testing.T) {
		s := followed()
		x := s.instance(t)
		x.want(nil)
		x.delete(recordKey(1))
		s.primary.Confirmed = s.primary.Offset
		x.want(nil)
		promote := s.replica()
		x.delete(recordKey(2))
		x.run(30 * time.Second)
		promote()
		x.want(ErrRecovering, recordKey(2))
		s.instance(t).want(ErrRecovering)
		x.want(nil)
		s.instance(t).want(nil) // the recovery is over, and the marker says so
		if failovers, drops := x.Counts(); failovers != 1 || drops != 0 {
			t.Errorf("%d failovers and %d drops", failovers, drops)
		}
	})
	bubble(t, "a replica beyond the record's reach is dropped by whoever comes first", func(t *testing.T) {
		for _, newcomer := range []bool{false, true} {
			s := followed()
			x := s.instance(t)
			x.want(nil)
			promote := s.replica()
			x.run(reach + time.Second)
			promote()
			if newcomer {
				s.instance(t).want(nil, all)
				x.want(nil)
			} else {
				x.want(ErrRecovering, all)
			}
		}
	})
	bubble(t, "a replica behind what another has confirmed is dropped", func(t *testing.T) {
		s := followed()
		s.instance(t).want(nil)
		promote := s.replica() // it was disconnected before x began
		x := s.instance(t)
		x.want(nil)
		x.delete(recordKey(1))
		s.primary.Confirmed = s.primary.Offset
		x.want(nil)
		promote()
		x.want(ErrRecovering, all)
	})
	bubble(t, "a replica that disconnects is still waited for", func(t *testing.T) {
		s := followed()
		s.primary.Replicas = 2
		x := s.instance(t)
		x.want(nil)
		promote := s.replica()
		x.delete(recordKey(1))
		s.primary.Replicas, s.primary.Confirmed = 1, s.primary.Offset
		x.want(nil)
		promote()
		x.want(ErrRecovering, recordKey(1))
	})
	bubble(t, "a first replica that is promoted at once leaves the cache warm", func(t *testing.T) {
		s := newServer(backend.Primary{Process: "a", Stream: "A"})
		x := s.instance(t)
		x.want(nil)
		s.primary.Stream = "renamed"
		promote := s.replica()
		x.delete(recordKey(1))
		promote()
		x.want(ErrRecovering, recordKey(1))
	})
	bubble(t, "a replica of the primary before a restart is dropped", func(t *testing.T) {
		s := followed()
		x := s.instance(t)
		x.want(nil)
		promote := s.replica() // it never reaches the restarted primary
		s.replace(map[string]stored{}, backend.Primary{Process: "b", Stream: "B"})
		x.want(nil, all)
		x.delete(recordKey(1))
		x.run(refreshEvery) // a primary with no replica needs no record
		promote()
		x.want(ErrRecovering, all)
	})
	bubble(t, "a replica that its primary has long given up is dropped", func(t *testing.T) {
		s := followed()
		s.instance(t).want(nil)
		promote := s.replica()
		time.Sleep(time.Hour)
		s.primary = backend.Primary{Process: "a", Stream: "renamed", Offset: 100}
		x := s.instance(t)
		x.want(nil)
		x.delete(recordKey(1))
		x.run(refreshEvery)
		promote()
		x.want(ErrRecovering, all)
	})
	bubble(t, "a first replica of a restarted primary leaves the cache warm", func(t *testing.T) {
		s := newServer(backend.Primary{Process: "a", Stream: "A", Restored: true})
		x := s.instance(t)
		x.want(nil, all)
		x.run(refreshEvery)
		s.primary.Stream = "renamed"
		s.replica()()
		x.want(ErrRecovering)
	})
	bubble(t, "deletes from before the first heartbeat are sent again, though the recovery is over", func(t *testing.T) {
		s := followed()
		y := s.instance(t)
		y.want(nil)
		promote := s.replica()
		x := s.instance(t)
		x.delete(recordKey(1))
		promote()
		y.run(hold + time.Second)
		x.want(nil, recordKey(1))

		z := s.instance(t) // it has known no other primary
		z.delete(recordKey(2))
		z.want(nil)
	})
	bubble(t, "reads wait for a resend that fails", func(t *testing.T) {
		s := followed()
		x := s.instance(t)
		x.want(nil)
		promote := s.replica()
		x.delete(recordKey(1))
		safe := x.Safe()
		promote()
		x.refuse = true
		x.run(10 * time.Second)
		x.want(ErrRecovering)
		if safe() {
			t.Error("a lost delete counts as safe")
		}
		x.refuse = false
		x.want(nil, recordKey(1))
	})
	bubble(t, "a delete that overlaps the recovery must be sent again", func(t *testing.T) {
		s := followed()
		x := s.instance(t)
		x.want(nil)
		ticket := x.Ticket()
		s.replica()()
		x.want(ErrRecovering)
		if x.Record(ticket, deletes(recordKey(1))) {
			t.Error("the delete was recorded after the record had been sent")
		}
	})
}

func TestRestart(t *testing.T) {
	bubble(t, "a snapshot is dropped once", func(t *testing.T) {
		s := followed()
		x := s.instance(t)
		x.want(nil)
		s.replace(s.data, backend.Primary{Process: "b", Stream: "B", Restored: true})
		s.instance(t).want(nil, all)
		s.instance(t).want(nil)
		x.want(nil)
	})
	bubble(t, "a server that has always been alone is not written to", func(t *testing.T) {
		s := newServer(backend.Primary{Process: "a", Stream: "A"})
		x := s.instance(t)
		x.want(nil)
		x.run(time.Minute)
		if len(s.data) > 0 {
			t.Errorf("the server holds %v", s.data)
		}
	})
	bubble(t, "an address that moves back to an old primary drops it", func(t *testing.T) {
		s := followed()
		x := s.instance(t)
		x.want(nil)
		data, old := maps.Clone(s.data), s.primary
		s.replica()()
		x.run(5 * time.Second)
		s.replace(data, old)
		x.want(nil, all)
	})
}

func TestAnonymousPrimary(t *testing.T) {
	start := func(t *testing.T) (*server, *instance) {
		s := newServer(backend.Primary{Process: "connection 1", Anonymous: true})
		x := s.instance(t)
		x.want(nil)
		x.delete(recordKey(1))
		x.run(5 * time.Second)
		return s, x
	}
	reconnected := backend.Primary{Process: "connection 2", Anonymous: true}
	bubble(t, "a new connection repeats the latest deletes", func(t *testing.T) {
		s, x := start(t)
		x.delete(recordKey(2))
		s.replace(s.data, reconnected)
		x.want(ErrRecovering, recordKey(2))
	})
	bubble(t, "lost writes are noticed on the same connection", func(t *testing.T) {
		s, x := start(t)
		old := maps.Clone(s.data)
		x.want(nil)
		s.data = old
		x.want(ErrRecovering, all)
	})
	bubble(t, "one that takes a named primary's place is dropped", func(t *testing.T) {
		s := followed()
		x := s.instance(t)
		x.want(nil)
		s.replace(s.data, reconnected)
		x.want(ErrRecovering, all)
	})
	for _, lags := range []bool{false, true} {
		bubble(t, fmt.Sprint("a named successor is judged by the counters too; it lags: ", lags), func(t *testing.T) {
			s, x := start(t)
			s.primary = followed().primary
			s.instance(t).want(nil) // it is told who the server is, and writes the marker
			promote := s.replica()
			s.primary = backend.Primary{Process: "connection 1", Anonymous: true}
			var resent []string
			if lags {
				x.delete(recordKey(2))
				x.run(5 * time.Second)
				resent = []string{all}
			}
			promote()
			x.want(ErrRecovering, resent...)
		})
	}
	bubble(t, "one missing counter counts only after a new connection", func(t *testing.T) {
		s, x := start(t)
		evicted := x.primaries[node].counters[0].key
		delete(s.data, evicted)
		x.want(nil)
		delete(s.data, evicted)
		s.replace(s.data, reconnected)
		x.want(ErrRecovering, all)
	})
	bubble(t, "a snapshot from before the instance has none of its counters", func(t *testing.T) {
		s, x := start(t)
		for _, c := range x.primaries[node].counters[:2] {
			delete(s.data, c.key)
		}
		x.want(ErrRecovering, all)
	})
	bubble(t, "a counter that cannot be read keeps its evidence, and takes no other server out of use", func(t *testing.T) {
		s, x := start(t)
		s.dead = x.primaries[node].counters[3].key
		old := s.data[s.dead]
		s.data[s.dead] = stored{[]byte("1"), old.expires}
		x.want(nil)
		s.dead = ""
		x.want(ErrRecovering, all)
	})
	for back, want := range map[string]error{"3000000000000000001": ErrRecovering, "3000000000000000002": nil} {
		for beats := range 2 {
			bubble(t, fmt.Sprintf("a deleted generation holds %s after %d heartbeats", back, beats), func(t *testing.T) {
				s, x := start(t)
				read := backend.Op{Key: recordKey(2), Value: []byte("3000000000000000001")}
				x.Witness([]backend.Op{read}, []backend.Op{{}})
				x.run(time.Duration(beats) * time.Second)
				s.data[read.Key] = stored{value: []byte(back)}
				if got := x.beat(); !errors.Is(got, want) {
					t.Errorf("the heartbeat gave %v; want %v", got, want)
				}
				x.run(5 * time.Second)
				if _, drops := x.Counts(); (drops == 1) != (want != nil) || len(x.witnesses.list) > 0 {
					t.Errorf("%d drops, and %d witnesses are left", drops, len(x.witnesses.list))
				}
			})
		}
	}
}

func TestSafe(t *testing.T) {
	for name, c := range map[string]struct {
		primary backend.Primary
		within  time.Duration
	}{
		"no replica":          {backend.Primary{Process: "a", Stream: "A"}, time.Second},
		"no replica any more": {backend.Primary{Process: "a", Stream: "A", Followed: true}, time.Second},
		"a stuck replica":     {followed().primary, reach + 2*time.Second},
		"anonymous":           {backend.Primary{Process: "connection 1", Anonymous: true}, 3 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			x := newServer(c.primary).instance(t)
			x.want(nil)
			x.delete(recordKey(1))
			safe, began := x.Safe(), time.Now()
			for id := 2; !safe(); id++ {
				x.want(nil)
				x.delete(recordKey(id)) // later deletes do not prolong the wait
			}
			if took := time.Since(began); took != c.within {
				t.Errorf("the delete was safe after %v; want %v", took, c.within)
			}
		})
	}
}

func TestRecordFoldsWhenFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := followed()
		x := s.instance(t)
		x.want(nil)
		promote := s.replica()
		for second := range 6 {
			keys := make([]string, maxRecorded/5)
			for i := range keys {
				keys[i] = recordKey(second*len(keys) + i)
			}
			x.delete(keys...)
			x.want(nil)
		}
		promote()
		x.want(ErrRecovering, "shop:gen:entity:item")
	})
}

func TestMarkersAreKeysOfFormat1(t *testing.T) {
	x := followed().instance(t)
	for _, name := range append(x.counterNames[:], "") {
		if _, err := keyspace.Parse(x.markerKey(node, name)); err != nil {
			t.Error(err)
		}
	}
	if got := x.markerKey(node, ""); got != "shop:lease:primary0" {
		t.Errorf("the shared marker is %q, which other releases would not find", got)
	}
	if got := markerText(backend.Primary{Process: "run", Parent: "stream"}); got != "run stream" {
		t.Errorf("the shared marker holds %q, which other releases would not read", got)
	}
}
