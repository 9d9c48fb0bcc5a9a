package httpcache

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace"
)

const (
	defaultMaxResponseBytes = 4 << 20
	defaultMaxVariants      = 32
)

// Options configure a [Middleware] or a [Transport]. Only Name is required.
type Options struct {
	// Name is the middleware's segment in keys, and its entity in statistics, as [cache.Spec.Name].
	Name string

	// Version is for a change in what the handlers write. Raising it gives the middleware new keys.
	Version int

	// VersionNote says why Version was last raised. It appears in the manifest only.
	VersionNote string

	// TTL is how long a response that states no freshness stays fresh. 0 caches responses only as
	// their headers say. For a request with cookies or credentials it applies only under Public or
	// an Identity dimension.
	TTL time.Duration

	// Scope and Vary hold the dimensions of the key, as in [cache.Spec]. A request that lacks a
	// required one bypasses the cache.
	Scope, Vary []*keyspace.Dimension

	// Public says that everyone who gets as far as the middleware, with the same Scope and Vary values,
	// may have the same response. Cookies and credentials then do not keep a request from the cache.
	// It publishes nothing: it adds no header, and authentication outside the middleware still runs.
	//
	// An API whose responses are the same for all users of a tenant puts the tenant in Scope, sets it
	// from what authentication has verified, and sets Public. If responses differ by user or role, put
	// that in an Identity dimension instead. A response that is private or sets a cookie is still not
	// stored. A Transport refuses Public.
	Public bool

	// CredentialHeaders names request headers that say who asks, beyond those whose names show it, such
	// as Authorization, X-API-Key, X-Auth-Token or X-User-Id. A name that ends in * is a prefix.
	CredentialHeaders []string

	// UnkeyedHeaders names request headers that do not affect a response. Where a response states no
	// lifetime of its own, any other header makes a variant, unless it is known to be harmless, as
	// User-Agent and tracing headers are, or a binder has put it in the key. Under Public, only Accept
	// and Accept-Language do.
	//
	// A name that ends in * is a prefix. A whole name also excuses a header that only looks like a
	// credential. The handler still sees them all. Changing the list gives the middleware new keys.
	UnkeyedHeaders []string

	// KeepQuery, if not empty, names the only query parameters that the key holds. DropQuery names
	// those that it leaves out. A name that ends in * is a prefix, as in "utm_*". The handler of a
	// GET or HEAD sees only the parameters that the key holds.
	KeepQuery, DropQuery []string

	// IgnoreCookies names cookies that do not affect a response, such as "_ga*". They are taken out of
	// every request, so the handler never sees them, and they do not keep a request from the cache.
	// A name that ends in * is a prefix.
	IgnoreCookies []string

	// ReadOnlyPaths names the paths at which a POST or other unsafe request changes nothing, and so
	// purges nothing, such as "/graphql". A path that ends in * is a prefix.
	ReadOnlyPaths []string

	// MaxHeuristicTTL, if positive, turns on heuristic freshness and limits it: where TTL is 0, a
	// response that states no freshness is fresh for a tenth of the time since its Last-Modified.
	// It never applies to a request with cookies or credentials.
	MaxHeuristicTTL time.Duration

	// IgnoreClientNoCache ignores the request directives by which a client can force a load:
	// no-cache, no-store, max-age, min-fresh and Pragma.
	IgnoreClientNoCache bool

	// StaleWhileRevalidate is how long after it expires a response is still served at once, while
	// the handler refreshes it. An invalidated response never is. A response's own directives outrank it.
	StaleWhileRevalidate time.Duration

	// StaleIfError is how long after it expires a response stands in for a 500, 502, 503 or 504.
	// An invalidated response never does, with the one exception of [cache.Spec.StaleIfError].
	// A response's own directives outrank it.
	StaleIfError time.Duration

	// BackgroundRefresh lets a refresh call the handler after its request has ended. Without it, the
	// request that starts a refresh gets its stale response at once, but stays open until the refresh ends.
	// [cache.Config.Verify] needs it too, since that checks a hit after its request has ended.
	//
	// Set it only if nothing outside the middleware reuses what the handler reads of a request. Inside
	// chi, gin, echo and fiber, which do, and inside [http.TimeoutHandler], which hides them, it is
	// ignored. A Transport always refreshes in the background.
	BackgroundRefresh bool

	// LoadTimeout limits a request's wait for another's handler, after which it runs its own, and
	// limits a refresh. The default is 30 seconds.
	LoadTimeout time.Duration

	// MaxConcurrentLoads, if positive, limits the misses whose handlers run at once on this
	// instance. Others wait their turn. Bypasses, event streams and hijacked connections do not
	// count, and a handler gives up its turn after LoadTimeout, or when its client is slow.
	MaxConcurrentLoads int

	// StoreOnSecondUse stores a URL's response only when this instance is asked for it again.
	StoreOnSecondUse bool

	// MaxNewKeysPerSecond, if positive, limits how many new keys this instance stores each second.
	MaxNewKeysPerSecond int

	// AlwaysCheck checks with the backend on every hit, so that another instance's invalidation
	// holds at once.
	AlwaysCheck bool

	// NoVerify leaves these responses out of [cache.Config.Verify] and of the comparisons of
	// [cache.ModeShadow], for pages that change by themselves or calls that have a price.
	NoVerify bool

	// MaxResponseBytes limits a stored body. A larger one passes through. The default is 4 MiB.
	// [cache.Config.MaxValueBytes] applies too.
	MaxResponseBytes int

	// MaxBytesInFlight limits the memory of bodies over 64 KiB that are being copied for the cache, or
	// sent from it, at one time. Beyond it, responses come from the handler and pass through unstored.
	// The default is [cache.Config.LocalBytes], and at least twice MaxResponseBytes.
	MaxBytesInFlight int64

	// MaxVariants limits the responses that one URL has by its requests' headers.
	// Beyond it they replace each other. The default is 32.
	MaxVariants int
}

