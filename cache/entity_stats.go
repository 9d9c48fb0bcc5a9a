package cache

import (
	"slices"

	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
)

// EntityStats are the counts of one entity. Each id of a batch is a read.
type EntityStats struct {
	Reads     Reads
	Misses    Misses
	NotStored NotStored

	Rechecks      uint64 // local hits, counted in Reads.L1 too, for which the backend was first asked to confirm the entry
	Loads         uint64 // calls of the loader or handler, background ones included
	LoadErrors    uint64 // those that failed, other than with ErrNotFound
	Invalidations uint64 // of its records, and of the whole entity

	Verified Verified
	Mode     Mode // on this instance, now
}

// Verified counts the hits that were checked against the source, under Config.Verify or [ModeShadow].
type Verified struct {
	Same      uint64 // the entry was what the source gave
	Different uint64 // the entry differed, and nothing invalidated it in time: an invalidation is missing
	Skipped   uint64 // a limit was reached, the load failed, or the entry was invalidated meanwhile
}

// Reads counts reads by where their result came from. In [ModeShadow], L1 and L2 count the hits that there would
// have been.
type Reads struct {
	L1       uint64 // the process
	L2       uint64 // the backend
	Loaded   uint64 // the caller's own load
	Joined   uint64 // another caller's load on this instance
	Stale    uint64 // an expired entry, or one that stood in for a failed load
	Bypassed uint64 // the loader or handler, with the cache left out
}

// Misses counts lookups that found nothing to serve. Callers that share a lookup count once.
type Misses struct {
	Absent      uint64 // no entry was seen, or only a fresh one that the request would not take
	Expired     uint64 // an entry was past its TTL
	Invalidated uint64 // an entry depended on a generation that has changed
	Damaged     uint64 // bytes that are not ours, or a value that fails Validate
}

// NotStored counts results that were returned, but not written to the backend.
type NotStored struct {
	NoStore             uint64 // SetTTL or the response said so, or it was built from such a result or a bypassed read
	UndeclaredDimension uint64 // its load read a dimension that its key lacks
	TooLarge            uint64 // it is over MaxValueBytes, or a middleware's limit
	Rejected            uint64 // it fails Validate
	Expired             uint64 // it was built from an entry that had expired
	NotAdmitted         uint64 // StoreOnSecondUse or MaxNewKeysPerSecond
	Unverified          uint64 // its dependencies could not be confirmed, or are too many; unrelated to Verify
	Invalidated         uint64 // during its load
	Backend             uint64 // the backend was down or refused it; the process keeps it
	OverBudget          uint64 // a middleware's MaxBytesInFlight was used up
	Unencodable         uint64 // the codec failed on it, as on a cycle
	ChangedByCodec      uint64 // a marshaler did not give back what it was given
	Other               uint64 // such as a context value or a credential that the key lacks; the status page names it
}

func entityStats(e *metrics.Entity) EntityStats {
	return EntityStats{
		Reads: Reads{
			L1: e.Reads[metrics.Local], L2: e.Reads[metrics.Remote],
			Loaded: e.Reads[metrics.Loaded], Joined: e.Reads[metrics.Joined],
			Stale: e.Reads[metrics.Stale], Bypassed: e.Reads[metrics.Bypassed],
		},
		Misses: Misses{
			Absent: e.Misses[metrics.Absent], Expired: e.Misses[metrics.Expired],
			Invalidated: e.Misses[metrics.Invalidated], Damaged: e.Misses[metrics.Damaged],
		},
		NotStored: notStored(e.NotStored),
		Verified: Verified{
			Same: e.Verified[metrics.Same], Different: e.Verified[metrics.Different], Skipped: e.Verified[metrics.Skipped],
		},
		Rechecks: e.Rechecks, Loads: e.Loads, LoadErrors: e.LoadErrors, Invalidations: metrics.Sum(e.Invalidations[:]),
		Mode: Mode(slices.Index(instance.ModeNames[:], e.Mode)),
	}
}

func notStored(counts [metrics.MaxReasons]uint64) NotStored {
	take := func(reason metrics.Reason) uint64 {
		n := counts[reason]
		counts[reason] = 0
		return n
	}
	n := NotStored{
		NoStore:             take(metrics.NoStore),
		UndeclaredDimension: take(metrics.UndeclaredDimension),
		TooLarge:            take(metrics.TooLarge),
		Rejected:            take(metrics.Rejected),
		Expired:             take(metrics.BuiltFromExpired),
		NotAdmitted:         take(metrics.NotAdmitted),
		Unverified:          take(metrics.Unverified) + take(metrics.TooManyDependencies),
		Invalidated:         take(metrics.InvalidatedDuringLoad),
		Backend:             take(metrics.BackendFailed),
		OverBudget:          take(metrics.OverBudget),
		Unencodable:         take(metrics.Unencodable),
		ChangedByCodec:      take(metrics.ChangedByCodec),
	}
	n.Other = metrics.Sum(counts[:])
	return n
}
