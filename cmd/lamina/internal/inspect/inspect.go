// Package inspect judges a key as a reader would, and says why. It only reads.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cmd/lamina/internal/display"
	"github.com/lamina/lamina/cmd/lamina/internal/keyname"
	"github.com/lamina/lamina/cmd/lamina/internal/payload"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer/generation"
)

// Key reports on key, which parses as k. An error means that the store did not answer.
func Key(ctx context.Context, store backend.Backend, key string, k keyspace.Key, withValue bool) (*Report, error) {
	ops := []backend.Op{{Kind: backend.Get, Key: key}, {Kind: backend.Remaining, Key: key}}
	if err := do(ctx, store, ops); err != nil {
		return nil, err
	}
	r, stored := newReport(key, k), ops[0]
	r.Exists, r.ValueBytes, r.TTLMillis = stored.OK || stored.Err != nil, len(stored.Value), ops[1].TTL.Milliseconds()
	if stored.Err != nil {
		r.find(Damaged, "the key holds another Redis type than a string")
	}
	switch k.Kind {
	case keyspace.KindEntry:
		if err := r.entry(ctx, store, k, stored, withValue); err != nil {
			return nil, err
		}
	case keyspace.KindLease:
		r.lease(stored)
	default:
		r.generation(stored)
	}
	r.Rows = rowsOf(r.Generations)
	return r, nil
}

// do runs ops. A key of another type is a finding, not a failure.
func do(ctx context.Context, store backend.Backend, ops []backend.Op) error {
	store.Do(ctx, ops)
	for _, op := range ops {
		if op.Err != nil && !errors.Is(op.Err, backend.ErrWrongType) {
			return op.Err
		}
	}
	return nil
}

// Generations reads the named generations. Their state is Present, Missing or Foreign.
func Generations(ctx context.Context, store backend.Backend, names []string) ([]Generation, error) {
	if len(names) == 0 {
		return nil, nil
	}
	ops := make([]backend.Op, len(names))
	for i, name := range names {
		ops[i] = backend.Op{Kind: backend.Get, Key: name}
	}
	if err := do(ctx, store, ops); err != nil {
		return nil, err
	}
	gens := make([]Generation, len(ops))
	for i, op := range ops {
		gens[i] = generationIn(op)
	}
	return gens, nil
}

func generationIn(op backend.Op) Generation {
	g := Generation{Key: display.Text(op.Key), State: Missing, Value: envelope.ParseGeneration(op.Value)}
	if g.Value != 0 {
		g.State = Present
	} else if op.OK || op.Err != nil {
		g.State = Foreign
	}
	return g
}

func (r *Report) generation(stored backend.Op) {
	covers := map[keyspace.Kind]string{
		keyspace.KindAllGeneration:    "every entry of the service",
		keyspace.KindEntityGeneration: "every entry of the entity, and all that was built from them",
		keyspace.KindScopeGeneration:  "every entry in the scope, and all that was built from them",
		keyspace.KindRecordGeneration: "every variant and version of the record, and all that was built from them",
		keyspace.KindTagGeneration:    "every entry with the tag, and all that was built from them",
		keyspace.KindTagsGeneration:   "no entry; it tells a running load that some tag was invalidated",
	}
	g := generationIn(stored)
	r.Generations = []Generation{g}
	switch g.State {
	case Missing:
		r.find(Absent, "the generation was invalidated, expired, evicted or never made; the next load makes a new one")
	case Foreign:
		r.find(Damaged, "lamina could not have written this value, so it counts as missing; the next load replaces it")
	default:
		r.find(Valid, "deleting this generation invalidates "+covers[r.Kind])
	}
}

func (r *Report) lease(stored backend.Op) {
	switch {
	case !r.Exists:
		r.find(Absent, "no load holds this lease")
	case string(stored.Value) == "held":
		r.find(Valid, "an instance is loading an entry, and others wait for it; the lease's name is a hash, and does not say which entry")
	case string(stored.Value) == "pass":
		r.find(Valid, "the last load's result could not be stored, so instances load without waiting for each other")
	case strings.Contains(r.Key, ":lease:primary"):
		r.find(Valid, "this is no lease: instances keep it to find out whether a primary has lost writes")
	default:
		r.find(Damaged, "lamina could not have written this value")
	}
}

var codecNames = map[envelope.Codec]string{
	envelope.Msgpack: "msgpack", envelope.JSON: "json", envelope.Protobuf: "protobuf", envelope.Raw: "raw",
}

func (r *Report) entry(ctx context.Context, store backend.Backend, k keyspace.Key, stored backend.Op, withValue bool) error {
	env := r.open(stored)
	if r.Entry != nil && withValue && !r.Entry.NotFound {
		var err error
		if r.Value, err = payload.Decode(env.Codec, env.Payload); err != nil {
			r.ValueError = err.Error()
		}
	}

	// An overlong key may have lost its id, and its g segment and some scopes too.
	names := keyname.Wide(k)
	wide, captured := len(names), []uint64(nil)
	if k.ID != nil {
		names, captured = append(names, keyname.Record(k)), append(captured, env.Record)
	}
	for _, d := range env.Dependencies {
		names, captured = append(names, grammar.Service(k.Service).Generations()+d.Name), append(captured, d.Value)
	}
	var err error
	if r.Generations, err = Generations(ctx, store, names); err != nil {
		return err
	}
	r.judgeWide(k, r.Generations[:wide])
	if r.Entry != nil {
		r.judgeCaptured(r.Generations[wide:], captured)
		r.judgeAge(k, time.Now())
	} else if r.Encrypted {
		r.judgeEncrypted(r.Generations[wide:])
	}
	return nil
}

