package grpccache

import (
	"crypto/rand"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"weak"

	"google.golang.org/grpc"
)

// A connection adds to each call, after the interceptor has seen it, and gRPC has no way to ask what. So this
// file reads the dial options by reflection. Only a connection that it can show to be anonymous shares its replies.
// If gRPC renames a field, that costs hits, and no reply goes astray.

// A connection is what a key needs to know of a *grpc.ClientConn, beyond its target.
type connection struct {
	authority   string // given to grpc.WithAuthority
	credentials string // what may tell the server who is calling, in words; "" if nothing
	id          string // no other connection has it, in any process
}

// connections holds a *connection for each weak.Pointer[grpc.ClientConn].
var connections sync.Map

func connectionOf(cc *grpc.ClientConn) *connection {
	key := weak.Make(cc)
	known, ok := connections.Load(key)
	if !ok {
		options := field(reflect.ValueOf(cc), "dopts")
		known, _ = connections.LoadOrStore(key, &connection{
			authority: field(options, "authority").String(), credentials: credentialsIn(options), id: rand.Text(),
		})
		runtime.AddCleanup(cc, connections.Delete, any(key))
	}
	return known.(*connection)
}

// credentialsIn names the dial option that may identify the caller, or returns "".
func credentialsIn(options reflect.Value) string {
	last := field(options, "unaryInt")
	if chain := field(options, "chainUnaryInts"); chain.Kind() == reflect.Slice && chain.Len() > 0 {
		last = chain.Index(chain.Len() - 1)
	}
	transport := field(options, "copts.TransportCredentials")
	switch {
	case !isZero(field(options, "copts.PerRPCCredentials")), !isZero(field(options, "copts.CredsBundle")):
		return "a connection with per-RPC credentials"
	case !isInsecure(transport) && !isAnonymousTLS(transport):
		return "a connection that may have a client certificate"
	case last.Kind() != reflect.Func || last.Pointer() != reflect.ValueOf(new(Interceptors).UnaryClient()).Pointer():
		return "a connection with an interceptor after the cache's, which may add credentials"
	}
	return ""
}

func isInsecure(transport reflect.Value) bool {
	return packageOf(transport) == "google.golang.org/grpc/credentials/insecure"
}

func isAnonymousTLS(transport reflect.Value) bool {
	return packageOf(transport) == "google.golang.org/grpc/credentials" &&
		isZero(field(transport, "config.Certificates")) && isZero(field(transport, "config.GetClientCertificate"))
}

func packageOf(v reflect.Value) string {
	v = indirect(v)
	if !v.IsValid() {
		return ""
	}
	return v.Type().PkgPath()
}

// field follows a dotted path of field names. If it leads nowhere, the result is not valid.
func field(v reflect.Value, path string) reflect.Value {
	for name := range strings.SplitSeq(path, ".") {
		v = indirect(v)
		if v.Kind() != reflect.Struct {
			return reflect.Value{}
		}
		v = v.FieldByName(name)
	}
	return v
}

func indirect(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return v
}

func isZero(v reflect.Value) bool { return v.IsValid() && v.IsZero() }
