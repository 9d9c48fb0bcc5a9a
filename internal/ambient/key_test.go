package ambient

import "testing"

func TestWhichKeysAreHarmless(t *testing.T) {
	for name, want := range map[string]bool{
		"string(request_id)":   true,
		"string(X-Request-Id)": true,
		"app.requestIDKey":     true,
		"app.ctxKey(reqID)":    true,
		"app.correlationID":    true,
		"github.com/go-chi/chi/v5/middleware.ctxKeyRequestID(0)": true,
		"*net/http.contextKey(http-server)":                      true,
		"go.opentelemetry.io/otel/trace.traceContextKeyType(0)":  true,

		"app.pullRequestID":          false,
		"string(payment_request_id)": false,
		"app.requestIDKey(tenant)":   false,
		"app.requestKey":             false,
		"example.com/requestid.user": false,
		"network.example/app.tenant": false,
		"go.opentelemetry.io/otel/internal/baggage.baggageContextKeyType(0)": false,
	} {
		if got := isHarmlessKey(nil, name); got != want {
			t.Errorf("%s: harmless = %t", name, got)
		}
	}
}
