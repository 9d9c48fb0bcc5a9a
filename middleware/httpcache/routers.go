package httpcache

import (
	"runtime"
	"slices"
	"strings"
	"sync"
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
