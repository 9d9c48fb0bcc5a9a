// Package httpcache is an HTTP cache on the read path of a [cache.Cache]: a [Middleware] for the requests
// that a service answers, and a [Transport] for the calls that it makes.
//
// A response is an entry like any other. It is kept in both tiers, requests that miss together run
// the handler once, and it is purged on every instance when a record that its handler read through
// the request's context is invalidated. [cache.Tag] and [cache.SetTTL] work in handlers.
//
// The key holds the scheme, Host, path and query, what forwarding headers such as X-Forwarded-Proto say
// of those, and the dimensions in [Options]. Instances share a response only if their clients send the
// same Host, port included.
//
// It follows RFC 9111, with RFC 5861 for stale responses, RFC 9211 for Cache-Status and RFC 9213
// for CDN-Cache-Control. A response that is private or sets a cookie goes to its own client only,
// and whether a request with credentials or cookies may take a response is decided for each request.
//
// Where a response states no lifetime, the request's other headers make variants: see [Options.UnkeyedHeaders].
//
// A hit skips the wrapped handler, so a check that must run for every request goes before the middleware.
// So do the binders, such as [BindHeader], which set the dimensions of the key.
package httpcache
