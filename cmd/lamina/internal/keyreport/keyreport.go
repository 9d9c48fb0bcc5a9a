// Package keyreport says all that the tool can learn of one key. It only reads.
package keyreport

import (
	"context"
	"strings"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cmd/lamina/internal/keyname"
	"github.com/lamina/lamina/cmd/lamina/internal/payload"
	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
)

// Of reports on key, which parses as k. An error means that the store did not answer.
func Of(ctx context.Context, store backend.Backend, key string, k keyspace.Key, withValue bool) (*Report, error) {
	reader := &inspect.Reader{Do: store.Do, Outside: true}
	if err := reader.Fetch(ctx, key); err != nil {
		return nil, err
	}
	ttl := []backend.Op{{Kind: backend.Remaining, Key: key}}
	store.Do(ctx, ttl)
	if ttl[0].Err != nil {
		return nil, ttl[0].Err
	}
	r := newReport(key, k)
	stored := reader.Reply(key)
	r.Exists = stored.OK || stored.Err != nil
	r.Bytes = len(stored.Value)
	r.TTLMillis = ttl[0].TTL.Milliseconds()
	if stored.Err != nil {
		r.AddReason(inspect.Damaged, "the key holds another Redis type than a string")
	}
	switch k.Kind {
	case keyspace.KindEntry:
		if err := r.entry(ctx, reader, k, withValue); err != nil {
			return nil, err
		}
	case keyspace.KindLease:
		r.lease(string(stored.Value))
	default:
		r.generation(reader.Generation(key))
	}
	r.Rows = rowsOf(r.Generations)
	return r, nil
}

var covers = map[keyspace.Kind]string{
	keyspace.KindAllGeneration:    "every entry of the service",
	keyspace.KindEntityGeneration: "every entry of the entity, and all that was built from them",
	keyspace.KindScopeGeneration:  "every entry in the scope, and all that was built from them",
	keyspace.KindRecordGeneration: "every variant and version of the record, and all that was built from them",
	keyspace.KindTagGeneration:    "every entry with the tag, and all that was built from them",
	keyspace.KindTagsGeneration:   "no entry; it tells a running load that some tag was invalidated",
}

func (r *Report) generation(g inspect.Generation) {
	r.Generations = []inspect.Generation{g}
	switch g.State {
	case inspect.Missing:
		r.AddReason(inspect.Absent,
			"the generation was invalidated, expired, evicted or never made; the next load makes a new one")
	case inspect.Foreign:
		r.AddReason(inspect.Damaged,
			"lamina could not have written this value, so it counts as missing; the next load replaces it")
	default:
		r.AddReason(inspect.Valid, "deleting this generation invalidates "+covers[r.Kind])
	}
}

func (r *Report) lease(value string) {
	switch {
	case !r.Exists:
		r.AddReason(inspect.Absent, "no load holds this lease")
	case value == "held":
		r.AddReason(inspect.Valid, "an instance is loading an entry, and others wait for it; "+
			"the lease's name is a hash, and does not say which entry")
	case value == "pass":
		r.AddReason(inspect.Valid,
			"the last load's result could not be stored, so instances load without waiting for each other")
	case strings.Contains(r.Key, ":lease:primary"):
		r.AddReason(inspect.Valid, "this is no lease: instances keep it to find out whether a primary has lost writes")
	case strings.HasSuffix(r.Key, ":lease:backend0"):
		r.AddReason(inspect.Valid, "this is no lease: database watchers keep it to find out whether they share a backend")
	default:
		r.AddReason(inspect.Damaged, "lamina could not have written this value")
	}
}

func (r *Report) entry(ctx context.Context, reader *inspect.Reader, k keyspace.Key, withValue bool) error {
	// An overlong key may have lost its id, and its g segment and some scopes too.
	a := inspect.Address{Service: grammar.Service(k.Service), Key: r.Key, Segment: k.Generation, Wide: keyname.Wide(k)}
	if k.ID != nil {
		a.Record = keyname.Record(k)
	}
	holding, env, err := reader.Stored(ctx, a)
	if err != nil {
		return err
	}
	r.Holding = holding
	if now := reader.Segment(a.Wide); now != "" && now != k.Generation && k.Tail == "" {
		// Past the entity, no earlier segment can match: a scope has a "=".
		head := len(k.Service) + len(":") + len(k.Entity) + len(":")
		r.CurrentKey = r.Key[:head] + strings.Replace(r.Key[head:], ":g"+k.Generation+":", ":g"+now+":", 1)
	}
	if r.Entry != nil && withValue && !r.Entry.NotFound {
		r.Value, err = payload.Decode(env.Codec, env.Payload)
	}
	if err != nil {
		r.ValueError = err.Error()
	}
	return nil
}
