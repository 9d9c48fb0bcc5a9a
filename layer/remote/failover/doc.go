// Package failover keeps a backend from undoing deletes that it has acknowledged.
//
// Redis acknowledges a delete before a replica or a disk has it. A promoted replica, or a server
// that starts from a snapshot, can therefore bring a generation back, and with it every entry that
// depends on it. Sending a delete again is always safe, so a [Guard] does three things:
//
//   - It keeps a record of this instance's deletes, until the replicas have them (record.go).
//   - When a node has a new primary, it sends the record again. Reads stay off that node until the
//     other instances have had time to send theirs (identify.go).
//   - When the new primary may lack deletes that are in nobody's record, it deletes the service's
//     generation, which drops every entry (judge.go).
//
// An instance that starts after the event has no earlier primary to compare with. It reads a
// marker, which running instances keep on each node (marker.go). A proxy does not say
// which servers are behind it, and needs other means (anonymous.go).
//
// The package is lamina's inside. It may change in any release.
package failover

import "time"

const (
	// reach is how long a delete stays in the record if the replicas do not confirm it. A promoted
	// replica that is further behind is dropped whole.
	reach = 2 * time.Minute

	// maxRecorded bounds the generations in one node's record. Beyond it they fold into wider ones.
	maxRecorded = 50_000

	// hold is how long reads stay off a new primary. Every instance that can reach it notices
	// within a heartbeat, which is a second at most.
	hold = 2 * time.Second

	// refreshEvery is how often a marker is written, and a primary with no replica is asked again.
	refreshEvery = 10 * time.Second

	// askEvery is the least time between two questions to a primary that is asked at every heartbeat.
	askEvery = 400 * time.Millisecond

	// anonymousLag is how long a delete stays in the record of an anonymous primary. By then every
	// running instance has written its counters after the delete, and would notice the loss of both.
	anonymousLag = time.Second
)
