package metrics

import "strings"

// maxRoutes bounds the routes of one entity that have a Part. As many again may stand for their first segment.
const maxRoutes = 64

// OtherRoutes is the route of all that there is no room for.
const OtherRoutes = "(others)"

// Route returns the part for one of the entity's routes, such as "/items/*/reviews".
func (m *Meter) Route(route string) *Part {
	if p, ok := m.routes.Load(route); ok {
		return p.(*Part)
	}
	coarse := route
	if slash := strings.IndexByte(route[min(1, len(route)):], '/'); slash >= 0 {
		coarse = route[:slash+1] + "/…"
	}
	n := m.routeCount.Load()
	switch {
	case n >= maxRoutes && route != coarse:
		return m.Route(coarse)
	case n >= 2*maxRoutes && route != OtherRoutes:
		return m.Route(OtherRoutes)
	}
	p, known := m.routes.LoadOrStore(strings.Clone(route), new(Part))
	if !known {
		m.routeCount.Add(1)
	}
	return p.(*Part)
}

// Routes returns the part of each route.
func (m *Meter) Routes() map[string]*Part {
	all := make(map[string]*Part)
	for route, p := range m.routes.Range {
		all[route.(string)] = p.(*Part)
	}
	return all
}

// RouteCounts reads a route's counters, in which a load is counted only by its cause.
func (p *Part) RouteCounts() Counts {
	n := p.Counts()
	n.Reads[Loaded] = Sum(n.Causes[:])
	n.Reads[Local] += n.ShadowHits
	return n
}
