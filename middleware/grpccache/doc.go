// Package grpccache caches gRPC replies: unary calls on a server or a client, and server streams.
//
// Each method opts in through [Options]. Its key is a digest of the request, with the method's
// dimensions, and its version comes from the descriptors of request and reply. A hit replays the
// messages and the metadata that the handler gave. Equal calls that miss together run the handler
// once, over all instances.
//
// A handler is a loader: entries that it reads through its context become dependencies of the
// reply, and it may call [cache.Tag] and [cache.SetTTL].
//
// # On a server
//
// A hit skips everything after the interceptor, so put it last in the chain. A reply is not stored if
// what comes after reads the call's metadata, its peer, or another context value that the key lacks.
// To use an entry of the metadata, bind it to a dimension with [BindIncoming], and read that.
//
// With an Identity dimension that authentication has set, a handler may read them, since its reply is
// that caller's alone. The key then holds the metadata too, but for the credentials and ":authority".
// It holds all the metadata if cache.Config.UnkeyedContextValues lists that, or if a dimension's From reads it.
//
// # On a client
//
// A client cannot see what the server reads, so its key holds the connection's target and the call's
// metadata. Credentials keep replies apart as follows, unless the method has IgnoreCredentials, or an
// Identity dimension that no [Binding] sets:
//
//   - A call with a token in its metadata shares with calls that have the same token.
//   - A connection with per-RPC credentials, a client certificate, or an interceptor after the cache's,
//     shares with no other connection.
//   - A call with the option grpc.PerRPCCredentials is not cached.
//
// A server's invalidations reach a client only if both use one Service on one backend.
//
// # Errors
//
// Errors keep their code and details. None is stored, except NotFound under NotFoundTTL. Calls that wait
// for an equal one get its error too, unless that is about its caller: Unauthenticated, PermissionDenied
// and ResourceExhausted, and on a server DeadlineExceeded and Canceled.
package grpccache
