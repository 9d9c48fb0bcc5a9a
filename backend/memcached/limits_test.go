package memcached

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/testserver"
)

func TestWriteAfterTheServerClosedAnIdlePool(t *testing.T) {
	t.Parallel()
	link := testserver.Link(t, testserver.Memcached(t, "-o", "idle_timeout=1").Addr())
	b := open(t, "memcached://"+link.Addr(), patient)
	mustDo(t, b, batchOf(backend.Set, 20))
	for deadline := time.Now().Add(time.Minute); link.Conns() > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the server did not close the idle connections")
		}
	}
	mustDo(t, b, batchOf(backend.Delete, 20))
}

// answering returns options for a server that gives the same reply to every line, and the length of
// the longest line so far.
func answering(reply string) (*Options, *atomic.Int64) {
	longest := new(atomic.Int64)
	return &Options{MaxConns: 1, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			for lines := bufio.NewScanner(server); lines.Scan(); {
				longest.Store(max(longest.Load(), int64(len(lines.Bytes()))))
				_, _ = io.WriteString(server, reply)
			}
			_ = server.Close()
		}()
		return client, nil
	}}, longest
}

func TestGetOfLongKeysIsSplit(t *testing.T) {
	t.Parallel()
	opts, longest := answering("END\r\n")
	ops := batchOf(backend.Get, 600)
	for i := range ops {
		ops[i].Key = fmt.Sprintf("%0250d", i)
	}
	open(t, "memcached://server.test", opts).Do(t.Context(), ops)
	if n := longest.Load(); n < 4000 || n > 16_000 || ops[599].Err != nil {
		t.Errorf("the longest command had %d bytes; error: %v", n, ops[599].Err)
	}
	b := open(t, testserver.Memcached(t).URL(), patient)
	for _, kind := range []backend.Kind{backend.Set, backend.Get} {
		for i := range ops {
			ops[i].Kind = kind
		}
		mustDo(t, b, ops)
	}
}

func TestProxyWithoutItsServerIsNotReached(t *testing.T) {
	t.Parallel()
	for _, reply := range []string{"SERVER_ERROR Connection refused", "SERVER_ERROR backend failure", "SERVER_ERROR out of memory"} {
		opts, _ := answering(reply + "\r\n")
		b := open(t, "memcached://server.test", opts)
		for _, kind := range []backend.Kind{backend.Get, backend.Delete} {
			ops := batchOf(kind, 1)
			b.Do(t.Context(), ops)
			if err := ops[0].Err; err == nil || errors.Is(err, backend.ErrRefused) != strings.Contains(reply, "memory") {
				t.Errorf("%s, to kind %d: got %v", reply, kind, err)
			}
		}
	}
}
