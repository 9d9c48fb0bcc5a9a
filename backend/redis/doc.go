// Package redis is the backend for Redis and Valkey: one server, a Cluster, or a primary found through Sentinel.
// Give the result of [Open] to cache.Config.Backend; the cache closes it.
//
// It keeps one pipelined connection to each primary, with client tracking on, so the server announces changes to
// watched keys. Large values travel on other connections. A server that cannot track, such as a proxy, is detected;
// if it has pub/sub, that carries invalidations, though with no guarantee. Connections are made in the background,
// and no call outlasts its context. The oldest supported server is Redis 6.2. docs/redis.md has the settings and
// permissions needed.
//
// # URLs
//
// [Open] shows the usual forms. "rediss+sentinel://" adds TLS to sentinels and servers, "valkey://" and
// "valkeys://" work too, and so do "host:6379" and "host:6380,password=secret,ssl=True", as providers print them.
// The user, password, port and database are optional. In a password, write "/" as %2F, "?" as %3F and "%" as %25;
// in a parameter, also "&" as %26. No error shows a password. Several hosts that are neither cluster nodes nor
// sentinels are refused, since instances could pick different ones. These are the parameters:
//
//   - addr is one more host, and may be repeated.
//   - db, username and password are as in the URL's other parts.
//   - master_set is the primary's name, and makes the hosts of a redis:// URL sentinels.
//   - sentinel_username and sentinel_password are for the sentinels. The credentials before the "@" are for the
//     servers.
//   - client_name is the name in CLIENT LIST.
//   - dial_timeout limits one attempt to connect and log in. The default is 5s.
//   - protocol=2 uses RESP2, and client_cache=0 does not ask for tracking. Either turns tracking off.
//   - tracking=keys tracks the keys that are read, in place of a prefix.
//   - tls turns TLS on, tls_server_name is the name that the server must prove, and skip_verify accepts any
//     certificate.
//   - tls_ca_file, tls_cert_file and tls_key_file are PEM files: the roots to trust, and a client certificate,
//     which is read again for each connection.
//
// Other clients' names for these work too. Their other parameters, such as pool_size or read_timeout, are ignored,
// unless one is named like a credential, a primary or a TLS setting. Without tls_server_name, a server must prove
// the host name that was dialed. A node that a cluster or sentinel announces by IP address must prove that address,
// or the name of the URL's first host.
//
// # Options of rueidis
//
// These fields of [Options].Client are used: InitAddress, Username, Password, AuthCredentialsFn, TLSConfig, Dialer,
// DialCtxFn, DialFn, SelectDB, ClientName, ClientSetInfo, ClientNoEvict, AlwaysRESP2, DisableCache, MaxFlushDelay,
// larger buffer sizes, and the name, credentials, dialer and TLS under Sentinel. The others could let an
// invalidated value come back.
//
// Set RefreshAfter in the credentials to have a token renewed. If a renewal fails, the connection stays, and it is
// tried again after 0.25 s, doubling to 8 s.
//
// # Cluster and Sentinel
//
// Keys carry no hash tags, so they spread over all slots, and no tenant makes a hot slot. A batch goes to its nodes
// in parallel, and follows MOVED and ASK. Expect more reads during resharding. If CLUSTER SLOTS is refused, slots
// are learnt from redirects, and the cluster counts as a server that cannot push.
//
// Sentinels that the URL does not list are not discovered. If the sentinels disagree, the backend follows the one
// that knows of the latest failover. If none answers within 140 ms, the known primary stays in use.
//
// # Connections
//
// The connection to each primary takes about 165 KiB. Concurrent callers share its round trips, and outside a
// cluster their reads share one MGET. Where GETRANGE and MGET are refused, the backend uses GET. It sends no
// script, transaction, or command that spans cluster slots. To a proxy such as twemproxy it sends only AUTH, PING
// and single-key commands. It knows one by its hanging up at HELLO or INFO, and checks that again on a spare
// connection, ever less often, down to once an hour. Up to three more connections are opened on demand:
//
//   - Two carry values of 128 KiB or more, so that those hold up neither small values nor invalidations. An entity
//     whose first 16 values were small is read as small, so its first large one may hold others up. A value over
//     the server's proto-max-bulk-len fails alone, and is logged.
//   - One serves reads that come one at a time, over 128 a second. It needs INFO, is not used with tracking=keys,
//     and is closed when they stop.
//
// After a flush, a lost connection, a change of primary or a moved slot, an instance may have missed pushes, so it
// checks its local copies again. When a connection has been silent for half a second, the backend dials another,
// and keeps whichever answers. So a network that heals is in use again within about a second.
//
// The backend never reads from a replica, which may serve old data. It dials the address again until it leads to a
// primary, which suits managed endpoints that fail over by DNS. If a server has no HELLO, the backend may not
// notice that it is a replica until a write is refused.
//
// An idle instance sends only its heartbeats, about one a second. Each heartbeat sends:
//
//   - HELLO, or else PING, to each primary;
//   - INFO to each primary that has a replica or a memory limit, and to the others every 10 s;
//   - without INFO, a read and a write of 32 counters, or of one on each node of a cluster;
//   - one question to each sentinel, or CLUSTER SLOTS to up to three nodes;
//   - one read to a lone server, while there are local entries, since SWAPDB sends no push.
//
// Local hits never reach Redis, so their generations would look idle to its eviction. On a server that is 70% full,
// each instance therefore reads them every few seconds.
package redis
