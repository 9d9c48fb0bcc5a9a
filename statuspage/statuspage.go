// Package statuspage serves a page that shows what one instance of a cache is doing: where reads
// are answered, what verification has found, the state of the backend, and what the tiers hold for
// one record.
//
// Mount it on an admin port, as you would net/http/pprof. It has no authentication of its own.
// It is one URL, so any path will do, and adding "?format=json" gives the same data as JSON.
// docs/operating.md describes it.
package statuspage

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/engine"
)

// Options configure a page. The zero value makes one that changes nothing and shows no cached value.
type Options struct {
	// AllowActions lets visitors set this instance's modes, and invalidate records and entities.
	// Actions are POST requests, and those that a browser sends from another origin are refused.
	AllowActions bool

	// ShowValues adds the cached value to a record's explanation. It is still left out for an
	// entity that is LocalOnly, hides its ids, or has a Secret dimension.
	ShowValues bool
}

// maxFormBytes limits the body of a POST.
const maxFormBytes = 1 << 20

// New returns the status page of c. From now until c is closed, the last five minutes of its counts
// are kept, and a small share of its reads is sampled to find the hottest keys.
func New(c *cache.Cache, opts Options) (http.Handler, error) {
	if c == nil {
		return nil, errors.New("statuspage: the Cache is nil")
	}
	core := engine.Of(c)
	m, err := monitorOf(core, core.Metrics, core.Catalog)
	if err != nil {
		return nil, fmt.Errorf("statuspage: %w", err)
	}
	return &handler{cache: c, log: core.Logger(), monitor: m, opts: opts}, nil
}

type handler struct {
	*monitor
	cache   *cache.Cache
	log     *slog.Logger
	opts    Options
	origins http.CrossOriginProtection
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	formErr := r.ParseForm()
	out := response{w: w, json: word(r.Form, "format") == "json", page: page{Service: string(h.catalog.Service), Options: h.opts}}
	switch view := word(r.Form, "view"); {
	case r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodPost:
		w.Header().Set("Allow", "GET, HEAD, POST")
		out.fail(http.StatusMethodNotAllowed, errors.New("the page takes GET, HEAD and POST"))
	case h.origins.Check(r) != nil:
		out.fail(http.StatusForbidden, errors.New("the request comes from another origin"))
	case formErr != nil: // its text may quote a secret
		out.fail(http.StatusBadRequest, errors.New("the form is malformed, or larger than 1 MiB"))
	case r.Form.Has("action"):
		h.serveAction(&out, r)
	case view == "explain":
		h.serveExplanation(&out, r)
	case view == "":
		out.page.Report = h.monitor.report(word(r.Form, "since") == "start")
		out.send(http.StatusOK)
	default:
		out.fail(http.StatusNotFound, fmt.Errorf("there is no view %q; use explain, or none", view))
	}
}

// word returns a parameter whose letter case and surrounding space do not count.
func word(form url.Values, name string) string {
	return strings.ToLower(strings.TrimSpace(form.Get(name)))
}

func entityOf(form url.Values) string { return strings.TrimSpace(form.Get("entity")) }

func (h *handler) serveAction(out *response, r *http.Request) {
	switch {
	case !h.opts.AllowActions:
		out.fail(http.StatusForbidden, errors.New("the page is read-only; set Options.AllowActions to allow actions"))
		return
	case r.Method != http.MethodPost:
		out.w.Header().Set("Allow", "POST")
		out.fail(http.StatusMethodNotAllowed, errors.New("an action is a POST"))
		return
	}
	action, entity := word(r.Form, "action"), entityOf(r.Form)
	done, err := h.act(r, action, entity)
	if errors.Is(err, cache.ErrQueued) {
		done, err = done+" The backend has not acknowledged that yet, so it is queued.", nil
	}
	if err != nil {
		out.fail(statusOf(err), err)
		return
	}
	h.log.Info("statuspage: "+done, "action", action, "from", r.RemoteAddr)
	out.page.Done = done
	switch {
	case out.json:
		out.send(http.StatusOK)
	case action == "invalidate":
		h.serveExplanation(out, r)
	default:
		// The reference is relative, since a proxy or http.StripPrefix may have changed the path.
		out.w.Header().Set("Location", "?#entity-"+entity)
		out.w.WriteHeader(http.StatusSeeOther)
	}
}

// act carries out an action, and returns a sentence that says what it did.
func (h *handler) act(r *http.Request, action, entity string) (done string, err error) {
	switch action {
	case "set-mode":
		var mode cache.Mode
		if err := mode.UnmarshalText([]byte(r.Form.Get("mode"))); err != nil {
			return "", err
		}
		if !r.Form.Has("entity") {
			return "", errors.New("set-mode needs an entity; an empty one stands for all")
		}
		return fmt.Sprintf("On this instance, the mode of %s is now %s.", cmp.Or(entity, "every entity"), mode), h.cache.SetMode(entity, mode)
	case "invalidate", "invalidate-entity":
		e, err := h.catalog.Entity(entity)
		if err != nil {
			return "", err
		}
		if action == "invalidate" {
			return fmt.Sprintf("A record of %s is invalidated.", entity), e.Invalidate(r.Context(), r.Form.Get)
		}
		return fmt.Sprintf("All of %s is invalidated.", entity), e.InvalidateAll(r.Context())
	}
	return "", fmt.Errorf("there is no action %q; use set-mode, invalidate or invalidate-entity", action)
}

func statusOf(err error) int {
	if errors.Is(err, cache.ErrClosed) {
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}
