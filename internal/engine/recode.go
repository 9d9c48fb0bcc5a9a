package engine

import (
	"errors"

	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/internal/metrics"
)

// maxCodecLogs bounds the fields that are logged for one entity: a recursive type has any number of paths.
const maxCodecLogs = 32

// recode encodes v and decodes it again. Serving that, in place of v, makes a miss equal a hit,
// and leaves the loader no hold on what is cached. If the codec fails or changes v, the result is v
// itself, for one caller only, and err says why.
func (t *Table[K, V]) recode(v V) (r loaded[V], err error) {
	if t.def.LocalOnly {
		return loaded[V]{value: v}, nil
	}
	path, changed := ".", false
	err = t.guard("the codec", func() (err error) {
		if r.payload, err = t.def.Coder.AppendUpTo(make([]byte, 0, 256), v, t.core.MaxValueBytes); err != nil {
			return err
		}
		if r.value, err = t.def.Coder.Decode(r.payload); err == nil && t.def.Changed != nil {
			path, changed = t.def.Changed(v, r.value)
		}
		return err
	})
	switch {
	case changed:
		t.logField(path, "cache: a marshaler does not give back what it was given, so such values are not cached; leave the field out, or set LocalOnly")
		return loaded[V]{value: v, private: metrics.ChangedByCodec}, nil
	case errors.Is(err, codec.ErrTooLarge):
		return loaded[V]{value: v, private: metrics.TooLarge}, nil
	case err != nil:
		reason := "the codec failed" // its own error may quote the value
		if e, ok := errors.AsType[fieldError](err); ok {
			path = e.FieldPath()
		}
		if e, ok := errors.AsType[redactedError](err); ok {
			reason = e.Redacted()
		}
		t.logField(path, "cache: a value cannot be encoded, so it is not cached", "error", reason)
		return loaded[V]{value: v, private: metrics.Unencodable}, t.wrap(err)
	}
	return r, nil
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

// logField logs a problem with a field, once.
func (e *entity) logField(path, message string, attrs ...any) {
	if e.codecLogs.Load() >= maxCodecLogs {
		return
	}
	if e.firstReport(message, path) {
		e.codecLogs.Add(1)
		e.core.log.With("entity", e.keys.Entity, "field", path).Warn(message, attrs...)
	}
}

// isUncopyable reports whether a result with that cause is the loader's own value.
func isUncopyable(cause metrics.Reason) bool {
	return cause == metrics.Unencodable || cause == metrics.ChangedByCodec || cause == metrics.TooLarge
}

func (t *Table[K, V]) decode(payload []byte) (v V, err error) {
	err = t.guard("the codec", func() (err error) {
		v, err = t.def.Coder.Decode(payload)
		return err
	})
	return v, err
}
