package httpcache

import (
	"context"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// chiPackage starts the import path of every version of chi.
const chiPackage = "github.com/go-chi/chi"

// reusers are the prefixes of the functions of routers and servers that give a request's parameters
// or writer to another request once it has ended. net/http's TimeoutHandler is among them because it
// starts a goroutine, which hides what is around it.
var reusers = []string{
	chiPackage, "github.com/labstack/echo", "github.com/gin-gonic/gin", "github.com/gofiber/",
	"github.com/valyala/fasthttp", "net/http.(*timeoutHandler)",
}

// insideReuser reports whether the caller may have been called by one of the reusers. A handler must
// then not run after its request has ended.
func insideReuser() bool {
	var callers [128]uintptr
	n := runtime.Callers(2, callers[:])
	return n == len(callers) || slices.ContainsFunc(callers[:n], isReuser)
}

// reuserAt holds isReuser's answers, since it is slow to name a function.
var reuserAt sync.Map // a program counter to a bool

func isReuser(pc uintptr) bool {
	if known, ok := reuserAt.Load(pc); ok {
		return known.(bool)
	}
	frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	is := slices.ContainsFunc(reusers, func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) })
	reuserAt.Store(pc, is)
	return is
}

// A rewinder is the context of a handler that may have to run again. chi keeps its place in the path in
// a context value, which each subrouter advances, so a second run would reach another page's handler.
type rewinder struct {
	context.Context
	once         sync.Once
	place, saved reflect.Value // chi's Context, and a copy from before the handler first had it
}

// Value implements [context.Context].
func (c *rewinder) Value(key any) any {
	value := c.Context.Value(key)
	place := reflect.Indirect(reflect.ValueOf(value))
	if place.CanSet() && place.Type().Name() == "Context" && strings.HasPrefix(place.Type().PkgPath(), chiPackage) {
		c.once.Do(func() {
			c.place = place
			c.saved = reflect.New(place.Type()).Elem()
			c.saved.Set(place)
			cloneSlices(c.saved)
		})
	}
	return value
}

// cloneSlices gives a struct its own copy of each slice, exported or not. A subrouter writes its parameters
// over those of the router above it, which hold the rest of the path.
func cloneSlices(v reflect.Value) {
	if v.Kind() == reflect.Struct {
		for i := range v.NumField() {
			cloneSlices(v.Field(i))
		}
	} else if v.Kind() == reflect.Slice {
		settable := reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
		settable.Set(reflect.AppendSlice(reflect.Zero(v.Type()), settable))
	}
}

// rewind puts chi back where it was.
func (c *rewinder) rewind() {
	c.once.Do(func() {}) // orders this after a Value on any of the handler's goroutines
	if c.place.IsValid() {
		c.place.Set(c.saved)
	}
}
