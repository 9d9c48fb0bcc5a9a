package statuspage

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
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

const (
	maxFormBytes  = 1 << 20 // of the body of a POST
	maxInputBytes = 64 << 10
)

// New returns the status page of c. From now until c is closed, the last five minutes of its counts
// are kept, and a small share of its reads is sampled to find the hottest keys.
func New(c *cache.Cache, opts Options) (http.Handler, error) {
	if c == nil {
		return nil, errors.New("statuspage: the Cache is nil")
	}
	core := instance.Of(c)
	m, err := monitorOf(core, core.Metrics, core.Catalog)
	if err != nil {
		return nil, fmt.Errorf("statuspage: %w", err)
	}
	return &handler{cache: c, log: core.Logger(), monitor: m, opts: opts}, nil
}

type handler struct {
	*monitor
	cache    *cache.Cache
	log      *slog.Logger
	opts     Options
	receipts receipts
	origins  http.CrossOriginProtection
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	formErr := r.ParseForm()
	out := response{w: w, json: word(r.Form, "format") == "json"}
	out.page = page{Service: string(h.catalog.Service), Options: h.opts, View: word(r.Form, "view")}
	out.page.receipt = h.receipts.take(r.Form.Get("done"))
	view := out.page.View
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodPost:
		w.Header().Set("Allow", "GET, HEAD, POST")
		out.fail(http.StatusMethodNotAllowed, errors.New("the page takes GET, HEAD and POST"))
	case h.origins.Check(r) != nil:
		out.fail(http.StatusForbidden, errors.New("the request comes from another origin"))
	case formErr != nil: // its text may quote a secret
		out.fail(http.StatusBadRequest, errors.New("the form is malformed, or larger than 1 MiB"))
	case hasOverlongInput(r.Form):
		out.fail(http.StatusBadRequest, errors.New("an input is longer than 64 KiB"))
	case r.Form.Has("action"):
		h.serveAction(&out, r)
	case view == "explain":
		h.serveExplanation(&out, r)
	case view == "" || view == "entity" || view == "statements":
		h.serveReport(&out, r)
	default:
		out.fail(http.StatusNotFound, fmt.Errorf("there is no view %q; use entity, statements, explain, or none", view))
	}
}

func hasOverlongInput(form url.Values) bool {
	for name := range form {
		if len(form.Get(name)) > maxInputBytes {
			return true
		}
	}
	return false
}

// How many statements the overview shows, and how many any view does.
const (
	overviewStatements = 5
	maxStatements      = 500
)

func (h *handler) serveReport(out *response, r *http.Request) {
	p := &out.page
	entity := ""
	p.query = make(url.Values)
	if p.View != "" {
		p.query.Set("view", p.View)
	}
	if p.View == "entity" {
		entity = entityOf(r.Form)
		if _, err := h.catalog.Entity(entity); err != nil {
			out.fail(statusOf(err), err)
			return
		}
		p.query.Set("entity", entity)
	}
	sinceStart := word(r.Form, "since") == "start"
	if sinceStart {
		p.query.Set("since", "start")
	}
	statements := maxStatements
	if p.View == "" {
		statements = overviewStatements
	}
	p.Report = h.report(entity, sinceStart, statements)
	out.send(http.StatusOK)
}

// word returns a parameter whose letter case and surrounding space do not count.
func word(form url.Values, name string) string {
	return strings.ToLower(strings.TrimSpace(form.Get(name)))
}

func entityOf(form url.Values) string { return strings.TrimSpace(form.Get("entity")) }

func statusOf(err error) int {
	if errors.Is(err, cache.ErrClosed) {
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}
