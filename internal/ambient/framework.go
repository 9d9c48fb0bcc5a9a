package ambient

import (
	"context"
	"reflect"
	"time"
)

// stateOrGinKey finds a State or a *gin.Context, whichever comes first, in one walk of a context. To gin it
// equals gin.ContextKey. A State answers only to this very copy, so the application's lookups pass through.
var stateOrGinKey any = string([]byte("_gin-gonic/gin/contextkey"))

// A contextHolder is a request, or fiber's Ctx.
type contextHolder interface{ Context() context.Context }

// ofFramework is Of for gin's and fiber's own objects. They are contexts, but show nothing of the request's.
// gin is what ctx gave for stateOrGinKey.
func ofFramework(ctx context.Context, gin any) (context.Context, *State) {
	if s, ok := ctx.Value(stateKey{}).(*State); ok {
		return ctx, s
	}
	holder, ok := ctx.(contextHolder)
	if c := reflect.Indirect(reflect.ValueOf(gin)); c.Kind() == reflect.Struct {
		request := c.FieldByName("Request")
		if request.Kind() == reflect.Pointer && !request.IsNil() {
			holder, ok = reflect.TypeAssert[contextHolder](request)
		}
	}
	if !ok {
		return ctx, nil
	}
	request := holder.Context()
	outer, _ := request.Value(stateKey{}).(*State)
	s := &State{Context: withRequest{ctx, request}, outer: outer, env: outer.Env()}
	return s, s
}

// A withRequest is a framework's context that also has the values of the request's.
type withRequest struct {
	context.Context
	request context.Context
}

func (w withRequest) Value(key any) any {
	if value := w.Context.Value(key); value != nil || key == cancelKey {
		return value
	}
	return w.request.Value(key)
}

// Steady returns ctx in a form from which a deadline may be derived. Package context follows a parent that it did
// not make from a goroutine, which can outlive the call, and fasthttp resets its contexts for the next request.
func Steady(ctx context.Context) context.Context {
	if ctx.Value(cancelKey) != nil || ctx.Done() == nil {
		return ctx
	}
	deadline, _ := ctx.Deadline()
	return &steady{ctx, ctx.Done(), deadline}
}

// A steady knows whether and why its context has ended without asking it.
type steady struct {
	context.Context
	done     <-chan struct{}
	deadline time.Time
}

func (s *steady) Done() <-chan struct{} { return s.done }

func (s *steady) Err() error {
	select {
	case <-s.done:
	default:
		return nil
	}
	if s.deadline.IsZero() || time.Now().Before(s.deadline) {
		return context.Canceled
	}
	return context.DeadlineExceeded
}

func (s *steady) Value(key any) any {
	if key == cancelKey {
		return nil
	}
	return s.Context.Value(key)
}

// IsCancelKey reports whether key is that by which package context looks for a parent to follow.
func IsCancelKey(key any) bool { return key == cancelKey }
