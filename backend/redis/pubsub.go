package redis

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/redisconn"
)

// Where the server does not push, backends tell each other of deleted generations through pub/sub.
// A message can be lost, so it is only a short cut, and no key counts as watched.
//
// The channel is "<service>:gen:deleted". A message is the sender's random name and then the keys,
// with spaces between them. Releases must agree on both.
const (
	channelSuffix  = "deleted"
	keysPerMessage = 512

	firstSubscription = 50 * time.Millisecond  // how long the first Watch waits for it
	resubscribeAfter  = 250 * time.Millisecond // the end of a subscription
	retryRefusedAfter = time.Minute
)

// generationPrefix returns "<service>:gen:" if key is one of a cache's generations, and otherwise "".
func generationPrefix(key string) string {
	const segment = ":gen:"
	if i := strings.IndexByte(key, ':'); i > 0 && strings.HasPrefix(key[i:], segment) {
		return key[:i+len(segment)]
	}
	return ""
}

// wantsPubSub reports whether pub/sub should stand in for pushes on c, a connection to a primary.
func (b *Backend) wantsPubSub(c *redisconn.Conn) bool {
	return !c.Fragile && (!c.CanPush || b.topology.Load().Blind)
}

// publish announces the generations that ops have deleted. It follows the deletes' replies, since
// behind a proxy a message could overtake a delete, and its hearer would read the old value again.
func (x *exchange) publish(ctx context.Context, ops []backend.Op) {
	deleted := map[string][]string{}
	for i := range ops {
		op := &ops[i]
		if prefix := generationPrefix(op.Key); op.Kind == backend.Delete && op.Err == nil && prefix != "" {
			deleted[prefix] = append(deleted[prefix], op.Key)
		}
	}
	for prefix, keys := range deleted {
		for chunk := range slices.Chunk(keys, keysPerMessage) {
			message := x.node.b.sender + " " + strings.Join(chunk, " ")
			err := x.conn.Ask(ctx, "PUBLISH", prefix+channelSuffix, message).Error()
			if err == nil {
				continue
			}
			err = x.conn.Explain(err)
			if redisconn.Unsupported(err) || redisconn.Code(err) == "NOPERM" || x.conn.Ended() {
				x.node.b.noPublishUntil.Store(new(time.Now().Add(retryRefusedAfter)))
			}
			return
		}
	}
}

func (b *Backend) mayPublish() bool {
	until := b.noPublishUntil.Load()
	return until == nil || time.Now().After(*until)
}

// subscribe starts to listen for deletes under prefix, if the backend does not yet.
func (b *Backend) subscribe(ctx context.Context, prefix string) {
	if _, already := b.subscribed.LoadOrStore(prefix, true); already {
		return
	}
	tried := make(chan struct{})
	b.mu.Lock()
	if b.ctx.Err() == nil {
		b.workers.Go(func() { b.keepListening(prefix, sync.OnceFunc(func() { close(tried) })) })
	}
	b.mu.Unlock()
	select {
	case <-tried:
	case <-time.After(firstSubscription):
	case <-ctx.Done():
	}
}

// keepListening holds a subscription until Close. It calls tried when the first has begun or failed.
func (b *Backend) keepListening(prefix string, tried func()) {
	begun := tried
	for {
		wait := resubscribeAfter
		if redisconn.Code(b.listen(prefix, begun)) != "" {
			wait = retryRefusedAfter
		}
		tried()
		begun = b.listeners.Lost // messages may have been missed meanwhile
		select {
		case <-time.After(wait):
		case <-b.ctx.Done():
			return
		}
	}
}

// listen subscribes on a primary, for as long as the main connection to that lasts. In a cluster
// any primary will do. It returns an error only from the subscription itself.
func (b *Backend) listen(prefix string, begun func()) error {
	var main *redisconn.Conn
	b.mu.Lock()
	for _, n := range b.nodes {
		if n.healthy() && b.wantsPubSub(n.conn.Load()) {
			main = n.conn.Load()
		}
	}
	b.mu.Unlock()
	if main == nil {
		return nil
	}
	c, err := b.config.Dial(b.ctx, main.Addr, redisconn.Plain, nil)
	if err != nil {
		return nil
	}
	defer c.Close()
	defer context.AfterFunc(main.Context(), c.Abort)()
	return c.Subscribe(b.ctx, prefix+channelSuffix, begun, func(message string) {
		if sender, keys, _ := strings.Cut(message, " "); sender != b.sender {
			for key := range strings.FieldsSeq(keys) {
				b.listeners.Changed(key)
			}
		}
	})
}
