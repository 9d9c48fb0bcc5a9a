package track

import (
	"context"
	"database/sql/driver"
	"reflect"
	"strings"
)

var plainValue = driver.DefaultParameterConverter.ConvertValue

// positional returns a statement as PostgreSQL will get it. pgx takes options before the first argument,
// and some of them rewrite the statement. They are known by reflection, so that only pgx's users link it.
// ok is false for a rewriter that is not pgx's own, since running it twice may do anything.
func positional(ctx context.Context, text string, args []any) (_ string, _ []any, ok bool) {
	var rewrite reflect.Value
	for ; len(args) > 0 && args[0] != nil; args = args[1:] {
		option := reflect.ValueOf(args[0])
		kind := option.Type()
		if kind.Kind() == reflect.Pointer {
			kind = kind.Elem()
		}
		ofPgx := kind.PkgPath() == "github.com/jackc/pgx/v5"
		if method := option.MethodByName("RewriteQuery"); method.IsValid() {
			if !ofPgx {
				return "", nil, false
			}
			rewrite = method
		} else if !ofPgx || !strings.HasPrefix(kind.Name(), "Query") {
			break
		}
	}
	if !rewrite.IsValid() {
		return text, args, true
	}
	noConn := reflect.Zero(rewrite.Type().In(1))
	out := rewrite.Call([]reflect.Value{reflect.ValueOf(ctx), noConn, reflect.ValueOf(text), reflect.ValueOf(args)})
	args, _ = reflect.TypeAssert[[]any](out[1])
	return out[0].String(), args, out[2].IsNil()
}
