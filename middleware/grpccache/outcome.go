package grpccache

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/metrics"
)

// A failure takes an error that is not stored, with its metadata, to the callers that waited for it.
type failure struct{ *reply }

func (f *failure) Error() string { return f.err.Error() }

// conclude turns what a call gave into the result of its load. It takes r over.
func (m *method) conclude(l *load, r *reply) (*reply, error) {
	r.header, r.trailer = m.shareable(r.header), m.shareable(r.trailer)
	code := codeOf(r.err)
	switch {
	case code == codes.NotFound && m.opts.NotFoundTTL > 0:
		life := m.opts.NotFoundTTL
		if ttl, ok := l.TTL(); ok {
			life = min(life, ttl)
		}
		l.SetLife(life, 0)
		l.NoteErrorStatus()
	case r.err != nil:
		if isFault(code) {
			l.Note(metrics.Note{Reason: metrics.LoadFailed, Saw: "the code " + code.String()})
		}
		switch code {
		case codes.Unauthenticated, codes.PermissionDenied, codes.ResourceExhausted:
			l.DoNotStore(metrics.NoStore) // about this caller's credentials or quota
		case codes.DeadlineExceeded, codes.Canceled:
			l.Yield() // a waiter may have more time
		default:
		}
		if !isFault(code) || errors.Is(r.err, engine.ErrNotFound) {
			l.ErrorIsAnswer()
		}
		return nil, &failure{r}
	}
	if r.size() > m.opts.MaxResponseBytes {
		l.DoNotStore(metrics.TooLarge)
	}
	return r, nil
}

// codeOf returns the code that a server sends for err.
func codeOf(err error) codes.Code {
	if st, ok := status.FromError(err); ok {
		return st.Code()
	}
	return status.FromContextError(err).Code()
}

// isFault reports whether a stale reply may stand in for the code.
func isFault(code codes.Code) bool {
	switch code {
	case codes.Unavailable, codes.Internal, codes.Unknown, codes.DataLoss, codes.Aborted,
		codes.ResourceExhausted, codes.DeadlineExceeded, codes.Canceled:
		return true
	default:
		return false
	}
}

// replyOf returns what a read has for its caller, or nil if the read itself failed.
func replyOf(res engine.Result[*reply], err error) *reply {
	if err == nil {
		return res.Value
	}
	if f, ok := errors.AsType[*failure](err); ok {
		return f.reply
	}
	return nil
}

// ended returns the status of a call whose context is over, or whose deadline has passed with
// its timer yet to fire.
func ended(ctx context.Context) error {
	err := ctx.Err()
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		err = context.DeadlineExceeded
	}
	return status.FromContextError(err).Err()
}
