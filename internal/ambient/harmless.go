package ambient

import (
	"context"
	"fmt"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// This file says which reads of a caller's context do not make a result the caller's own.

// An OwnKey is embedded in the types of lamina's own context keys.
type OwnKey struct{}

func (OwnKey) own() {}

// cancelKey is the key under which package context looks for a parent to follow.
var cancelKey = func() any {
	parent, cancel := context.WithCancel(context.Background())
	defer cancel()
	r := &recorder{Context: parent}
	_, stop := context.WithCancel(r)
	stop()
	return r.read[0].key
}()

// telemetryKeys start the names of keys that hold spans, profiles' labels and the server itself.
var telemetryKeys = []string{
	"runtime/", "internal/nettrace.", "net.", "net/http.", "net/http/httptrace.", "google.golang.org/grpc.streamKey",
	"go.opentelemetry.io/", "go.opencensus.io/", "github.com/exaring/otelpgx.", "github.com/getsentry/sentry-go.",
	"github.com/go-chi/chi/v5/middleware.contextKey(LogEntry)",
	"github.com/rs/zerolog.", "github.com/rs/zerolog/hlog.", "github.com/go-logr/logr.",
}

// baggageKey is OpenTelemetry's, but holds whatever the caller put there, such as its tenant.
const baggageKey = "go.opentelemetry.io/otel/internal/baggage."

// requestIDKey matches the end of a name such as "app.requestIDKey" or "string(X-Request-Id)".
var requestIDKey = regexp.MustCompile(
	`(?i)[.(](ctx|context|key|x|[-_])*(request|req|correlation|trace)[-_]?id(ctx|context|key|type|[-_])*(\(\d+\)|\))?$`)

func hasAnyPrefix(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func isHarmlessKey(key any, name string) bool {
	_, own := key.(interface{ own() })
	name = strings.TrimPrefix(name, "*")
	return own || requestIDKey.MatchString(name) ||
		hasAnyPrefix(name, telemetryKeys) && !strings.HasPrefix(name, baggageKey)
}

var routeKeys = []string{
	"*github.com/go-chi/chi/v5.contextKey(RouteContext)", "*github.com/go-chi/chi.contextKey(RouteContext)",
	"github.com/gorilla/mux.contextKey(", "github.com/julienschmidt/httprouter.paramsKey",
}

// IsRouteKey reports whether the key of that name holds a router's parameters, which follow from the URL.
func IsRouteKey(name string) bool { return hasAnyPrefix(name, routeKeys) }

// isLogger reports whether a context's value is a logger, under whatever key.
func isLogger(value any) bool { return isLoggerType(reflect.TypeOf(value)) }

func isLoggerType(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return strings.HasSuffix(t.Name(), "Logger") || t.PkgPath() == "github.com/sirupsen/logrus"
}

// isScalar reports whether a context's value has no parts that could be read apart.
func isScalar(value any) bool {
	return !slices.Contains([]reflect.Kind{reflect.Struct, reflect.Pointer, reflect.Map}, reflect.ValueOf(value).Kind())
}

// spells reports whether a context's value is a text, a number or an id such as a UUID, and says just what text does.
func spells(value any, text string) bool {
	v := reflect.ValueOf(value)
	isID := v.Kind() == reflect.Array && v.Type().Elem().Kind() == reflect.Uint8
	if v.Kind() == reflect.String {
		return v.String() == text
	}
	return (isID || v.CanInt() || v.CanUint()) && fmt.Sprint(value) == text
}

// isTransaction reports whether a context's value is a transaction of database/sql, pgx or the like, or GORM's
// handle on one. The same key may hold the pool at other times.
func isTransaction(value any) bool {
	switch value.(type) {
	case interface{ Rollback() error }, interface{ Rollback(context.Context) error }:
		return true
	}
	v := reflect.Indirect(reflect.ValueOf(value))
	if !v.IsValid() || v.Type().PkgPath() != "gorm.io/gorm" || v.Type().Name() != "DB" {
		return false
	}
	statement := reflect.Indirect(v.FieldByName("Statement"))
	return statement.IsValid() && isTransaction(statement.FieldByName("ConnPool").Interface())
}

// reporters start the names of functions that read a context only to describe it in a log or a trace.
var reporters = []string{
	"log/slog.", "github.com/rs/zerolog.", "go.uber.org/zap.", "github.com/sirupsen/logrus.",
	"go.opentelemetry.io/otel/sdk/", "go.opentelemetry.io/otel/propagation.",
}

// dimensionReaders start the names of the functions that run a dimension's From, or check its inputs.
var dimensionReaders = []string{
	reflect.TypeFor[State]().PkgPath() + ".(*State).Lookup", reflect.TypeFor[State]().PkgPath() + ".(*Dimension).",
}

// readBy reports whether a function whose name has one of the prefixes has called, however indirectly, since
// the cache last did.
func readBy(prefixes []string) bool {
	var stack [48]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(2, stack[:])])
	for more, left := true, false; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		inEngine := strings.Contains(frame.Function, "lamina/internal/engine.")
		switch {
		case hasAnyPrefix(frame.Function, prefixes):
			return true
		case inEngine && left:
			return false
		case strings.HasSuffix(frame.Function, "ambient.(*State).Value"):
			left = true
		}
	}
	return false
}
