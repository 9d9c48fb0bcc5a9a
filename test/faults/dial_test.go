package faults

import (
	"context"
	"crypto/tls"
	"net"
	"sync"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend/redis"
)

// oneConnection returns options for one backend, whose dials each wait until the connection before has closed.
//
// A backend races a connection that is silent for a second with a new one. A proxy answers that while its server
// is only busy, as with a snapshot on a slow disk, and the cache must take the new connection for a failover.
func oneConnection() *redis.Options {
	turn := make(chan struct{}, 1)
	dial := func(ctx context.Context, addr string, dialer *net.Dialer, _ *tls.Config) (net.Conn, error) {
		select {
		case turn <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		leave := sync.OnceFunc(func() { <-turn })
		conn, err := dialer.DialContext(ctx, "tcp", addr)
		if err != nil {
			leave()
			return nil, err
		}
		return noticedConn{conn, leave}, nil
	}
	return &redis.Options{DialTimeout: patience, Client: &rueidis.ClientOption{DialCtxFn: dial}}
}

// A noticedConn tells when it is closed.
type noticedConn struct {
	net.Conn
	closed func()
}

func (c noticedConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}
