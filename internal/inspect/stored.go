package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/seal"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
)

// A Reader reads keys of the backend, each at most once, and judges the entries among them.
type Reader struct {
	Do         func(context.Context, []backend.Op)
	Keyring    *seal.Keyring      // nil if entries are not encrypted
	MaxPayload int                // 0: the most that any cache allows
	Outside    bool               // it is not the service's, so an encrypted entry may be good although it has no Keyring
	Describe   func([]Generation) // if not nil, names an entry's generations before reasons quote them

	replies map[string]backend.Op
}

// Fetch reads those of the keys that it has not read, in one round trip. A key of another type is no failure.
func (r *Reader) Fetch(ctx context.Context, keys ...string) error {
	if r.replies == nil {
		r.replies = make(map[string]backend.Op)
	}
	var ops []backend.Op
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		if _, read := r.replies[key]; !read && key != "" {
			ops = append(ops, backend.Op{Kind: backend.Get, Key: key})
		}
	}
	if len(ops) > 0 {
		r.Do(ctx, ops)
	}
	for _, op := range ops {
		if op.Err != nil && !errors.Is(op.Err, backend.ErrWrongType) {
			return op.Err
		}
		r.replies[op.Key] = op
	}
	return nil
}

// Reply returns what Fetch has read under a key.
func (r *Reader) Reply(key string) backend.Op { return r.replies[key] }

// Generation returns a generation that Fetch has read. Its state is Present, Missing or Foreign.
func (r *Reader) Generation(key string) Generation {
	op := r.replies[key]
	g := Generation{Key: key, State: Missing, Value: envelope.ParseGeneration(op.Value)}
	if g.Value != 0 {
		g.State = Present
	} else if op.OK || op.Err != nil {
		g.State = Foreign
	}
	return g
}

// Segment returns the digits of an entry's g segment under the wide generations that Fetch has
// read, or "" if one is missing.
func (r *Reader) Segment(wide []string) string {
	values := make([]uint64, len(wide))
	for i, key := range wide {
		values[i] = r.Generation(key).Value
	}
	if slices.Contains(values, 0) {
		return ""
	}
	return string(grammar.AppendGeneration(nil, values))
}

// An Address names a stored entry, and the generations that follow from its key.
type Address struct {
	Service grammar.Service
	Key     string
	Segment string // the digits of the key's g segment; "" if an overlong key has lost them
	Wide    []string
	Record  string   // "" if an overlong key has lost its id
	Known   []string // of the entity's Tags, on which the entry must rest

	// Check, if not nil, says why a reader would not take a value, or "".
	Check func(payload []byte) string
}

// Stored judges an entry as a reader would, and also returns its envelope. An error means that the
// backend did not answer.
func (r *Reader) Stored(ctx context.Context, a Address) (h Holding, env envelope.Envelope, err error) {
	if err := r.Fetch(ctx, append([]string{a.Key, a.Record}, a.Wide...)...); err != nil {
		return h, env, err
	}
	env = r.open(&h, a)
	var others []string
	for _, d := range env.Dependencies {
		others = append(others, a.Service.Generations()+d.Name)
	}
	if err := r.Fetch(ctx, others...); err != nil {
		return h, env, err
	}

	segment := r.Segment(a.Wide)
	for _, key := range a.Wide {
		g := r.Generation(key)
		if segment != "" && segment == a.Segment {
			g.State = Unchanged
		}
		h.Generations = append(h.Generations, g)
	}
	add := func(key string, captured uint64) {
		g := r.Generation(key)
		if h.Entry != nil {
			g = g.comparedWith(captured)
		}
		h.Generations = append(h.Generations, g)
	}
	if a.Record != "" {
		add(a.Record, env.Record)
	}
	for i, key := range others {
		add(key, env.Dependencies[i].Value)
	}
	if r.Describe != nil {
		r.Describe(h.Generations)
	}

	if segment != "" && a.Segment != "" && segment != a.Segment {
		h.AddReason(Invalidated, fmt.Sprintf("the key has g%s, but the generations of its service, entity and scopes now "+
			"give g%s: one of them was replaced, and no reader looks at this key", a.Segment, segment))
	}
	switch {
	case h.Encrypted:
		h.judgeGenerations()
		h.AddReason(Encrypted, "the entry is encrypted, so its value, its deadlines and the generations that it "+
			"captured cannot be read here")
	case h.Entry != nil:
		h.judgeGenerations()
		if slices.ContainsFunc(a.Known, func(key string) bool { return !slices.Contains(others, key) }) {
			h.AddReason(Invalidated, "it lacks one of the entity's Tags, so another build wrote it")
		}
		if a.Record == "" && time.Now().Before(h.Entry.FreshUntil) {
			h.AddReason(Unknown, "the key was too long and has lost its id, so its record's generation cannot be checked")
		}
		h.judgeAge()
	}
	return h, env, nil
}

