package tiers_test

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/grammar"
	"github.com/lamina/lamina/internal/link"
	"github.com/lamina/lamina/internal/local"
	"github.com/lamina/lamina/internal/tiers"
)

const service grammar.Service = "shop"

var recordKey = service.Generations() + "item:1"

// A read is one process's session for the one record that these tests use.
type read struct {
	*tiers.Session
	t       *testing.T
	tiers   *tiers.Tiers
	records []*tiers.Record
	steps   []link.Step
}

func (r *read) BackendCall(_ context.Context, step link.Step, _ time.Time, _ time.Duration, _ error) {
	r.steps = append(r.steps, step)
}

func newProcess(t *testing.T, store *memory.Store) *tiers.Tiers {
	p := tiers.New(tiers.Config{
		Config:     link.Config{Service: service, Backend: store.Open(), Timeout: time.Second, Logger: slog.New(slog.DiscardHandler)},
		LocalBytes: 1 << 20, MaxValueBytes: 1 << 10, MaxStaleness: time.Second,
	})
	t.Cleanup(func() { p.Close() })
	synctest.Wait()
	return p
}

// lookUp starts a read, and checks what it finds.
func lookUp(t *testing.T, p *tiers.Tiers, want tiers.Finding) (*read, tiers.Found) {
	t.Helper()
	r := &read{t: t, tiers: p}
	r.Session = p.Open(tiers.Plan{
		Wide: []string{service.All(), service.Entity("item")}, Head: "shop:item:g", Records: 1,
		Life: time.Minute, LoadTime: time.Second, Codec: envelope.Msgpack, Observer: r,
	})
	t.Cleanup(r.Close)
	r.records = []*tiers.Record{r.Add(tiers.Subject{Generation: recordKey, Tail: ":1"})}
	found := r.Lookup(t.Context(), r.records)[0]
	if found.Finding != want {
		t.Fatalf("Lookup found %d, want %d", found.Finding, want)
	}
	return r, found
}

func (r *read) claim(want tiers.Claim) {
	r.t.Helper()
	if got := r.Claim(r.t.Context(), r.records)[0]; got != want {
		r.t.Fatalf("Claim = %d, want %d", got, want)
	}
}

func (r *read) commit(fill *tiers.Fill, tags ...string) tiers.Outcome {
	collected, now := r.tiers.Mirror.NewCollector(nil), r.tiers.Mirror.Now()
	defer collected.Release()
	for _, tag := range tags {
		collected.Tag(service.Tag(tag))
	}
	result := tiers.Result{Payload: []byte("value"), Life: local.Life{Written: now, Fresh: now + time.Minute, Keep: now + time.Minute}}
	return fill.Commit(r.t.Context(), []tiers.Result{result}, &collected)[0]
}

func (r *read) invalidate(key string) {
	r.t.Helper()
	if _, err := r.tiers.Link.Invalidate(r.t.Context(), r, []string{key}); err != nil {
		r.t.Fatal(err)
	}
}

func twoProcesses(t *testing.T, test func(t *testing.T, a, b *tiers.Tiers)) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.NewStore()
		test(t, newProcess(t, store), newProcess(t, store))
	})
}

func TestOneProcessFillsAndAnotherWaits(t *testing.T) {
	twoProcesses(t, func(t *testing.T, a, b *tiers.Tiers) {
		holder, _ := lookUp(t, a, tiers.Nothing)
		holder.claim(tiers.Granted)
		fill := holder.Begin(holder.records)
		waiter, _ := lookUp(t, b, tiers.Nothing)
		time.Sleep(10 * time.Second) // the fill renews its lease
		waiter.claim(tiers.Busy)

		if o := holder.commit(fill); !o.Stored() {
			t.Fatalf("Commit = %+v, want it stored", o.Decision)
		}
		waiter.claim(tiers.Written)
		later, found := lookUp(t, b, tiers.Valid)
		if string(found.Payload) != "value" || !slices.Equal(later.steps, []link.Step{link.StepLookup}) {
			t.Errorf("found %q by %v, want the value by one lookup", found.Payload, later.steps)
		}
		holder.invalidate(recordKey)
		lookUp(t, b, tiers.Invalidated)
	})
}

func TestALeaseThatIsGivenUpPassesOn(t *testing.T) {
	for name, giveUp := range map[string]func(*read){
		"Abandon": func(r *read) { r.Abandon(r.t.Context(), r.records) },
		"Yield":   func(r *read) { r.Begin(r.records).Yield(false) },
	} {
		t.Run(name, func(t *testing.T) {
			twoProcesses(t, func(t *testing.T, a, b *tiers.Tiers) {
				holder, _ := lookUp(t, a, tiers.Nothing)
				holder.claim(tiers.Granted)
				waiter, _ := lookUp(t, b, tiers.Nothing)
				waiter.claim(tiers.Busy)
				giveUp(holder)
				synctest.Wait()
				waiter.claim(tiers.Granted)
				third, _ := lookUp(t, a, tiers.Nothing)
				third.claim(tiers.Busy)
			})
		})
	}
}

func TestAnInvalidationDuringTheLoad(t *testing.T) {
	for _, tt := range []struct {
		name, key string
		want      tiers.NotStored
	}{
		{"of the record", recordKey, tiers.InvalidatedDuringLoad},
		{"of the entity", service.Entity("item"), tiers.InvalidatedDuringLoad},
		{"of a tag that the load names late", service.Tag("red"), tiers.Unverified},
	} {
		t.Run(tt.name, func(t *testing.T) {
			twoProcesses(t, func(t *testing.T, a, b *tiers.Tiers) {
				holder, _ := lookUp(t, a, tiers.Nothing)
				holder.claim(tiers.Granted)
				fill := holder.Begin(holder.records)
				writer, _ := lookUp(t, b, tiers.Nothing)
				writer.invalidate(tt.key)
				if o := holder.commit(fill, "red"); o.NotStored != tt.want {
					t.Errorf("not stored because %q, want %q", o.NotStored, tt.want)
				}
				next, _ := lookUp(t, b, tiers.Nothing)
				next.claim(tiers.Granted)
			})
		})
	}
}
