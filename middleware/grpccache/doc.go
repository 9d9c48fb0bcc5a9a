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
// A hit skips everything after the interceptor, so put it last in the chain. A reply is not stored
// if what comes after reads the call's metadata or peer, unless authentication has set an Identity
// dimension of the key.
package grpccache
