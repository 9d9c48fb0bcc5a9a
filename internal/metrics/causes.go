package metrics

import "time"

// The reasons for a load whose result may well be stored. With the reasons for not storing one,
// they are the causes of a low hit ratio.
var (
	NewKey = reason("new_key", Routine,
		"the key was not read before, as far as this instance knows",
		"If keys never repeat, take out of them what makes each unique, or set StoreOnSecondUse.")
	Split = reason("split", Routine,
		"the record was cached, but for another value of a header or a dimension",
		"Allow fewer values, with Normalize or Allowed, or take it out of Vary.")
	TTLEnded = reason("ttl_ended", Routine,
		"the entry had expired", "Lengthen the TTL, or set StaleWhileRevalidate.")
	Evicted = reason("evicted", Routine,
		"the entry was evicted before it expired", "Raise LocalBytes, or the backend's memory.")
	Invalidation = reason("invalidation", Routine,
		"the entry was invalidated", "Invalidate less, or less widely.")
	Unconfirmed = reason("unconfirmed", Routine,
		"the entry could not be confirmed, since the backend or the database's changes were out of reach",
		"See the state of the backend and the watchers.")
	Declined = reason("declined", Routine,
		"the entry was fresh, but the request would not take it", "If clients force reloads, set IgnoreClientNoCache.")
	ContextChanged = reason("context_changed", Routine,
		"the entry was made from a context value that was another for this caller",
		"Move what differs between requests to a context key of its own. If callers take turns with a few values, "+
			"make it a dimension. If results do not depend on it, list it in Config.UnkeyedContextValues.")
	WasDamaged = reason("damaged", Routine,
		"the entry was damaged, or failed Validate", "Find what else writes these keys, or mend Validate.")
	LoadFailed = reason("load_failed", Routine,
		"the load failed", "If the record does not exist, return cache.ErrNotFound. "+
			"Otherwise mend the source; StaleIfError serves the old value meanwhile.")
	NotFound = reason("not_found", Routine,
		"the record does not exist, and that is not cached", "Set NotFoundTTL.")
	ReadsUncached = reason("reads_uncached", Routine,
		"its loader reads something that is not cached", "See why that is not.")
	ReadsNotOn = reason("reads_not_on", Routine,
		"its loader reads an entity whose mode is not on", "Turn that entity on.")
	ModeOff = reason("mode_off", Routine,
		"its mode is off", "Turn it on.")
	Bypass = reason("bypass", Routine,
		"the caller went around the cache, as a transaction does", "")
	PassedOn = reason("passed_on", Routine,
		"the middleware passed the request on", "")
)

// A ttlAdvice is for keys that expire, and are loaded again within a gap. Its TTL is ten times the gap.
type ttlAdvice struct {
	gap  time.Duration
	note Note
}

var longerTTLs = []ttlAdvice{
	advise(time.Second, "a second", "10 seconds"),
	advise(6*time.Second, "6 seconds", "a minute"),
	advise(time.Minute, "a minute", "10 minutes"),
	advise(6*time.Minute, "6 minutes", "an hour"),
	advise(time.Hour, "an hour", "10 hours"),
}

func advise(gap time.Duration, within, ttl string) ttlAdvice {
	return ttlAdvice{gap, Note{
		Reason: TTLEnded, Saw: "keys loaded again within " + within,
		Remedy: "Lengthen the TTL to " + ttl + ", if values may be that old, or set StaleWhileRevalidate.",
	}}
}
