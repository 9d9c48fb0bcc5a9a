package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
)

// Some of the workload's callers bring an input that is in no key: a user, or a transaction of their own.
// Loaders find it in the context, and handlers in a header.
type (
	userKey        struct{}
	transactionKey struct{}

	transaction struct{ name string }
)

var credentialHeaders = []string{"Authorization", "Cookie", "X-Auth-Token", "X-Branch-Office"}

func withCaller(ctx context.Context, r *rand.Rand) (_ context.Context, caller string) {
	if r.IntN(3) == 0 {
		tx := &transaction{fmt.Sprint("transaction=", r.Uint32())}
		return context.WithValue(ctx, transactionKey{}, tx), tx.name
	}
	user := fmt.Sprint("user=", r.IntN(2*len(credentialHeaders)))
	return context.WithValue(ctx, userKey{}, user), user
}

func callerIn(ctx context.Context) string {
	if tx, ok := ctx.Value(transactionKey{}).(*transaction); ok {
		return tx.name
	}
	user, _ := ctx.Value(userKey{}).(string)
	return user
}

// addCredential puts the caller in a header, which several callers share.
func addCredential(r *http.Request) {
	if caller := callerIn(r.Context()); caller != "" {
		r.Header.Set(credentialHeaders[int(caller[len(caller)-1])%len(credentialHeaders)], caller)
	}
}

func credentialOf(r *http.Request) (caller string) {
	for _, name := range credentialHeaders {
		caller += r.Header.Get(name)
	}
	return caller
}
