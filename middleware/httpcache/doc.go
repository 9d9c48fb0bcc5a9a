// Package httpcache is an HTTP cache on the read path of a [cache.Cache]: a [Middleware] for the requests that a
// service answers, and a [Transport] for the calls that it makes.
//
// A response is an entry like any other. It is kept in both tiers, requests that miss together run the handler
// once, and it is purged on every instance when a record that its handler read through the request's context is
// invalidated. [cache.Tag] and [cache.SetTTL] work in handlers.
//
// The key holds the scheme, Host, path and query, what forwarding headers such as X-Forwarded-Proto say of those,
// and the dimensions in [Options]. Instances share a response only if their clients send the same Host, port
// included.
//
// It follows RFC 9111, with RFC 5861 for stale responses, RFC 9211 for Cache-Status and RFC 9213 for
// CDN-Cache-Control. A response that is private or sets a cookie goes to its own client only, and whether a request
// with credentials or cookies may take a response is decided for each request.
//
// Where a response states no lifetime, the request's other headers make variants: see [Options.UnkeyedHeaders].
//
// A hit skips the wrapped handler, so a check that must run for every request goes before the middleware. So do the
// binders, such as [BindHeader], which set the dimensions of the key.
//
// # Lifetimes
//
// The first of these that applies gives a response its lifetime. A malformed lifetime counts as 0, and a page never
// outlives an entry that it read.
//
//   - CDN-Cache-Control, else s-maxage, max-age or Expires, for any status that can be stored. [cache.SetTTL] can
//     only shorten it.
//   - cache.SetTTL, if it is called before the header is written, else [Options].TTL. These apply to 200, 203, 204,
//     300, 301, 308, 404, 405, 410 and 414.
//   - A tenth of the time since Last-Modified, up to [Options].MaxHeuristicTTL. That applies to the same statuses,
//     to 501, and to any response that says public.
//
// Only what the wrapped handler wrote is stored. Its header fields replace those of outer middleware, but are added
// to Vary, Set-Cookie, Link, Server-Timing, Via, Cache-Status, Trailer and Content-Security-Policy.
//
// # Credentials
//
// Credentials are a client certificate, the CredentialHeaders, and any header or query parameter that is named like
// one, such as Authorization, X-API-Key, X-User-Id or access_token. Keys and entries hold at most a digest of them.
// That is keyed under the IDKey of a [cache.Encryption]. Without one, each process keys the digests of credentials
// that could be guessed, so instances do not share the responses that those keep apart. Such credentials include
// Basic or Digest authentication or something named like a password, or else have no value of 20 bytes or more.
//
// Without Public or an Identity dimension, a request with cookies or credentials stores or receives only two kinds
// of response:
//
//   - One with s-maxage, or with public beside a lifetime, is shared with everyone.
//   - One with a lifetime, and a Vary that names all the request's cookie and credential headers, is shared among
//     requests with the same values. For Authorization it also needs must-revalidate.
//
// Adding or removing Public or an Identity gives the middleware new keys. Without an Identity, a response is not
// stored if its handler sets a dimension itself, for a request with cookies, credentials or a header that the key
// lacks.
//
// # Why a response is not stored
//
// Cache-Status gives the reason as its detail. A reason that arises after the header was sent, such as a purge
// during the handler, shows only in the metrics.
//
//   - private, no-store: the response says so, and no option overrides that. By the RFCs, a lifetime in
//     CDN-Cache-Control or beside must-understand overrides no-store.
//   - set-cookie: it sets a cookie. With a lifetime and no-cache="Set-Cookie", it is stored without that field.
//   - credentials: it is not allowed for a request with these cookies or credentials.
//   - no-freshness, expired: it has no lifetime, or has used it up and has no ETag or Last-Modified.
//   - status: it is a 101, 304, 412, 416, 428, 429, 431 or 511, or a 206 that is not stored as a part.
//   - vary, stream, trailers: it has "Vary: *", is an event stream or multipart/x-mixed-replace, or has trailers.
//   - too-large: its body or its header is over the limit.
//   - unwritten: it was never written, so an outer layer may still write an error, as echo does. For an empty page,
//     call WriteHeader.
//   - over-budget: MaxBytesInFlight was used up.
//   - undeclared-dimension, caller-context: its handler read or set a dimension that is not in the key, or read
//     another value of its caller's context.
//   - inner-transport: the next transport added something to the call that the key lacks.
//   - handler: its handler called SetTTL(0), or read a result that may not be stored, or an entity whose mode is
//     not on.
//   - unverified, too-many-dependencies: the cache could not confirm its dependencies, or it has too many.
//   - not-admitted: StoreOnSecondUse or MaxNewKeysPerSecond turned it away.
//   - backend: the backend was down. This instance keeps it.
//
// From unverified on, requests that were waiting for the response still share it. For the other reasons, they run
// their own handlers. After eight responses in a row that could not be stored, failures aside, a URL's requests go
// straight to the handler, and look in the backend only every 2 s. The first that could be stored ends that, and
// shows as not-admitted.
//
// A response is not stored either if its handler panicked or began an error halfway, a write failed, the body is
// shorter than its Content-Length, or the client left before the end. If the client was the cause, one waiting
// request takes over.
//
// A request skips the cache (fwd=bypass) if it lacks a required dimension, runs under [cache.Bypass], or the mode
// is off. So does one with a body, Upgrade, no-store, If-Unmodified-Since, an If-Match for the handler's own ETag,
// a user in its URL, or a URL or headers over the limits. A HEAD that misses (head) stores nothing, nor does a
// request that waited for a handler that failed (retry). Methods other than GET and HEAD get fwd=method.
//
// # Variants
//
// URLs that differ at all, even in an escape or the order of parameters, never share an entry. Each set of values
// of the forwarding headers gets its own entry too. So a redirect to HTTPS is never served over HTTPS, and a forged
// header affects only clients that send the same. The client's address, as in X-Forwarded-For, is not in the key.
//
// A response that states its own lifetime is shared as its Vary says. For one that does not, Accept and
// Accept-Language make variants by the order of their choices, though all requests whose first choice is the
// response's type agree. Accept-Encoding counts as the set of common codings that it accepts. A response with a
// Content-Encoding always varies by it, and if the request did not name that coding, by its exact text. Each
// variant but the first costs one to four more lookups, and near MaxVariants they replace each other.
//
// # Purging
//
// The purge of a URL covers its other spellings: other escapes or parameter order, dot segments, doubled slashes,
// and the host's case, final dot, default port or Unicode form. It also covers requests that named the URL in
// X-Forwarded-Host, X-Forwarded-Prefix or Forwarded. Spaces separate the tags in a Surrogate-Key header. A word
// with commas, semicolons or quotes counts both whole and split at those.
//
// A POST, PUT, DELETE or other unsafe request purges its own URL if its status is under 400, or if its client has
// left. A successful one also purges the URLs on its host in Location and Content-Location. The client sees the
// status only after the purge. A response that is flushed or over 64 KiB is not held back, and purges both when it
// starts and when it ends. If the cache has a database watcher, the instance also catches up before and after the
// handler, whatever the status.
//
// # Validation and stale responses
//
// A response with an ETag or Last-Modified is kept for an hour after it expires. The next request reaches the
// handler as a conditional request, and a 304 renews the entry, but for its Content-Type. A client's no-cache,
// max-age, min-fresh, max-stale and only-if-cached are honoured. must-revalidate, proxy-revalidate and no-cache in
// a response forbid all stale responses, and s-maxage forbids those that only an option allows.
//
// Without BackgroundRefresh, the request that refreshes an expired response flushes that response and stays open.
// An HTTP/1.1 client does not wait, but its connection is closed. Over HTTP/2, or inside a wrapper that buffers or
// compresses, the client waits. If the refresh gives a response that cannot be stored, such as a 403 or a private
// one, the instance stops serving the expired one. After a 429 or a server error it goes on.
//
// Verification compares the status, the body, and Content-Type, Content-Language, Content-Disposition and Location.
// It skips a HEAD and a range. Without BackgroundRefresh, a Middleware is compared only in shadow mode.
//
// # Conditions, ranges and streams
//
// A hit has an Age header, and answers HEAD, Range, If-None-Match and If-Modified-Since. A 200 without an ETag gets
// one on its hits.
//
// On a miss, a GET with a condition or a range goes to the handler unchanged. If the answer is a 304, 206, 412 or
// 416, the client gets that. The handler then runs again for the whole page, to fill the cache, while the request
// stays open. This second run is skipped if the answer shows that the page cannot be stored, and for a minute after
// a second run that stored nothing. If the whole page cannot be stored, a 206 whose headers give a lifetime is
// stored as a part, which answers the same range again. A URL's first part also answers the ranges inside it,
// unless it has a Vary. Parts are never combined, revalidated or served stale.
//
// A miss reaches its client as it is written. Flush, Hijack, [http.ResponseController], 1xx responses, trailers and
// HTTP/2 work. A request waits for another's handler for LoadTimeout at most, at each variant that it looks up. If
// a slow client has blocked that handler for 500 ms in all, a waiting request takes over sooner. An entry counts
// once against MaxBytesInFlight, however many clients are receiving it.
//
// # Outbound calls
//
// A [Transport]'s keys hold paths and queries only as a digest, because APIs take secrets in both. With an Identity
// dimension it is a private cache, and ignores s-maxage and CDN-Cache-Control. Other headers then make variants
// even of a response with its own lifetime, since one token often serves many tenants. Without an Identity, it
// obeys a private or no-store in CDN-Cache-Control, but takes no lifetime from that field.
//
// If the next transport adds a header that is not harmless or a part of the URL, or changes the Host header, the
// response is not stored. An Identity dimension lifts this check, and then has to tell those accounts apart. It
// has to do that for a client certificate too, which no RoundTripper can see.
//
// A miss runs under its caller's context. A caller whose context ends gets that error, and a waiting call takes
// over. So to get a stale response when the upstream hangs, give the next transport a shorter limit, such as
// ResponseHeaderTimeout. An expired response also stands in for a body that breaks off. When a shared call fails,
// the calls that waited for it each try again, outside MaxConcurrentLoads. Headers such as X-RateLimit-Remaining
// are stored with the rest, so on a hit they are as old as its Age. A call with a Range is answered from a stored
// response, or else goes upstream and stores nothing.
//
// A loader that calls through a Transport keeps its own TTL if the response has no lifetime, or the call is not a
// GET or HEAD. Its result is not stored if the call bypasses the cache, or if the response may not or cannot be
// stored. An unsafe call purges its URL at once, even under [cache.Cache.Defer].
package httpcache
