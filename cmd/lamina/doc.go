// Lamina is the operator's tool for caches in Redis. It explains a key, invalidates, audits the keyspace, frees
// memory and runs a caching proxy. Run "lamina help" for the commands; docs/operating.md is the manual.
//
// # Explain
//
// A key holds only one digest for the generations of its service, entity and scopes. So explain names one of those
// that is missing, but cannot tell which was replaced. --value prints the value as JSON. A msgpack struct is an
// array, in the order of the manifest's "field" lines, and a protobuf message is a list of field numbers and
// values. Anything else is shown as text or hex. The tool never takes encryption keys, so it cannot look inside an
// encrypted entry. Explain exits 0 whatever the key's status.
//
// # Invalidate
//
// Give a record one --scope for each of its entity's scopes, in any order. For a Secret scope, give the plain
// value, which Redis then sees, or else its digest with --escaped. Write a byte array in lower-case hex, a text
// marshaler such as a UUID as its text, and struct{} as an empty argument. A UUID with hyphens, in either case,
// also names a [16]byte. A struct id's text also invalidates a string id that is spelled the same. The command
// warns if a target matched nothing, which may be a typo. After a failure nothing stays queued, so run it again.
//
// # Audit and evict
//
// Both commands SCAN each primary, and need MEMORY USAGE and PTTL. Audit also needs GET, and evict needs UNLINK.
// Neither reads an entry, so they do not change which entries Redis evicts. After Ctrl-C, a lost server, a moved
// slot or --limit keys, they print the result so far, marked as partial. Evict cannot tell whether a version is
// still in use.
//
// An audit follows up to 1,000 dimensions, and estimates the number of values beyond 4,096. A list that outgrows
// 20,000 rows loses its smaller half, but totals stay exact.
//
// # Proxy
//
// The upstream gets the path and query byte for byte, and may answer while it still reads a request. A client has
// 10 s to send a request's header, and a connection that is idle for 2 min is closed. After --upstream-timeout the
// client gets a 504. A renewed TLS certificate is in use within 10 s. In the environment, commas separate the items
// of a list.
//
// Without --service, proxies share purges, but share responses only if their upstream is the same. A name such as
// "localhost" or "app" counts as another upstream on each machine.
//
// On a connection from a --trusted-proxy, the upstream gets the balancer's forwarding headers, with its address
// added to X-Forwarded-For. A missing X-Forwarded-Host or -Proto is filled in, from Forwarded if possible. On any
// other, it gets the proxy's own X-Forwarded-For, -Host and -Proto, and no Forwarded. If the flag is given,
// X-Real-IP and every other X-Forwarded- header are then removed too.
//
// Where Location, Content-Location, Link or Refresh names the upstream, the proxy puts the scheme and host that the
// client asked for. It removes a cookie's Domain that names the upstream. If --upstream has a path, the proxy takes
// that off the front of those URLs and of a cookie's Path, and refuses a request with a ".." segment.
//
// /healthz gives 503 once the proxy is shutting down. It stays 200 while Redis is down, since the upstream still
// answers. The heap grows by half between collections, unless GOGC says otherwise.
package main
