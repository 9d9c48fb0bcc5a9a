package httpcache

import (
	"runtime"
	"slices"
	"strings"
)

// reusers are the prefixes of the functions of routers and servers that give a request's parameters
// or writer to another request once it has ended. net/http's TimeoutHandler is among them because it
// starts a goroutine, which hides what is around it.
var reusers = []string{
	"github.com/go-chi/chi", "github.com/labstack/echo", "github.com/gin-gonic/gin", "github.com/gofiber/",
	"github.com/valyala/fasthttp", "net/http.(*timeoutHandler)",
}

// insideReuser reports whether the caller may have been called by one of the reusers. A handler must
// then not run after its request has ended.
func insideReuser() bool {
	callers := make([]uintptr, 128)
	n := runtime.Callers(2, callers)
	frames := runtime.CallersFrames(callers[:n])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if slices.ContainsFunc(reusers, func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) }) {
			return true
		}
	}
	return n == len(callers)
}
