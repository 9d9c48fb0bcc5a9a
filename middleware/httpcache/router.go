package httpcache

import (
	"runtime"
	"strings"
)

// recyclingRouters put a request's route and parameters in an object that they give to another
// request as soon as this one ends.
var recyclingRouters = []string{"github.com/go-chi/chi", "github.com/gin-gonic/gin", "github.com/labstack/echo"}

// insideRecyclingRouter reports whether one of those routers is among the callers. A background
// refresh there would read another request's parameters, and store its page under this URL.
// Nothing in a request shows this without importing the routers, so the stack is asked.
func insideRecyclingRouter() bool {
	var callers [256]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		for _, router := range recyclingRouters {
			if strings.HasPrefix(frame.Function, router) {
				return true
			}
		}
	}
	return false
}
