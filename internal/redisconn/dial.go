package redisconn

import (
	"context"
	"crypto/tls"
	"crypto/x509"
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
	Large               // large values, to and from a primary that also has a Tracked connection
	lone                // one caller at a time, on its own goroutine
)

// A dialing is one call of Dial, which may open several sockets to learn what the server accepts.
type dialing struct {
	config   *Config
	option   rueidis.ClientOption
	use      Use
	listener backend.Listener
	reached  bool                   // the last handshake had a socket
	password atomic.Pointer[string] // the last one from AuthCredentialsFn
}

// Dial connects and logs in, within the dial timeout. A Tracked connection passes the server's
// pushes to l, a flush as Lost; it does not announce its own end. For other uses l may be nil.
func (c *Config) Dial(ctx context.Context, addr string, use Use, l backend.Listener) (*Conn, error) {
	d := &dialing{config: c, option: c.clientOption(addr, use), use: use, listener: l}
	d.password.Store(new(string))
	password := d.option.Password
	ctx, cancel := context.WithTimeout(ctx, d.option.Dialer.Timeout)
	defer cancel()
	conn, err := d.tryLogins(ctx)
	return conn, hide(err, password, *d.password.Load())
}

// tryLogins settles what the word in redis://word@host is. To redis-cli it is a password, and to
// most libraries it is a user that needs none.
func (d *dialing) tryLogins(ctx context.Context) (*Conn, error) {
	c := d.config
	if d.use == Sentinel || d.option.AuthCredentialsFn != nil || !c.loneWord.Load() {
		return d.tryNames(ctx)
	}
	var rejection error
	if !c.wordIsUser.Load() {
		conn, err := d.tryNames(ctx)
		if err == nil {
			c.loneWord.Store(false)
		}
		if !errors.Is(err, backend.ErrAuth) {
			return conn, err
		}
		rejection = err
	}
	d.option.Username, d.option.Password = d.option.Password, ""
	conn, err := d.tryNames(ctx)
	if err == nil {
		c.wordIsUser.Store(true)
	} else if rejection != nil {
		err = rejection
	}
	return conn, err
}

// tryNames connects under each name that the server's certificate may have.
func (d *dialing) tryNames(ctx context.Context) (conn *Conn, err error) {
	base := d.option.TLSConfig
	if base == nil {
		return d.negotiate(ctx)
	}
	defer func() { d.option.TLSConfig = base }()
	for _, name := range d.config.certificateNames(base, d.option.InitAddress[0]) {
		d.option.TLSConfig = d.config.tlsFor(base, name)
		conn, err = d.negotiate(ctx)
		if _, otherName := errors.AsType[x509.HostnameError](err); !otherName {
			break
		}
	}
	return conn, err
}

// credentials calls the user's AuthCredentialsFn, and gives up at the dial timeout or when c ends.
func (d *dialing) credentials(c *Conn) (rueidis.AuthCredentials, error) {
	o := &d.config.option
	ctx, cancel := context.WithTimeout(c.Context(), o.Dialer.Timeout)
	defer cancel()
	about := rueidis.AuthCredentialsContext{Address: c.socket.RemoteAddr()}
	fetch := call[rueidis.AuthCredentials]{
		run: func() (rueidis.AuthCredentials, error) { return o.AuthCredentialsFn(about) },
	}
	credentials, err := fetch.through(ctx, d.config.callback("credentials", c.Addr))
	switch {
	case err != nil && ctx.Err() != nil:
		return credentials, fmt.Errorf("%w: %w", backend.ErrAuth, errCredentialsStuck)
	case err != nil:
		return credentials, fmt.Errorf("%w: AuthCredentialsFn: %w", backend.ErrAuth, err)
	}
	d.password.Store(&credentials.Password)
	return credentials, nil
}

// The pause after a renewal that failed doubles from the first of these to the second.
const firstRenewalPause, maxRenewalPause = 250 * time.Millisecond, 8 * time.Second

// renewing returns c's AuthCredentialsFn. rueidis calls that to log in, and later to renew a token,
// one call at a time. It would close the connection if a renewal failed, though the old token may be
// good for long yet. Given no credentials, it sends nothing and asks again at RefreshAfter.
func (d *dialing) renewing(c *Conn) func(rueidis.AuthCredentialsContext) (rueidis.AuthCredentials, error) {
	var pause time.Duration // 0 until the first credentials have come
	return func(rueidis.AuthCredentialsContext) (rueidis.AuthCredentials, error) {
		credentials, err := d.credentials(c)
		switch {
		case err == nil:
			pause = firstRenewalPause
		case pause > 0:
			credentials, err = rueidis.AuthCredentials{RefreshAfter: time.Now().Add(pause)}, nil
			pause = min(2*pause, maxRenewalPause)
		}
		return credentials, err
	}
}