// validate checks the options that the engine does not, fills in defaults, and copies the lists.
func (o *Options) validate(localBytes int64) error {
	if err := instance.CheckDuration("MaxHeuristicTTL", o.MaxHeuristicTTL); err != nil {
		return err
	}
	sizes := map[string]int64{
		"MaxResponseBytes": int64(o.MaxResponseBytes),
		"MaxBytesInFlight": o.MaxBytesInFlight,
		"MaxVariants":      int64(o.MaxVariants),
	}
	for field, size := range sizes {
		if size < 0 {
			return fmt.Errorf("field %s is %d; it may not be negative", field, size)
		}
	}
	o.MaxResponseBytes = cmp.Or(o.MaxResponseBytes, defaultMaxResponseBytes)
	o.MaxBytesInFlight = cmp.Or(o.MaxBytesInFlight, max(localBytes, 2*int64(o.MaxResponseBytes)))
	o.MaxVariants = cmp.Or(o.MaxVariants, defaultMaxVariants)
	o.Scope, o.Vary = slices.Clone(o.Scope), slices.Clone(o.Vary)

	return errors.Join(
		cleanPatterns(&o.KeepQuery, "KeepQuery", "a parameter's name", "utm_*"),
		cleanPatterns(&o.DropQuery, "DropQuery", "a parameter's name", "utm_*"),
		cleanPatterns(&o.IgnoreCookies, "IgnoreCookies", "a cookie's name", "_ga*"),
		cleanPatterns(&o.ReadOnlyPaths, "ReadOnlyPaths", "a path", "/query/*"),
	)
}

// cleanPatterns replaces a list of names and prefixes with a trimmed copy.
func cleanPatterns(list *[]string, field, what, example string) error {
	var patterns []string
	for _, p := range *list {
		p = strings.TrimSpace(p)
		relative := example[0] == '/' && p != "*" && !strings.HasPrefix(p, "/")
		if p == "" || relative || strings.Contains(strings.TrimSuffix(p, "*"), "*") {
			return fmt.Errorf("field %s holds %q; give %s, or a prefix and a final *, as in %q", field, p, what, example)
		}
		patterns = append(patterns, p)
	}
	*list = patterns
	return nil
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, wild := strings.CutSuffix(pattern, "*")
		return name == pattern || wild && strings.HasPrefix(name, prefix)
	})
}