var codecNames = map[envelope.Codec]string{
	envelope.Msgpack: "msgpack", envelope.JSON: "json", envelope.Protobuf: "protobuf", envelope.Raw: "raw",
}

const onlyTags = "it holds no result, only the tags for the next load to capture"

// open sets h.Entry if the key holds a result, or h.Encrypted if that cannot be told. Otherwise it says why not.
func (r *Reader) open(h *Holding, a Address) envelope.Envelope {
	op := r.replies[a.Key]
	h.Bytes = len(op.Value)
	env, err := envelope.Open(r.Keyring, a.Key, op.Value, cmp.Or(r.MaxPayload, envelope.MaxPayload))
	for _, d := range env.Dependencies {
		if _, bad := keyspace.Parse(a.Service.Generations() + d.Name); bad != nil {
			err = errors.New("the envelope rests on something that is no generation")
		}
	}
	switch {
	case op.Err != nil:
		h.AddReason(Damaged, "the key holds another Redis type than a string")
	case !op.OK:
		h.AddReason(Absent, "the key is not in the backend: it expired, was evicted, or was never stored")
	case errors.Is(err, envelope.ErrOtherKey) && r.Outside:
		h.Encrypted = true
	case errors.Is(err, envelope.ErrOtherKey):
		h.AddReason(Absent, "there is an entry, but it is not encrypted as this instance's are")
	case err != nil:
		h.AddReason(Damaged, err.Error()+"; a reader takes it for a miss")
	case env.Flags&envelope.TagsOnly != 0:
		h.AddReason(Absent, onlyTags)
		return env
	default:
		h.Entry = &Entry{
			Written: moment(env.Written), FreshUntil: moment(env.Fresh), KeptUntil: moment(env.Keep),
			Codec: cmp.Or(codecNames[env.Codec], "other"), PayloadBytes: len(env.Payload),
			NotFound: env.Flags&envelope.NotFound != 0, AlwaysCheck: env.Flags&envelope.AlwaysCheck != 0,
		}
		for _, p := range env.Premises {
			switch {
			case p.Name == envelope.StoredBySet:
				h.Entry.BySet = true
			case p.HasValue(): // its digest is shown to nobody
				h.Entry.SameValues = append(h.Entry.SameValues, p.Name)
			default:
				h.Entry.AbsentKeys = append(h.Entry.AbsentKeys, p.Name)
			}
		}
		if a.Check != nil && !h.Entry.NotFound {
			h.addFault(a.Check(env.Payload))
		}
		return env
	}
	return envelope.Envelope{}
}

// addFault finds the entry damaged, if its value has a fault.
func (h *Holding) addFault(fault string) {
	if fault != "" {
		h.AddReason(Damaged, fault+"; a reader takes it for a miss")
	}
}

// moment returns the time of an envelope's deadline, within the years that JSON has.
func moment(millis int64) time.Time {
	return time.UnixMilli(min(max(millis, 0), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli())).UTC()
}