// open sets r.Entry if stored is an envelope with a result, or r.Encrypted if it is an encrypted one.
// Otherwise it says why there is no entry.
func (r *Report) open(stored backend.Op) envelope.Envelope {
	if !r.Exists {
		r.find(Absent, "the key is not in Redis: it expired, was evicted, or was never stored")
	}
	if r.Encrypted = envelope.IsSealed(stored.Value); !stored.OK || r.Encrypted {
		return envelope.Envelope{}
	}
	env, err := envelope.Decode(r.Key, stored.Value, envelope.MaxPayload)
	for _, d := range env.Dependencies {
		if _, bad := keyspace.Parse(grammar.Service(r.Service).Generations() + d.Name); bad != nil {
			err = errors.New("the envelope rests on something that is no generation")
		}
	}
	switch {
	case err != nil:
		r.find(Damaged, err.Error()+"; a reader takes it for a miss")
		return envelope.Envelope{}
	case env.Flags&envelope.TagsOnly != 0:
		r.find(Absent, "the key holds no result, only the tags for the next load to capture")
		return env
	}
	at := func(millis int64) time.Time { // JSON has no years outside this range
		return time.UnixMilli(min(max(millis, 0), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli())).UTC()
	}
	r.Entry = &Entry{
		Written: at(env.Written), FreshUntil: at(env.Fresh), KeptUntil: at(env.Keep),
		Codec: cmp.Or(codecNames[env.Codec], "other"), PayloadBytes: len(env.Payload),
		NotFound: env.Flags&envelope.NotFound != 0, AlwaysCheck: env.Flags&envelope.AlwaysCheck != 0,
	}
	return env
}

// judgeWide compares the key's g segment with the one that the wide generations give now.
func (r *Report) judgeWide(k keyspace.Key, gens []Generation) {
	values := make([]uint64, len(gens))
	for i, g := range gens {
		if values[i] = g.Value; g.Value == 0 {
			r.lost(g)
		}
	}
	switch now := keyname.Segment(values); {
	case now == "" || k.Generation == "":
	case now == k.Generation:
		for i := range gens {
			gens[i].State = Unchanged
		}
	default:
		r.find(Invalidated, fmt.Sprintf("the key has g%s, but the generations of its service, entity and scopes now give g%s: "+
			"one of them was replaced, and no reader looks at this key", k.Generation, now))
		if k.Tail == "" {
			// Past the entity, no earlier segment can match: a scope has a "=".
			head := len(k.Service) + len(":") + len(k.Entity) + len(":")
			r.CurrentKey = r.Key[:head] + strings.Replace(r.Key[head:], ":g"+k.Generation+":", ":g"+now+":", 1)
		}
	}
}

func (r *Report) judgeCaptured(gens []Generation, captured []uint64) {
	for i := range gens {
		g := &gens[i]
		switch g.Captured = captured[i]; {
		case generation.Compare(g.Captured, g.Value) == generation.Valid:
			g.State = Unchanged
		case g.State != Present:
			r.lost(*g)
		default:
			g.State = Changed
			r.find(Invalidated, fmt.Sprintf("%s has changed since the entry was loaded", g.Key))
		}
	}
}

// judgeEncrypted says what can be known without the envelope. gens has the record's generation, if the key names it.
func (r *Report) judgeEncrypted(gens []Generation) {
	for _, g := range gens {
		if g.State != Present { // then no captured value is valid
			r.lost(g)
		}
	}
	r.find(Encrypted, "the entry is encrypted, so its value, its deadlines and the generations that it captured cannot be read here")
}

func (r *Report) lost(g Generation) {
	if g.State == Foreign {
		r.find(Invalidated, fmt.Sprintf("%s holds what lamina could not have written", g.Key))
	} else {
		r.find(Invalidated, fmt.Sprintf("%s is missing: it was invalidated, or Redis let it go", g.Key))
	}
}

func (r *Report) judgeAge(k keyspace.Key, now time.Time) {
	switch {
	case now.Before(r.Entry.FreshUntil):
	case r.Status == "" && now.Before(r.Entry.KeptUntil):
		r.find(Expired, "it has expired, and only StaleWhileRevalidate, StaleIfError or an HTTP revalidation can still use it")
	default:
		r.find(Expired, "it has expired")
	}
	if k.ID == nil {
		r.find(Unknown, "the key was too long and has lost its id, so its record's generation cannot be checked")
	}
	if r.Status == "" {
		r.find(Valid, "it is fresh, and nothing that it rests on has been invalidated since its load began")
	}
}
