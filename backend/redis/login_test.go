package redis_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/internal/testserver"
)

// clientFiles issues the client's certificate, and returns the URL parameters for it.
func clientFiles(a *testserver.Authority, life time.Duration) string {
	cert, key := a.Issue("client", time.Now().Add(life))
	return "tls_ca_file=" + a.File + "&tls_cert_file=" + cert + "&tls_key_file=" + key
}

func byName(addr string) string { return strings.Replace(addr, "127.0.0.1", "localhost", 1) }

// The seed is given by name, and the nodes are announced by address.
func TestClusterOverTLS(t *testing.T) {
	t.Parallel()
	testserver.NeedRedis7(t, "CONFIG SET of two files at once")
	a := testserver.NewAuthority(t)
	cluster := testserver.Cluster(t, a.ServerArgs("localhost")...)
	node := cluster.Nodes[1]
	for host, accepted := range map[string]bool{"localhost": true, "127.0.0.1": true, "other.test": false} {
		cert, key := a.Issue(host, time.Now().Add(time.Hour), host)
		node.Do("CONFIG", "SET", "tls-cert-file", cert, "tls-key-file", key)
		c := open(t, "rediss://"+byName(cluster.Nodes[0].Addr())+"?"+clientFiles(a, time.Hour), nil)
		if accepted {
			c.readBack(30, gen)
			c.watch(gen)
		} else if err := c.pingWithin(patience); err == nil || !strings.Contains(err.Error(), "certificate") {
			t.Errorf("a node that proves another name: %v", err)
		}
	}
}

func TestSentinelOverTLS(t *testing.T) {
	t.Parallel()
	a := testserver.NewAuthority(t)
	s := testserver.Sentinel(t, a.ServerArgs("localhost")...)
	c := open(t, "rediss+sentinel://"+byName(s.Addr())+"/"+testserver.PrimaryName+"?"+clientFiles(a, time.Hour), nil)
	c.watch(gen)
	s.Failover()
	c.recover() // one Ping waits only briefly for the sentinel
	if c.do(set("k", "new")); s.Primary().Do("GET", "k").Text != "new" {
		t.Error("the write did not reach the new primary")
	}
}

func TestClientCertificateExpiresAndIsRenewed(t *testing.T) {
	t.Parallel()
	a := testserver.NewAuthority(t)
	s := testserver.Redis(t, a.ServerArgs("127.0.0.1")...)
	err := open(t, s.URL()+"?tls_ca_file="+a.File, nil).pingWithin(patience)
	if err == nil || !strings.Contains(err.Error(), "tls_cert_file") {
		t.Errorf("with no certificate: %v", err)
	}
	c := open(t, s.URL()+"?"+clientFiles(a, -time.Hour), nil)
	if err := c.pingWithin(patience); err == nil || !strings.Contains(err.Error(), "certificate expired") || strings.Contains(err.Error(), "rediss") {
		t.Errorf("with an expired certificate: %v", err)
	}
	clientFiles(a, time.Hour)
	c.recover()
	c.watch("k")
}

func TestWordBeforeTheAt(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t, "--requirepass", "se/sa?me")
	open(t, withUser(s.URL(), "se/sa?me")+"?pool_size=10", nil).watch("k")
	open(t, s.Addr()+",password=se/sa?me,ssl=False", nil).watch("k")
	if log := s.Do("ACL", "LOG").List; len(log) > 0 {
		t.Errorf("the server logged %v", log)
	}
	s.Do("ACL", "SETUSER", "app", "on", "nopass", "~*", "+@all")
	open(t, withUser(s.URL(), "app"), nil).watch("k")
	if err := open(t, withUser(s.URL(), "hunter2"), nil).pingWithin(patience); !errors.Is(err, backend.ErrAuth) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("with a wrong password: %v", err)
	}
}

