package metrics

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"time"
)

// A Condition is something that needs attention. The status page's banner shows those that hold, the metric
// lamina.problem reports them, and monitoring/alerts.yml is made from them.
type Condition struct {
	Name     string // of its alert, after "Lamina"
	Severity string // "critical", "warning" or "info"
	For      string // how long it holds before its alert fires
	Summary  string
	Remedy   string

	lasts   time.Duration               // after it has ceased to hold
	reason  func(recent *Counts) Reason // if not nil, gives Problem.Reason
	ofParts bool                        // ofEntity also judges routes and statements

	// One of these is set. It returns a sentence if the condition holds.
	ofCache   func(now *Snapshot, recent *Counts) string
	ofEntity  func(name string, now *Entity, recent *Counts) string
	ofWatcher func(name string, now Watcher) string
}

// worryingLag is the lag of a watcher that counts as a problem.
const worryingLag = 5 * time.Second

// Conditions holds every condition, the gravest first.
var Conditions = []*Condition{
	{Name: "BackendDown", Severity: "critical", For: "1m", ofCache: nodeIs("down", "is down"),
		Summary: "The backend, or one of its nodes, is down",
		Remedy:  "Reads of its keys go to the source. Check the server and the network."},
	{Name: "BackendRefusing", Severity: "critical", For: "2m", ofCache: refusing,
		Summary: "The backend is full, or refuses commands",
		Remedy: "Results are not shared between instances. If it is full, give it memory or an eviction policy. " +
			"If not, check its ACL and its log."},
	{Name: "InvalidationsStuck", Severity: "critical", For: "1m", ofCache: stuck,
		Summary: "An instance cannot deliver its invalidations",
		Remedy:  "Other instances may still serve what they name, and the queue dies with the process."},
	{Name: "LoadsFailing", Severity: "critical", For: "2m", ofEntity: failing,
		Summary: "A quarter of the loads fail, or more",
		Remedy:  "Check the source. If a record merely does not exist, have its loader return cache.ErrNotFound."},
	{Name: "FeedBehind", Severity: "critical", For: "2m", ofWatcher: behind,
		Summary: "A database watcher is behind",
		Remedy:  "Committed changes are not invalidated yet. Check the database, its replicas and the backend."},
	{Name: "FeedFailing", Severity: "warning", For: "5m", ofWatcher: watcherFailing,
		Summary: "A database watcher is failing",
		Remedy:  "What depends on the database may not be served. The log says why."},
	{Name: "BackendSlow", Severity: "warning", For: "5m", ofCache: slow,
		Summary: "The backend is slow",
		Remedy:  "Reads wait for it, or go to the source. Check its load, its slow log and the network."},
	{Name: "BackendRecovering", Severity: "warning", For: "2m", ofCache: nodeIs("recovering", "has failed over"),
		Summary: "A node of the backend has failed over",
		Remedy:  "Reads of its keys go to the source until invalidations have been sent again."},
	{Name: "ValuesDiffer", Severity: "warning", For: "0m", ofEntity: differing, lasts: 15 * time.Minute,
		Summary: "A cached value differed from its source",
		Remedy:  "An invalidation may be missing. The log names the field."},
	{Name: "EntityCannotBeCached", Severity: "warning", For: "10m", ofEntity: keptOut, reason: (*Counts).keptOutBy,
		Summary: "A guard or a mistake keeps results from being stored",
		Remedy:  "The status page has the change that helps."},
	{Name: "ResultsUnverified", Severity: "warning", For: "10m", ofEntity: often(Unverified, 0.1),
		Summary: "Over a tenth of the reads give a result that is unverified",
		Remedy:  "Name its tags in Spec.Tags, and look for inner reads that are cancelled or use another cache."},
	{Name: "EntriesEvicted", Severity: "warning", For: "10m", ofEntity: often(Evicted, 0.25),
		Summary: "Over a quarter of the reads miss an entry that was evicted",
		Remedy:  "Raise LocalBytes, or the backend's memory."},
	{Name: "FailoverDroppedEverything", Severity: "info", For: "0m", ofCache: emptied, lasts: 15 * time.Minute,
		Summary: "The cache was emptied after a failover or a restart",
		Remedy: "The cache fills again by itself. If the log says that the backend started from a snapshot, " +
			"turn persistence off; if it names a replica, check the replicas' lag."},
	{Name: "BackendFailedOver", Severity: "info", For: "0m", ofCache: failedOver, lasts: 5 * time.Minute,
		Summary: "The backend failed over",
		Remedy:  "Recent invalidations were sent again, and no entry was dropped."},
	{Name: "HardlyHits", Severity: "info", For: "30m", ofEntity: hardlyHits, reason: (*Counts).commonest, ofParts: true,
		Summary: "Four in five reads of an entity, a route or a statement miss, or more",
		Remedy:  "The status page has the cause, and the change that helps."},
	{Name: "ModeNotOn", Severity: "info", For: "1h", ofEntity: notOn,
		Summary: "An entity is off or in shadow mode, or reads one that is",
		Remedy:  "Those reads go to the source."},
	{Name: "EntityUnwatched", Severity: "info", For: "1h", ofEntity: unwatched,
		Summary: "An entity has results that do not follow the database",
		Remedy: "If it reads that database, use the watcher's handle. " +
			"If its source is another, all is well: list it in Config.UnwatchedEntities. " +
			"If that is so for only some routes, first give those a middleware of their own."},
}

