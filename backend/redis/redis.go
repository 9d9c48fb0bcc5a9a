package redis

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/redisconn"
)

// Options hold the settings that a URL cannot. Where both give one, the URL wins.
type Options struct {
	// TLS configures the connections of a rediss:// URL. If nil, the system's roots are trusted.
	TLS *tls.Config

	// DialTimeout limits one attempt to connect and log in. It is not tied to any caller's
	// deadline. Zero means 5 seconds.
	DialTimeout time.Duration

	// Client supplies rueidis options: addresses (the URL may then be empty), credentials, TLS,
	// dialers, Sentinel, the database and the client's name. Those that would break the
	// contract of [backend.Pusher] are ignored, such as replica reads, retries, pooling and the
	// kind of tracking. It may be nil.
	Client *rueidis.ClientOption
}

// A Backend stores bytes in Redis. It implements [backend.Pusher].
type Backend struct {
	config    *redisconn.Config
	raceAfter time.Duration // defaultRaceAfter, except in tests
	listeners listeners
	topology  atomic.Pointer[topology] // nil until a sentinel or a seed has answered
	located   chan struct{}            // closed when there is a topology
	pinged    chan struct{}            // says that a Ping waits for a survey

	// A server or an ACL may lack these commands. The first refusal tells.
	noGetrange, noMget atomic.Bool
	noPublishUntil     atomic.Pointer[time.Time]

	sizes sizes

	sender     string   // names this backend in its pub/sub messages, so that it can skip them
	subscribed sync.Map // the prefixes whose channels it listens to

	epoch   atomic.Uint64 // see [backend.Replicated]
	hangUps atomic.Int32  // how many connections in a row have ended at INFO

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	// mu guards what follows and the state of every node. Lost is announced under it, in one step
	// with the change that calls for it.
	mu        sync.Mutex
	nodes     map[string]*node // the primaries, and the targets of redirects
	guides    map[string]*node // servers that are only asked who the primaries are
	replicas  []string         // of a cluster, to ask when its primaries do not answer
	next      *survey          // the survey that has yet to start
	surveying bool             // a goroutine is running surveys
	turn      int              // rotates the choice of whom to ask
}

var _ backend.Pusher = (*Backend)(nil)

var errClosed = errors.New("redis: the backend is closed")

// Open returns a Backend for the servers at url, and starts to connect. opts may be nil.
// It does not wait, and a server that is down is not an error.
//
//	redis://user:password@host:6379/0
//	rediss://host:6380
//	unix:///run/redis.sock
//	redis://node1:6379,node2:6379
//	redis+sentinel://:password@sentinel1:26379,sentinel2:26379/mymaster?sentinel_password=other
func Open(url string, opts *Options) (*Backend, error) { return open(url, opts, defaultRaceAfter) }

func open(url string, opts *Options, raceAfter time.Duration) (*Backend, error) {
	config, err := redisconn.Parse(url, cmp.Or(opts, &Options{}).base())
	if err != nil {
		return nil, err
	}
	b := &Backend{
		config: config, raceAfter: raceAfter, sender: rand.Text(),
		located: make(chan struct{}), pinged: make(chan struct{}, 1),
		nodes: map[string]*node{}, guides: map[string]*node{},
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())

	b.mu.Lock()
	defer b.mu.Unlock()
	if seeds := config.Seeds(); len(seeds) == 1 && !config.Sentinel() {
		b.adopt(redisconn.Single(seeds[0]))
	} else {
		b.requestSurvey()
	}
	return b, nil
}

func (o *Options) base() *rueidis.ClientOption {
	base := *cmp.Or(o.Client, &rueidis.ClientOption{})
	base.TLSConfig = cmp.Or(o.TLS, base.TLSConfig)
	base.Dialer.Timeout = cmp.Or(o.DialTimeout, base.Dialer.Timeout)
	return &base
}

// Close implements [backend.Backend]. It does not wait for a server.
func (b *Backend) Close() error {
	b.mu.Lock()
	b.cancel()
	for _, n := range b.nodes {
		n.retire()
	}
	for _, n := range b.guides {
		n.retire()
	}
	b.mu.Unlock()
	b.workers.Wait()
	return nil
}