func TestCallbackThatStalls(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	for name, option := range map[string]func(stall func()) *rueidis.ClientOption{
		"AuthCredentialsFn": func(stall func()) *rueidis.ClientOption {
			return &rueidis.ClientOption{AuthCredentialsFn: func(rueidis.AuthCredentialsContext) (rueidis.AuthCredentials, error) {
				stall()
				return rueidis.AuthCredentials{}, nil
			}}
		},
		"DialFn": func(stall func()) *rueidis.ClientOption {
			return &rueidis.ClientOption{DialFn: func(addr string, d *net.Dialer, _ *tls.Config) (net.Conn, error) {
				stall()
				return d.Dial("tcp", addr)
			}}
		},
		"DialCtxFn": func(stall func()) *rueidis.ClientOption {
			return dialing(func(ctx context.Context, addr string) (net.Conn, error) {
				stall()
				return dialTCP(ctx, addr)
			}).Client
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var calls atomic.Int32
			resume := make(chan struct{})
			opts := &redis.Options{DialTimeout: 200 * time.Millisecond, Client: option(func() { calls.Add(1); <-resume })}
			closed := openRacing(t, s.URL(), opts)
			start := time.Now()
			for range 12 {
				if closed.pingWithin(patience) == nil {
					t.Fatal("Ping succeeded")
				}
			}
			// The gaps between calls double, from half a second.
			if n, took := calls.Load(), time.Since(start); n > 1 && took < 250*time.Millisecond<<(n-2) {
				t.Errorf("%d calls in %v", n, took)
			}
			_ = closed.Close()

			c := openRacing(t, s.URL(), opts)
			_ = c.pingWithin(patience)
			close(resume)
			c.recover()
		})
	}
}

func TestNodeWithAnUnknownHostName(t *testing.T) {
	t.Parallel()
	testserver.NeedRedis7(t, "host names in a cluster")
	cluster := testserver.Cluster(t, "--cluster-preferred-endpoint-type", "hostname")
	seed := byName(cluster.Nodes[0].Addr())
	c := open(t, "redis://"+seed, dialing(func(ctx context.Context, addr string) (net.Conn, error) {
		if addr != seed && addr == byName(addr) {
			return nil, errors.New("only the seed is on that host")
		}
		return dialTCP(ctx, addr)
	}))
	c.ping()
	c.readBack(30, "k")
	slot := cluster.Slot("k0")
	finish := cluster.BeginMove(slot, (cluster.Owner(slot)+1)%3)
	c.readBack(1, "k")
	finish()
	c.readBack(30, "k")
}

func TestFailedRenewalOfATokenKeepsTheConnectionAndIsTriedAgain(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(){
		"it returns an error": func() {},
		"it is too slow":      func() { time.Sleep(2500 * time.Millisecond) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testserver.Redis(t)
			for _, user := range []string{"old", "new"} {
				s.Do("ACL", "SETUSER", user, "on", ">token", "~*", "+@all")
			}
			var calls atomic.Int32
			watching := make(chan struct{})
			c := open(t, s.URL(), &redis.Options{DialTimeout: 2 * time.Second, Client: &rueidis.ClientOption{
				AuthCredentialsFn: func(rueidis.AuthCredentialsContext) (rueidis.AuthCredentials, error) {
					switch calls.Add(1) {
					case 1:
						return rueidis.AuthCredentials{Username: "old", Password: "token", RefreshAfter: time.Now()}, nil
					case 2:
						<-watching
						fail()
						return rueidis.AuthCredentials{}, errors.New("the issuer is down")
					}
					return rueidis.AuthCredentials{Username: "new", Password: "token"}, nil
				},
			}})
			c.watch("k")
			close(watching)
			eventually(t, "the new token", func() bool { return strings.Contains(s.Do("CLIENT", "LIST").Text, "user=new") })
			s.Do("DEL", "k")
			c.ping()
			if c.losses() != 0 || c.changes("k") != 1 {
				t.Errorf("%d connections were lost, and %d changes were heard; want 0 and 1", c.losses(), c.changes("k"))
			}
		})
	}
}
