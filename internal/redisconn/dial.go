package redisconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
)

// A Use says what a connection is for.
type Use uint8

// The uses of a connection.
const (
	Plain    Use = iota // commands to a data server
	Tracked             // the same, with pushes if the server can send them
	Sentinel            // questions to a sentinel
)

// A dialing is one call of Dial, which may open several sockets to learn what the server accepts.
type dialing struct {
	config   *Config
	option   rueidis.ClientOption
	listener backend.Listener
	reached  bool                   // the last handshake had a socket
	password atomic.Pointer[string] // the last one from AuthCredentialsFn
}

// Dial connects and logs in, within the dial timeout. A Tracked connection passes the server's
// pushes to l, a flush as Lost; it does not announce its own end. For other uses l may be nil.
func (c *Config) Dial(ctx context.Context, addr string, use Use, l backend.Listener) (*Conn, error) {
	d := &dialing{config: c, option: c.clientOption(addr, use), listener: l}
	d.password.Store(new(string))
	if fetch := d.option.AuthCredentialsFn; fetch != nil {
		d.option.AuthCredentialsFn = func(a rueidis.AuthCredentialsContext) (rueidis.AuthCredentials, error) {
			credentials, err := fetch(a)
			if err != nil {
				return credentials, fmt.Errorf("%w: AuthCredentialsFn: %w", backend.ErrAuth, err)
			}
			d.password.Store(&credentials.Password)
			return credentials, nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, d.option.Dialer.Timeout)
	defer cancel()
	conn, err := d.negotiate(ctx)
	return conn, hide(err, d.option.Password, *d.password.Load())
}

// negotiate steps down from RESP3 with tracking, to no tracking, to no HELLO at all.
func (d *dialing) negotiate(ctx context.Context) (*Conn, error) {
	conn, err := d.greet(ctx)
	if err == nil || !d.reached || ctx.Err() != nil || d.rejected(err) {
		return conn, err
	}
	if conn, err = d.handshake(ctx, true); err != nil {
		return nil, err
	}
	// A server that was only restarting, or full, must not be taken for one that cannot push.
	// The proof is that a connection that works fails at HELLO.
	_, _, err = conn.sayHello(ctx, d.protocol())
	if _, refused := errors.AsType[*ReplyError](err); refused {
		return conn, nil
	}
	conn.Close()
	if err == nil {
		return d.greet(ctx)
	}
	return d.handshake(ctx, true)
}

// rejected reports whether err is a verdict on the credentials. NOAUTH is none if some were sent:
// that is how Valkey answers a HELLO that it does not know.
func (d *dialing) rejected(err error) bool {
	reply, ok := errors.AsType[*ReplyError](err)
	if ok && reply.Code() == "NOAUTH" {
		return d.option.Username == "" && d.option.Password == "" && d.option.AuthCredentialsFn == nil
	}
	return errors.Is(err, backend.ErrAuth)
}

func (d *dialing) protocol() string {
	if d.option.AlwaysRESP2 {
		return "2"
	}
	return "3"
}

func (d *dialing) greet(ctx context.Context) (*Conn, error) {
	conn, err := d.handshake(ctx, false)
	if errors.Is(err, rueidis.ErrNoCache) && !strings.Contains(err.Error(), ": BUSY ") && !strings.Contains(err.Error(), ": LOADING ") {
		d.option.DisableCache = true
		return d.handshake(ctx, false)
	}
	return conn, err
}

// handshake opens one socket. A bare one carries no command but AUTH, SELECT and PING.
func (d *dialing) handshake(ctx context.Context, bare bool) (*Conn, error) {
	o := d.option
	c := &Conn{
		Addr:     o.InitAddress[0],
		Tracked:  !o.DisableCache && !bare,
		primary:  d.config.option.Sentinel.MasterSet,
		inFlight: make(chan struct{}, maxInFlight),
	}
	var err error
	c.socket, err = d.config.openSocket(ctx, c.Addr, o.Dialer, o.TLSConfig)
	if d.reached = err == nil; err != nil {
		return nil, c.Explain(err)
	}
	c.socket.inFlight = c.inFlight
	stop := context.AfterFunc(ctx, c.Abort)

	var used atomic.Bool
	o.DialCtxFn = func(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error) {
		if used.Swap(true) {
			return nil, net.ErrClosed
		}
		return c.socket, nil
	}
	// rueidis would otherwise send PINGs of its own. The socket keeps its TCP keep-alive.
	o.Dialer.KeepAlive, o.ConnWriteTimeout = -1, o.Dialer.Timeout+time.Second
	if c.Tracked {
		o.OnInvalidations = func(keys []rueidis.RedisMessage) { c.announce(d.listener, keys) }
	}
	if bare {
		c.socket.skipHello = true
		o.AlwaysRESP2, o.DisableCache, o.ClientSetInfo = true, true, rueidis.DisableClientSetInfo
		o.Username, o.Password, o.AuthCredentialsFn, o.SelectDB, o.ClientName, o.ClientNoEvict = "", "", nil, 0, "", false
	}

	err = d.begin(ctx, c, &o, bare)
	if !stop() {
		err = c.Explain(fmt.Errorf("no answer to the handshake: %w", ctx.Err()))
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (d *dialing) begin(ctx context.Context, c *Conn, o *rueidis.ClientOption, bare bool) (err error) {
	if bare {
		line, err := c.socket.knock()
		switch text, refused := strings.CutPrefix(line, "-"); {
		case err != nil:
			return c.Explain(fmt.Errorf("no answer to PING; if the server wants TLS, use rediss://: %w", err))
		case refused && !strings.HasPrefix(text, "NOAUTH") && !strings.HasPrefix(text, "NOPERM"):
			return &ReplyError{Addr: c.Addr, Text: strings.TrimPrefix(text, "ERR ")}
		case !refused && !strings.HasPrefix(line, "+"):
			return c.Explain(errors.New("the server does not speak the Redis protocol"))
		}
	}
	if c.client, err = rueidis.NewClient(*o); err != nil {
		return c.Explain(err)
	}
	if bare {
		return d.logIn(ctx, c)
	}
	return c.identify(ctx, d.protocol())
}

func (c *Conn) announce(l backend.Listener, keys []rueidis.RedisMessage) {
	if keys == nil && !c.Ended() {
		l.Lost()
	}
	for i := range keys {
		if key, err := keys[i].ToString(); err == nil {
			l.Changed(key)
		}
	}
}

// identify learns the server's mode and role, if it answers HELLO.
func (c *Conn) identify(ctx context.Context, protocol string) (err error) {
	c.hello = protocol
	c.Cluster, c.Replica, err = c.sayHello(ctx, c.hello)
	if reply, ok := errors.AsType[*ReplyError](err); ok && (reply.Unsupported() || reply.Code() == "NOPROTO") {
		c.hello = ""
		_, err = c.Probe(ctx)
	}
	return err
}

func (d *dialing) logIn(ctx context.Context, c *Conn) error {
	o := &d.option
	user, password := o.Username, o.Password
	if o.AuthCredentialsFn != nil {
		credentials, err := o.AuthCredentialsFn(rueidis.AuthCredentialsContext{Address: c.socket.RemoteAddr()})
		if err != nil {
			return c.Explain(err)
		}
		user, password = credentials.Username, credentials.Password
	}
	var commands [][]string
	switch {
	case user != "" && user != "default":
		commands = append(commands, []string{"AUTH", user, password})
	case password != "":
		commands = append(commands, []string{"AUTH", password})
	}
	if o.SelectDB != 0 {
		commands = append(commands, []string{"SELECT", strconv.Itoa(o.SelectDB)})
	}
	for _, command := range commands {
		if err := c.Do(ctx, c.B().Arbitrary(command...).Build()).Error(); err != nil {
			return c.Explain(err)
		}
	}
	_, err := c.Probe(ctx)
	return err
}