// when returns a sentence if a condition holds, and otherwise "".
func when(holds bool, format string, args ...any) string {
	if !holds {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

func nodeIs(health, words string) func(*Snapshot, *Counts) string {
	return func(now *Snapshot, _ *Counts) string {
		var names []string
		for _, n := range now.Nodes {
			if n.Health == health {
				names = append(names, n.Name)
			}
		}
		switch {
		case len(names) == 0:
			return ""
		case len(now.Nodes) == 1:
			return "The backend " + words + "."
		}
		return fmt.Sprintf("The backend's node %s %s", names[0], words) +
			when(len(names) > 1, ", and %d more", len(names)-1) + "."
	}
}

// refusalCode finds Redis's word for a refusal. The rest of its text may quote a key.
var refusalCode = regexp.MustCompile(
	`\b(OOM|NOPERM|READONLY|MISCONF|NOREPLICAS|MASTERDOWN|BUSY|LOADING)\b|out of memory`)

func refusing(now *Snapshot, recent *Counts) string {
	if recent.Refusals == 0 {
		return ""
	}
	code := refusalCode.FindString(fmt.Sprint(now.LastRefusal))
	if code == "OOM" || code == "out of memory" {
		return fmt.Sprintf("The backend is full, and has refused %d writes lately.", recent.Refusals)
	}
	return fmt.Sprintf("The backend has refused %d commands lately%s.", recent.Refusals, when(code != "", " (%s)", code))
}

func stuck(now *Snapshot, _ *Counts) string {
	return when(now.Queued > 0, "Invalidations are queued (%d).", now.Queued)
}

// fewest is how often something must happen before its share means anything.
const fewest = 3

func slow(now *Snapshot, recent *Counts) string {
	late := max(recent.SlowTrips, recent.WithoutBackend[timedOut])
	return when(!now.BreakerOpen && late >= max(fewest, recent.Trips/10),
		"The backend is slow: %d of its last %d round trips took over %v, or ran out of time.",
		late, max(recent.Trips, late), slowTrip)
}

func emptied(_ *Snapshot, recent *Counts) string {
	return when(recent.Failovers[dropped] > 0, "The cache was emptied after a failover or a restart of the backend.")
}

func failedOver(_ *Snapshot, recent *Counts) string {
	return when(recent.Failovers[resent] > 0, "The backend has failed over.")
}

func behind(name string, w Watcher) string {
	return when(w.Lag > worryingLag, "The watcher %s is %v behind.", name, w.Lag.Round(time.Second))
}

func watcherFailing(name string, w Watcher) string {
	return when(w.Err != nil, "The watcher %s is failing.", name)
}

// failing also counts what a middleware notes as a failure, such as a response with the status 500.
func failing(name string, _ *Entity, recent *Counts) string {
	failed := max(recent.LoadErrors, min(recent.Causes[LoadFailed], recent.Loads))
	return when(failed > 0 && 4*failed >= recent.Loads,
		"%d of the last %d loads of %s failed.", failed, max(recent.Loads, failed), name)
}

func differing(name string, now *Entity, recent *Counts) string {
	times := cmp.Or(when(now.Verified[Different] > 1, "%d times", now.Verified[Different]), "once")
	return when(recent.Verified[Different] > 0,
		"%s differed from its source %s, last in %s.", name, times, now.Difference())
}

// share returns the part of the reads that went to the source for a reason.
func (n *Counts) share(reason Reason) float64 {
	return float64(n.Causes[reason]) / float64(max(Sum(n.Reads[:]), Sum(n.Causes[:]), 1))
}

// keptOutBy returns the commonest reason that only a change to the service ends. A guard that stops only a
// few reads, such as those of a signed-in user, is doing its job.
func (n *Counts) keptOutBy() (worst Reason) {
	for i, count := range n.Causes {
		class := reasons[i].Class
		if (class == Mistake || class == Guard && n.share(Reason(i)) >= 0.05) && count > n.Causes[worst] {
			worst = Reason(i)
		}
	}
	return worst
}

func keptOut(name string, _ *Entity, recent *Counts) string {
	reason := recent.keptOutBy()
	return when(reason != 0, "%s is not cached for %.0f%% of its reads: %s.",
		name, max(100*recent.share(reason), 1), reason.About().What)
}

// often holds if a reason has at least that share of many reads.
func often(reason Reason, least float64) func(string, *Entity, *Counts) string {
	return func(name string, _ *Entity, recent *Counts) string {
		share := recent.share(reason)
		return when(share > least && recent.Causes[reason] >= 10*fewest,
			"%s misses on %.0f%% of its reads: %s.", name, 100*share, reason.About().What)
	}
}

// commonest returns the reason for which most reads went to the source.
func (n *Counts) commonest() Reason {
	return Reason(slices.Index(n.Causes[:], slices.Max(n.Causes[:])))
}

// hardlyHits leaves out the causes that the service asks for, and those that other conditions name.
func hardlyHits(name string, _ *Entity, recent *Counts) string {
	others := []Reason{Bypass, PassedOn, ModeOff, ReadsNotOn, LoadFailed, Evicted, Unverified}
	share := 0.0
	for reason := range reasonCount + 1 {
		if reason.About().Class == Routine && !slices.Contains(others, reason) {
			share += recent.share(reason)
		}
	}
	return when(share >= 0.8 && Sum(recent.Reads[:]) >= 100,
		"%s misses on %.0f%% of its reads. Mostly, %s.", name, 100*share, recent.commonest().About().What)
}

func unwatched(name string, now *Entity, _ *Counts) string {
	return when(now.Meter != nil && now.Meter.Unwatched.Load(),
		"%s has loaded without a query through the watcher's handle, so changes to the database do not drop "+
			"those results.", name)
}

func notOn(name string, now *Entity, _ *Counts) string {
	return cmp.Or(
		when(now.Mode == "off", "%s is off.", name),
		when(now.Mode == "shadow", "%s is in shadow mode.", name),
		when(now.HeldBy != "", "%s is on, but is not cached while it reads %s, which is not.", name, now.HeldBy),
	)
}
