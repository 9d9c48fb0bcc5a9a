package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/metrics"
)

var errNoLoader = errors.New("it has no loader; set Spec.Load or Spec.LoadMany, or call GetOrLoad")

// A loaded is what a loader gave for one id.
type loaded[V any] struct {
	value   V                // decoded from payload, once recode has run
	payload *envelope.Buffer // nil until then
	err     error
	answer  bool           // err stands for an absence: see Load.ErrorIsAnswer
	private metrics.Reason // if not 0, the codec cannot keep value, which is the loader's own
}

func (r *loaded[V]) absent() bool { return r.err != nil && (r.answer || errors.Is(r.err, ErrNotFound)) }

func (r *loaded[V]) failed() bool { return r.err != nil && !r.absent() }

// bytes returns the payload, if there is one.
func (r *loaded[V]) bytes() []byte {
	if r.payload == nil {
		return nil
	}
	return r.payload.Bytes
}

func (b *batch[K, V]) failAll(err error) []loaded[V] {
	return slices.Repeat([]loaded[V]{{err: err}}, len(b.ids))
}

// loadMany calls LoadMany, whose map may spell an id in any way that gives the same key.
func (t *Table[K, V]) loadMany(ctx context.Context, ids []K) []loaded[V] {
	values, err := t.def.LoadMany(ctx, slices.Clone(ids))
	if len(ids) > 1 && errors.Is(err, ErrNotFound) {
		// That cannot mean all of them: it must not be cached as their absence.
		err = t.Wrap(fmt.Errorf("LoadMany failed with %q; it should leave an absent id out of its map", err.Error()))
	}
	results := slices.Repeat([]loaded[V]{{err: err}}, len(ids))
	var byText map[string]V
	for i := 0; i < len(ids) && err == nil; i++ {
		value, found := values[ids[i]]
		if !found && byText == nil {
			byText = make(map[string]V, len(values))
			for id, value := range values {
				if text, err := t.ids.Append(nil, t.normalize(id)); err == nil {
					byText[string(text)] = value
				}
			}
		}
		if !found {
			text, _ := t.ids.Append(nil, ids[i]) // it has been written before
			value, found = byText[string(text)]
		}
		results[i].value = value
		if !found {
			results[i].err = ErrNotFound
		}
	}
	return results
}

func (t *Table[K, V]) recodeAll(results []loaded[V]) {
	for i := range results {
		if r := &results[i]; r.err == nil {
			_ = t.recode(r) // a value that cannot be stored does not fail the read
		}
	}
}

// recode encodes a value and decodes it again. Serving that makes a miss equal a hit, and leaves the loader no
// hold on what is cached. If the codec fails or changes the value, it stays as it is, for one caller only.
func (t *Table[K, V]) recode(r *loaded[V]) error {
	if t.LocalOnly {
		return nil
	}
	var decoded V
	path, changed := ".", false
	r.payload = envelope.NewBuffer()
	err := t.Protect("the codec", func() (err error) {
		r.payload.Bytes, err = t.def.Coder.AppendUpTo(r.payload.Bytes, r.value, t.Core.MaxValueBytes)
		if err == nil {
			decoded, err = t.def.Coder.Decode(r.payload.Bytes)
		}
		if err == nil && t.def.Changed != nil {
			path, changed = t.def.Changed(r.value, decoded)
		}
		return err
	})
	switch {
	case changed:
		r.private = metrics.ChangedByCodec
		t.LogOnce(slog.LevelWarn, "cache: a marshaler does not give back what it was given, so such values are not "+
			"cached; leave the field out, or set LocalOnly", "field", path)
	case err == nil:
		r.value = decoded
	case errors.Is(err, codec.ErrTooLarge):
		r.private = metrics.TooLarge
	default:
		r.private = metrics.Unencodable
		reason := "the codec failed" // its own error may quote the value
		if e, ok := errors.AsType[fieldError](err); ok {
			path = e.FieldPath()
		}
		if e, ok := errors.AsType[redactedError](err); ok {
			reason = e.Redacted()
		}
		t.LogOnce(slog.LevelWarn, "cache: a value cannot be encoded, so it is not cached", "field", path, "error", reason)
		return t.Wrap(err)
	}
	return nil
}

// What the errors of package codec can tell.
type (
	fieldError interface {
		error
		FieldPath() string
	}
	redactedError interface {
		error
		Redacted() string // the message, less anything that may quote a value
	}
)

func (t *Table[K, V]) decode(payload []byte) (v V, err error) {
	err = t.Protect("the codec", func() (err error) {
		v, err = t.def.Coder.Decode(payload)
		return err
	})
	return v, err
}
