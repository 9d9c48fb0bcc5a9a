package engine

import "github.com/lamina/lamina/internal/metrics"

// This file gives package metrics what it reports.

// state returns the entities' counts and the state of the tiers.
func (c *Core) state() *metrics.Snapshot {
	s := &metrics.Snapshot{
		Entities: make(map[string]*metrics.Entity), Status: c.Link.Status(), Nodes: c.Link.Nodes(),
		LocalBytes: c.Local.Used(), LocalBudget: c.localBytes,
	}
	for _, e := range c.entities() {
		n := e.meter.Entity()
		n.Kind, n.Mode, n.TTL = e.policy.Kind, ModeNames[e.Mode()], e.policy.TTL
		n.LocalBytes, n.LocalEntries = e.usage.Bytes.Load(), e.usage.Entries.Load()
		s.Entities[e.keys.Entity] = n
	}
	return s
}