var errCredentialsStuck = errors.New("AuthCredentialsFn did not return within the dial timeout")

// negotiate steps down from HELLO, to no HELLO, to no command that a proxy might not know.
func (d *dialing) negotiate(ctx context.Context) (*Conn, error) {
	conn, err := d.handshake(ctx, false)
	if err == nil || !d.reached || ctx.Err() != nil || d.rejected(err) {
		return conn, err
	}
	conn, err = d.handshake(ctx, true)
	if err != nil {
		return nil, err
	}
	// A server that was only restarting, or full, must not be taken for one that cannot push.
	// The proof is that a connection that works fails at HELLO.
	_, err = conn.readGreeting(conn.Ask(ctx, "HELLO", d.protocol()))
	if err == nil {
		conn.Close()
		return d.handshake(ctx, false)
	}
	if Code(err) != "" && conn.askRole(ctx) == nil {
		return conn, nil
	}
	conn.Close()
	conn, err = d.handshake(ctx, true)
	if err == nil {
		conn.Fragile = true
	}
	return conn, err
}

// rejected reports whether err is a verdict on the credentials. NOAUTH is none if some were sent:
// that is how Valkey answers a HELLO that it does not know.
func (d *dialing) rejected(err error) bool {
	if Code(err) == "NOAUTH" {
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

// handshake opens one socket. A bare one carries no command but AUTH, SELECT and PING.
func (d *dialing) handshake(ctx context.Context, bare bool) (*Conn, error) {
	o := d.option
	c := &Conn{
		Addr:     o.InitAddress[0],
		probe:    []string{"PING"},
		sentinel: d.use == Sentinel,
		config:   d.config,
		inFlight: make(chan struct{}, maxInFlight),
	}
	c.tracking.requests = map[string]*trackingRequest{}
	var err error
	c.socket, err = d.config.openSocket(ctx, c.Addr, o.Dialer, o.TLSConfig)
	d.reached = err == nil
	if err != nil {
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
	o.Dialer.KeepAlive = -1
	o.ConnWriteTimeout = o.Dialer.Timeout + time.Second
	if d.use == Tracked {
		l := d.listener
		c.socket.replies.heard.Store(new(func(p *push) { announce(l, p) }))
	}
	if o.AuthCredentialsFn != nil {
		o.AuthCredentialsFn = d.renewing(c)
	}
	if bare {
		c.socket.skipHello = true
		o.AlwaysRESP2 = true
		o.ClientSetInfo = rueidis.DisableClientSetInfo
		o.Username = ""
		o.Password = ""
		o.AuthCredentialsFn = nil
		o.SelectDB = 0
		o.ClientName = ""
		o.ClientNoEvict = false
	}

	err = d.begin(ctx, c, &o, bare)
	if !stop() && !errors.Is(err, errCredentialsStuck) {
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
		line, err := c.socket.firstLine()
		switch text, refused := strings.CutPrefix(line, "-"); {
		case err != nil:
			return c.Explain(fmt.Errorf("no answer to PING; %s: %w", hangUpHint(o.TLSConfig), err))
		case refused && !strings.HasPrefix(text, "NOAUTH") && !strings.HasPrefix(text, "NOPERM"):
			return &ReplyError{Addr: c.Addr, Text: strings.TrimPrefix(text, "ERR ")}
		case !refused && !strings.HasPrefix(line, "+"):
			return c.Explain(errors.New("the server does not speak the Redis protocol"))
		}
	}
	c.client, err = rueidis.NewClient(*o)
	if err != nil {
		return c.Explain(err)
	}
	if bare {
		return d.logIn(ctx, c)
	}
	return c.identify(ctx, d.protocol(), d.use == Tracked && !o.AlwaysRESP2 && !d.config.option.DisableCache)
}

func (d *dialing) logIn(ctx context.Context, c *Conn) error {
	o := &d.option
	user, password := o.Username, o.Password
	if o.AuthCredentialsFn != nil {
		credentials, err := d.credentials(c)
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
		if err := c.Ask(ctx, command...).Error(); err != nil {
			return c.Explain(err)
		}
	}
	_, err := c.Probe(ctx)
	return err
}
