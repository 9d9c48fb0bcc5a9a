// Package grpccache caches gRPC replies: unary calls on a server or a client, and server streams.
//
// Each method opts in through [Options]. Its key is a digest of the request, with the method's dimensions, and its
// version comes from the descriptors of request and reply. A hit replays the messages and the metadata that the
// handler gave. Equal calls that miss together run the handler once, over all instances.
//
// A handler is a loader: entries that it reads through its context become dependencies of the reply, and it may
// call [cache.Tag] and [cache.SetTTL].
//
// # On a server
//
// A hit skips everything after the interceptor, so put it last in the chain. A reply is not stored if what comes
// after reads the call's metadata, its peer, or another context value that the key lacks. To use an entry of the
// metadata, bind it to a dimension with [BindIncoming], and read that.
//
// With an Identity dimension that authentication has set, a handler may read them, since its reply is that caller's
// alone. The key then holds the metadata too, but for the credentials and ":authority". If the handler reads
// metadata, its reply serves only calls with the same credentials. The key holds all the metadata
// if cache.Config.UnkeyedContextValues lists that, or if the From of an Identity dimension reads it. A handler runs
// on its caller's goroutine and under its deadline, so a panic reaches the recovery interceptor. If all callers
// give up before it finishes, the cache is never filled, unless the method has OutliveCaller.
// grpc.SetSendCompressor and grpc.ClientSupportedCompressors need gRPC's own stream. They return an error in a
// background refresh, under OutliveCaller, and while an expired reply could stand in under StaleIfError.
//
// A hit replays the handler's choice of compressor too, but nothing that outer interceptors set. When a server
// obeys a caller's request for a bypass, the handler runs under [cache.Bypass].
//
// # On a client
//
// A client cannot see what the server reads, so its key holds the connection's target and the call's metadata.
// Credentials keep replies apart as follows, unless the method has IgnoreCredentials, or an Identity dimension that
// no [Binding] sets:
//
//   - A call with a token in its metadata shares with calls that have the same token. If that is a password, or
//     under 20 bytes, other instances share too only if they have a [cache.Encryption] with an IDKey.
//   - A connection with per-RPC credentials, a client certificate, or an interceptor after the cache's, shares with
//     no other connection.
//   - A call with the option grpc.PerRPCCredentials is not cached.
//
// A server's invalidations reach a client only if both use one Service on one backend. On a miss, the deadline that
// the server sees is LoadTimeout. Each caller returns by its own deadline, and may then reuse its request and
// metadata. grpc.MaxCallRecvMsgSize works on a hit, and grpc.Peer stays empty.
//
// # Errors
//
// Errors keep their code and details. None is stored, except NotFound under NotFoundTTL. Calls that wait for an
// equal one get its error too, unless that is about its caller: Unauthenticated, PermissionDenied and
// ResourceExhausted, and on a server DeadlineExceeded and Canceled.
//
// For a stream, an expired reply stands in only if the stream fails before it has sent anything. Verification
// compares the replies or the status, but no metadata.
//
// A call bypasses the cache, which is logged, if it lacks a required dimension, repeats bound metadata with
// different values, or is not a protobuf message of the method's type. So does a stream whose content type names
// another codec, and any call after the cache is closed.
//
// # Equal requests
//
// The order of a map's entries does not count, even inside up to 64 nested Anys. It does count in an unknown field,
// or in an Any whose type is not in the registry, so such requests may get an entry each. A change to an extension,
// or to the contents of an Any, does not show in the descriptors, so raise Version for it.
//
// Invalidating a request also covers those that differ only in the order of a repeated field, or in fields set to
// zero. A request with one more field set is another request, unless every running build has that field in
// IgnoreFields.
package grpccache
