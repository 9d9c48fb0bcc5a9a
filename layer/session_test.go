package layer_test

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
	"github.com/lamina/lamina/layer/remote"
)

const service grammar.Service = "shop"

var recordKey = service.Generations() + "item:1"

// A read is one process's session for the one record that these tests use.
type read struct {
	*layer.Session
	t       *testing.T
	tiers   *layer.Tiers
	records []*layer.Record
	steps   []remote.Step

	afterDelete func() // if not nil, is called when an invalidation has told the mirror
}

func (r *read) BackendCall(_ context.Context, step remote.Step, _ time.Time, _ time.Duration, _ error) {
	r.steps = append(r.steps, step)
	if step == remote.StepInvalidate && r.afterDelete != nil {
		r.afterDelete()
	}
}

func newProcess(t *testing.T, store *memory.Store) *layer.Tiers {
	p := layer.New(layer.Config{
		Config:     remote.Config{Service: service, Backend: store.Open(), Timeout: time.Second, Logger: slog.New(slog.DiscardHandler)},
		LocalBytes: 1 << 20, MaxValueBytes: 1 << 10, MaxStaleness: time.Second,
	})
	t.Cleanup(func() { p.Close() })
	synctest.Wait()
	return p
}

func open(t *testing.T, p *layer.Tiers) *read {
	r := &read{t: t, tiers: p}
	r.Session = p.Open(layer.Plan{
		Wide: []string{service.All(), service.Entity("item")}, Head: "shop:item:g", Records: 1,
		Life: time.Minute, LoadTime: time.Second, Codec: envelope.Msgpack, Observer: r,
	})
	t.Cleanup(r.Close)
	return r
}

// lookUp starts a read, and checks what it finds.
func lookUp(t *testing.T, p *layer.Tiers, want layer.Finding) (*read, layer.Found) {
	t.Helper()
	r := open(t, p)
	r.records = []*layer.Record{r.Add(layer.Subject{Generation: recordKey, Tail: ":1"})}
	found := r.Lookup(t.Context(), r.records)[0]
	if found.Finding != want {
		t.Fatalf("Lookup found %d, want %d", found.Finding, want)
	}
	return r, found
}

func (r *read) claim(want layer.Claim) {
	r.t.Helper()
	if got := r.Claim(r.t.Context(), r.records)[0]; got != want {
		r.t.Fatalf("Claim = %d, want %d", got, want)
	}
}

func (r *read) commit(fill *layer.Fill, tags ...string) layer.Outcome {
	collected, now := r.tiers.Mirror.NewCollector(nil), r.tiers.Mirror.Now()
	defer collected.Release()
	for _, tag := range tags {
		collected.Tag(service.Tag(tag))
	}
	result := layer.Result{Payload: []byte("value"), Life: local.Life{Written: now, Fresh: now + time.Minute, Keep: now + time.Minute}}
	return fill.Commit(r.t.Context(), []layer.Result{result}, &collected)[0]
}

func (r *read) invalidate(key string) {
	r.t.Helper()
	if _, err := r.tiers.Link.Invalidate(r.t.Context(), r, []string{key}); err != nil {
		r.t.Fatal(err)
	}
}

func twoProcesses(t *testing.T, test func(t *testing.T, a, b *layer.Tiers)) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.NewStore()
		test(t, newProcess(t, store), newProcess(t, store))
	})
}

func TestOneProcessFillsAndAnotherWaits(t *testing.T) {
	twoProcesses(t, func(t *testing.T, a, b *layer.Tiers) {
		holder, _ := lookUp(t, a, layer.Nothing)
		holder.claim(layer.Granted)
		fill := holder.Begin(holder.records)
		waiter, _ := lookUp(t, b, layer.Nothing)
		time.Sleep(10 * time.Second) // the fill renews its lease
		waiter.claim(layer.Busy)

		if o := holder.commit(fill); !o.Stored() {
			t.Fatalf("Commit = %+v, want it stored", o.Decision)
		}
		waiter.claim(layer.Written)
		later, found := lookUp(t, b, layer.Valid)
		if string(found.Payload) != "value" || !slices.Equal(later.steps, []remote.Step{remote.StepLookup}) {
			t.Errorf("found %q by %v, want the value by one lookup", found.Payload, later.steps)
		}
		holder.invalidate(recordKey)
		lookUp(t, b, layer.Invalidated)
	})
}

func TestALeaseThatIsGivenUpPassesOn(t *testing.T) {
	for name, giveUp := range map[string]func(*read){
		"Abandon": func(r *read) { r.Abandon(r.t.Context(), r.records) },
		"Yield":   func(r *read) { r.Begin(r.records).Yield(false) },
	} {
		t.Run(name, func(t *testing.T) {
			twoProcesses(t, func(t *testing.T, a, b *layer.Tiers) {
				holder, _ := lookUp(t, a, layer.Nothing)
				holder.claim(layer.Granted)
				waiter, _ := lookUp(t, b, layer.Nothing)
				waiter.claim(layer.Busy)
				giveUp(holder)
				synctest.Wait()
				waiter.claim(layer.Granted)
				third, _ := lookUp(t, a, layer.Nothing)
				third.claim(layer.Busy)
			})
		})
	}
}

func TestAnInvalidationDuringTheLoad(t *testing.T) {
	for _, tt := range []struct {
		name, key string
		want      metrics.Reason
	}{
		{"of the record", recordKey, metrics.InvalidatedDuringLoad},
		{"of the entity", service.Entity("item"), metrics.InvalidatedDuringLoad},
		{"of a tag that the load names late", service.Tag("red"), metrics.Unverified},
	} {
		t.Run(tt.name, func(t *testing.T) {
			twoProcesses(t, func(t *testing.T, a, b *layer.Tiers) {
				holder, _ := lookUp(t, a, layer.Nothing)
				holder.claim(layer.Granted)
				fill := holder.Begin(holder.records)
				writer, _ := lookUp(t, b, layer.Nothing)
				writer.invalidate(tt.key)
				if o := holder.commit(fill, "red"); o.NotStored != tt.want {
					t.Errorf("not stored because %q, want %q", o.NotStored, tt.want)
				}
				next, _ := lookUp(t, b, layer.Nothing)
				next.claim(layer.Granted)
			})
		})
	}
}

// The backend has no room, so ticks are the only proof. Both writes invalidate before either stores.
func TestLaterWriteEndsWhatWasBuiltFromAnEarlierOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProcess(t, memory.NewStoreSize(1))
		write := func(r *read) layer.Outcome {
			subject := layer.Subject{Generation: recordKey, Tail: ":1", Treatment: layer.Treatment{NoLease: true}}
			result := layer.Result{Life: local.Life{Fresh: time.Hour, Keep: time.Hour}}
			o, err := r.Write(t.Context(), r.Add(subject), result)
			if err != nil || o.Local != layer.StoreValue || o.Proof != generation.ByTick {
				t.Fatalf("Write = %+v, %v; want it stored locally, by tick", o.Decision, err)
			}
			return o
		}
		var earlier layer.Outcome
		slow := open(t, p)
		slow.afterDelete = func() { earlier = write(open(t, p)) }
		later := write(slow)
		if !p.Mirror.KnownInvalid(&earlier.Basis) || p.Mirror.KnownInvalid(&later.Basis) {
			t.Error("the later write is not the only valid one")
		}
	})
}
