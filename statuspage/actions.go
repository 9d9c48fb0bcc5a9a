package statuspage

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"github.com/lamina/lamina/cache"
)

// A receipt says what an action did. A browser is sent on to a page that shows it, so that a reload does not act again.
type receipt struct {
	token string
	Done  string   `json:"done,omitempty"`
	Notes []string `json:"notes,omitempty"`
}

const keptReceipts = 16

// receipts holds the latest ones. They stay here, and not in a link, so that nobody can make one up.
type receipts struct {
	mu     sync.Mutex
	latest []receipt
}

func (rs *receipts) add(r receipt) (token string) {
	r.token = rand.Text()
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.latest = append(rs.latest[max(len(rs.latest)+1-keptReceipts, 0):], r)
	return r.token
}

// take returns a receipt once. After that it is empty.
func (rs *receipts) take(token string) (r receipt) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if i := slices.IndexFunc(rs.latest, func(r receipt) bool { return r.token == token }); i >= 0 {
		r = rs.latest[i]
		rs.latest = slices.Delete(rs.latest, i, i+1)
	}
	return r
}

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
	action := word(r.Form, "action")
	entity := entityOf(r.Form)
	done, next, err := h.act(r, action, entity)
	if errors.Is(err, cache.ErrQueued) {
		done.Done += " The backend has not acknowledged that yet, so it is queued."
	} else if err != nil {
		out.fail(statusOf(err), err)
		return
	}
	h.log.Info("statuspage: a visitor has acted",
		"action", action, "entity", entity, "mode", word(r.Form, "mode"), "from", r.RemoteAddr)
	if out.json {
		out.page.receipt = done
		out.send(http.StatusOK)
		return
	}
	next.Set("done", h.receipts.add(done))
	out.redirect(next)
}

// act carries out an action. It also returns the view to go on to.
func (h *handler) act(r *http.Request, action, entity string) (done receipt, next url.Values, err error) {
	next = url.Values{"view": {"entity"}, "entity": {entity}}
	switch action {
	case "set-mode":
		var mode cache.Mode
		if err := mode.UnmarshalText([]byte(r.Form.Get("mode"))); err != nil {
			return done, nil, err
		}
		if !r.Form.Has("entity") {
			return done, nil, errors.New("set-mode needs an entity; an empty one stands for all")
		}
		if _, err := h.catalog.Entity(entity); err != nil { // it is all of them, or a gRPC method's other name
			clear(next)
		}
		done.Done = fmt.Sprintf("On this instance, the mode of %s is now %s.", cmp.Or(entity, "every entity"), mode)
		return done, next, h.cache.SetMode(entity, mode)
	case "invalidate", "invalidate-entity":
	default:
		return done, nil, fmt.Errorf("there is no action %q; use set-mode, invalidate or invalidate-entity", action)
	}
	e, err := h.catalog.Entity(entity)
	if err != nil {
		return done, nil, err
	}
	if action == "invalidate-entity" {
		done.Done = fmt.Sprintf("All of %s is invalidated.", entity)
		return done, next, e.InvalidateAll(r.Context())
	}
	found, err := e.Invalidate(r.Context(), r.Form.Get)
	done.Done = fmt.Sprintf("The record %s of %s is invalidated.", found.Record, entity)
	done.Notes = found.Notes
	next, _ = linkTo(entity, e.Inputs(), r.Form)
	return done, next, err
}
