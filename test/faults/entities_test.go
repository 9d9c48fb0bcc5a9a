package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

// The workload's entities, beside "product" and "page".
const (
	strictEntity   = "price"    // has AlwaysCheck
	writtenEntity  = "setting"  // is written with Set
	cappedEntity   = "category" // has MaxConcurrentLoads, and some read others
	flakyEntity    = "review"   // has StaleIfError, and a loader that often fails
	slowEntity     = "report"   // takes slowLoad, and has one version on all instances
	httpEntity     = "view"     // is an HTTP response, which is revalidated, and reads credentials
	personalEntity = "account"  // reads its caller's user or transaction from the context

	slowLoad = 100 * time.Millisecond
)

var (
	// entityNames are those that the readers and writers pick from.
	entityNames = []string{"product", "page", strictEntity, writtenEntity, cappedEntity, flakyEntity, personalEntity, httpEntity}

	errFlaky = errors.New("the source is busy")
)

func (m *member) versionOf(entity string) int {
	if entity == slowEntity {
		return 1
	}
	return m.version
}

func (m *member) dimensions() (scope, vary []*keyspace.Dimension) {
	if !m.hiddenLocale {
		vary = []*keyspace.Dimension{m.locale}
	}
	return []*keyspace.Dimension{m.tenant}, vary
}

func (m *member) defineEntities(t *testing.T) {
	for _, name := range []string{"product", "page", strictEntity, writtenEntity, cappedEntity, flakyEntity, personalEntity, slowEntity} {
		spec := cache.Spec[int, Value]{
			Name: name, Version: m.versionOf(name), TTL: 20 * time.Second, Equal: m.writes.equal,
			Load: func(ctx context.Context, id int) (Value, error) { return m.load(ctx, name, id) },
		}
		spec.Scope, spec.Vary = m.dimensions()
		loadMany := func(ctx context.Context, ids []int) (values map[int]Value, err error) {
			values = map[int]Value{}
			for _, id := range ids {
				if values[id], err = m.load(ctx, name, id); err != nil {
					return nil, err
				}
			}
			return values, nil
		}
		switch name {
		case "page": // so that expired entries and background refreshes take part
			spec.TTL, spec.StaleWhileRevalidate = time.Second, 10*time.Second
		case writtenEntity:
			spec.StoreOnSecondUse = true
		case personalEntity:
			spec.LoadMany = loadMany
		case strictEntity:
			spec.AlwaysCheck, spec.LoadMany = true, loadMany
		case cappedEntity:
			spec.MaxConcurrentLoads, spec.LoadMany = 1, loadMany
		case flakyEntity:
			spec.TTL, spec.StaleIfError = time.Second, time.Minute
		}
		e, err := cache.Define(m.cache, spec)
		must(t, err)
		m.entities[name] = e
	}

	opts := httpcache.Options{Name: httpEntity, Version: m.version, TTL: shopStaleness}
	opts.Scope, opts.Vary = m.dimensions()
	var err error
	m.views, err = httpcache.New(m.cache, opts)
	must(t, err)
}

func (m *member) origin(ctx context.Context, entity string, id int) Origin {
	tenant, _ := m.tenant.Value(ctx)
	locale, _ := ctx.Value(localeKey{}).(string)
	return Origin{Entity: entity, Version: m.versionOf(entity), Tenant: tenant, Locale: locale, ID: id, Began: m.now()}
}

func tagName(n int) string { return fmt.Sprint("tag-", n%tagCount) }

// load takes a moment, so that invalidations overlap it. Products and pages name a tag at the very end.
func (m *member) load(ctx context.Context, entity string, id int) (Value, error) {
	own := m.origin(ctx, entity, id)
	if ctx.Value(stallKey{}) != nil {
		time.Sleep(stall)
	}
	switch entity {
	case flakyEntity:
		if m.flakes.Add(1)%2 == 0 {
			return nil, errFlaky
		}
	case personalEntity:
		own.Caller = callerIn(ctx)
		time.Sleep(2 * time.Millisecond)
	case slowEntity:
		defer time.Sleep(slowLoad)
	case strictEntity, cappedEntity:
		time.Sleep(time.Millisecond)
	default:
		time.Sleep(time.Duration(1+id%4*id%7) * 2 * time.Millisecond)
	}
	inner := ctx
	if m.detachedReads && entity == "page" {
		inner = m.context(own.Tenant, own.Locale)
	}
	parts, err := m.readParts(inner, entity, id)
	if err != nil {
		return nil, err
	}
	if entity == "page" || entity == "product" {
		own.Tag = tagName(id)
		cache.Tag(ctx, own.Tag)
	}
	value := Value{own}
	for _, part := range parts {
		value = append(value, part...)
	}
	return value, nil
}

// readParts reads what a record is built from. A page shows two products, and some show a price,
// an account or another page. An odd category shows the one before it.
func (m *member) readParts(ctx context.Context, entity string, id int) (parts map[int]Value, err error) {
	switch {
	case entity == "page" || entity == slowEntity || entity == httpEntity:
		parts, err = m.entities["product"].GetMany(ctx, []int{id, (id + 7) % hotIDs})
	case entity == cappedEntity && id%2 == 1:
		parts = map[int]Value{}
		parts[-1], err = m.entities[cappedEntity].Get(ctx, id-1)
	}
	if err == nil && entity == "page" && id%4 == 0 {
		parts[-1], err = m.entities[strictEntity].Get(ctx, id)
	} else if err == nil && entity == "page" && id%8 == 2 {
		parts[-1], err = m.entities[personalEntity].Get(ctx, id)
	} else if err == nil && entity == "page" && id%4 == 3 {
		parts[-1], err = m.entities["page"].Get(ctx, id-1)
	}
	return parts, err
}

func viewURL(id int) string { return fmt.Sprint("http://shop.example/", id) }

// serveView answers 304 whenever it is asked to, so only the cache can notice that a view's products have changed.
func (m *member) serveView(w http.ResponseWriter, r *http.Request) {
	const etag = `"template"`
	if w.Header().Set("ETag", etag); r.Header.Get("If-None-Match") == etag {
		m.revalidations.Add(1)
		w.WriteHeader(http.StatusNotModified)
		return
	}
	id, _ := strconv.Atoi(path.Base(r.URL.Path))
	value, err := m.load(r.Context(), httpEntity, id)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	value[0].Caller = credentialOf(r)
	_ = json.NewEncoder(w).Encode(value)
}

// get reads one record, or one view.
func (m *member) get(ctx context.Context, entity string, id int) (value Value, err error) {
	if entity == personalEntity && m.capturedCaller {
		return m.entities[entity].GetOrLoad(ctx, id, func(context.Context) (Value, error) { return m.load(ctx, entity, id) })
	}
	if entity != httpEntity {
		return m.entities[entity].Get(ctx, id)
	}
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, viewURL(id), nil)
	addCredential(r)
	m.views.Handler(http.HandlerFunc(m.serveView)).ServeHTTP(w, r)
	if err := json.Unmarshal(w.Body.Bytes(), &value); err != nil {
		return nil, errors.Join(ctx.Err(), fmt.Errorf("status %d: %s", w.Code, w.Body))
	}
	return value, nil
}

func (m *member) invalidateRecord(ctx context.Context, entity string, id int) error {
	if entity == httpEntity {
		return m.views.Invalidate(ctx, viewURL(id))
	}
	return m.entities[entity].Invalidate(ctx, id)
}

func (m *member) invalidateEntity(ctx context.Context, entity string) error {
	if entity == httpEntity {
		return m.views.InvalidateAll(ctx)
	}
	return m.entities[entity].InvalidateAll(ctx)
}
