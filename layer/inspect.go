package layer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer/remote"
)

// An Inspection looks at the backend for an operator. Unlike a [Session] it writes nothing, watches
// nothing, tells the mirror nothing, and is left out of the metrics of round trips.
type Inspection struct {
	t *Tiers
	// Generations holds the values that have been read, by key. A missing generation is 0.
	Generations map[string]uint64
}

// A StoredEntry is what an Inspection found under an entry's key.
type StoredEntry struct {
	Key      string // "" if a wide generation is missing, so that no entry can be reached
	Size     int    // 0 if there is nothing under Key
	Envelope envelope.Envelope
	Err      error // why the bytes are not an envelope
}

// Inspect starts an inspection.
func (t *Tiers) Inspect() *Inspection {
	return &Inspection{t: t, Generations: make(map[string]uint64)}
}

var errNoAnswer = errors.New("the backend did not answer, or this instance is keeping off it")

type unobserved struct{}

func (unobserved) BackendCall(context.Context, remote.Step, time.Time, time.Duration, error) {}

// get reads keys in one round trip.
func (in *Inspection) get(ctx context.Context, keys []string) ([]backend.Op, error) {
	ops := make([]backend.Op, len(keys))
	for i, key := range keys {
		ops[i] = backend.Op{Kind: backend.Get, Key: key}
	}
	budget := in.t.Link.NewBudget(0)
	if len(ops) > 0 && !in.t.Link.Send(ctx, &budget, unobserved{}, remote.StepLookup, ops) {
		return nil, errNoAnswer
	}
	for _, op := range ops {
		if op.Err != nil && !errors.Is(op.Err, backend.ErrWrongType) {
			return nil, op.Err
		}
	}
	return ops, nil
}

// ReadGenerations adds those of the keys that it lacks to in.Generations.
func (in *Inspection) ReadGenerations(ctx context.Context, keys []string) error {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		_, read := in.Generations[key]
		return read
	})
	slices.Sort(keys)
	ops, err := in.get(ctx, slices.Compact(keys))
	for _, op := range ops {
		in.Generations[op.Key] = envelope.ParseGeneration(op.Value)
	}
	return err
}

// ReadEntries reads the entries of subjects that share their wide generations and the head of their
// keys, and then every generation that those entries rest on.
func (in *Inspection) ReadEntries(
	ctx context.Context, wide []string, head string, subjects []Subject,
) ([]StoredEntry, error) {
	if err := in.ReadGenerations(ctx, wide); err != nil {
		return nil, err
	}
	entries := make([]StoredEntry, len(subjects))
	values := make([]uint64, len(wide))
	for i, key := range wide {
		values[i] = in.Generations[key]
		if values[i] == 0 {
			return entries, nil
		}
	}
	keys := make([]string, len(subjects))
	for i, subject := range subjects {
		keys[i] = string(grammar.Clamp(append(grammar.AppendGeneration([]byte(head), values), subject.Tail...), 0))
	}
	ops, err := in.get(ctx, keys)
	if err != nil {
		return nil, err
	}
	var generations []string
	for i, op := range ops {
		e := &entries[i]
		e.Key = op.Key
		e.Size = len(op.Value)
		e.Err = op.Err
		if !op.OK {
			continue
		}
		e.Envelope, e.Err = envelope.Open(in.t.keyring, op.Key, op.Value, in.t.MaxValueBytes)
		if slices.ContainsFunc(e.Envelope.Dependencies, in.t.badlyNamed) {
			e.Envelope = envelope.Envelope{}
			e.Err = errors.New("it names a generation that lamina could not have written")
		}
		generations = append(generations, subjects[i].Generation)
		for _, d := range e.Envelope.Dependencies {
			generations = append(generations, in.t.prefix+d.Name)
		}
	}
	return entries, in.ReadGenerations(ctx, generations)
}
