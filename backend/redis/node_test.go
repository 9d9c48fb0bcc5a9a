package redis_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/lamina/lamina/internal/testserver"
)

// An awaited context tells when a call first waits on it.
type awaited struct {
	context.Context
	once    sync.Once
	waiting chan struct{}
}

func (c *awaited) Done() <-chan struct{} {
	c.once.Do(func() { close(c.waiting) })
	return c.Context.Done()
}

var errDial = errors.New("connection refused")

// The first dial is refused, as just before a server's start. Its goroutine is held up until a later Ping waits.
func TestPingReportsNoFailureFromBeforeIt(t *testing.T) {
	t.Parallel()
	pinging := &awaited{Context: t.Context(), waiting: make(chan struct{})}
	refused := make(chan struct{})
	var started atomic.Bool
	c := openRacing(t, testserver.Redis(t).URL(), dialing(func(ctx context.Context, addr string) (net.Conn, error) {
		if started.Swap(true) {
			return dialTCP(ctx, addr)
		}
		close(refused)
		<-pinging.waiting
		return nil, errDial
	}))
	<-refused
	if err := c.Ping(pinging); err != nil {
		t.Errorf("Ping began after the server had started, and gave %v", err)
	}
}

// Each dial fails only once the next has begun to race it, as when a distant server rejects the password.
func TestPingReportsAFailureThatTakesLong(t *testing.T) {
	t.Parallel()
	var latest atomic.Pointer[chan struct{}]
	c := openRacing(t, "redis://"+testserver.FreeAddr(t), dialing(func(ctx context.Context, _ string) (net.Conn, error) {
		raced := make(chan struct{})
		if older := latest.Swap(&raced); older != nil {
			close(*older)
		}
		select {
		case <-raced:
		case <-ctx.Done():
		}
		return nil, errDial
	}))
	if err := c.pingWithin(patience); !errors.Is(err, errDial) {
		t.Errorf("Ping gave %v, want the error of the dials", err)
	}
}
