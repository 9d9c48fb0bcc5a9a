package cache

import (
	"reflect"
	"slices"
	"strings"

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
	n := e.Counts
	n.NotStored[metrics.Unverified] += n.NotStored[metrics.TooManyDependencies]
	n.NotStored[metrics.TooManyDependencies] = 0
	return EntityStats{
		Reads: fieldsOf[Reads](metrics.Reads, &n), Misses: fieldsOf[Misses](metrics.Misses, &n),
		NotStored: fieldsOf[NotStored](metrics.NotStored, &n), Verified: fieldsOf[Verified](metrics.Verified, &n),
		Rechecks: n.Rechecks, Loads: n.Loads, LoadErrors: n.LoadErrors, Invalidations: metrics.Sum(n.Invalidations[:]),
		Mode: Mode(slices.Index(instance.ModeNames[:], e.Mode)),
	}
}

// fieldsOf puts each of a family's counts in the field that has its name, such as NoStore for "no_store".
// A count that has no such field goes to Other.
func fieldsOf[T any](family *metrics.Family, n *metrics.Counts) (fields T) {
	v := reflect.ValueOf(&fields).Elem()
	for name, count := range family.All(n) {
		field := v.FieldByNameFunc(func(s string) bool { return strings.EqualFold(s, strings.ReplaceAll(name, "_", "")) })
		if !field.IsValid() {
			field = v.FieldByName("Other")
		}
		field.SetUint(field.Uint() + count)
	}
	return fields
}
