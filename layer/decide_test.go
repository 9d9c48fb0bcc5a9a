package layer

import (
	"testing"
	"time"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
)

// usual returns the facts of a load that nothing went wrong with.
func usual() facts {
	return facts{Result: Result{Life: local.Life{Fresh: time.Minute, Keep: time.Minute}}, captured: true, reachable: true}
}

func TestDecide(t *testing.T) {
	const none, byValue, byTick = generation.Unverified, generation.ByValue, generation.ByTick
	dropped := func(proof generation.Proof, why metrics.Reason) Decision {
		return Decision{Proof: proof, DontWait: true, NotStored: why}
	}
	localOnly := func(proof generation.Proof) Decision {
		return Decision{Proof: proof, Local: StoreValue, DontWait: true, NotStored: metrics.BackendFailed}
	}
	stored := Decision{Proof: byValue, Local: StoreValue, Remote: StoreValue}
	removed := Decision{Proof: byValue, Local: Remove, Remote: Remove, DontWait: true}
	outage := func(f *facts) { f.captured, f.reachable = false, false }

	for _, tt := range []struct {
		name   string
		change func(*facts)
		want   Decision
	}{
		{"a value", func(*facts) {}, stored},
		{"a cached absence", func(f *facts) { f.Absent = true }, stored},
		{"a value that expires before others look again", func(f *facts) { f.Life.Fresh = briefLife - 1 },
			Decision{Proof: byValue, Local: StoreValue, Remote: StoreValue, DontWait: true}},
		{"a push that only announced a longer TTL", func(f *facts) { f.byTick.invalidated = true }, stored},

		{"no result", func(f *facts) { f.Abandoned = true }, Decision{Proof: none}},
		{"an error", func(f *facts) { f.Failed = true }, Decision{Proof: byValue}},
		{"a shadow load of a valid entry", func(f *facts) { f.Redundant = true }, Decision{Proof: byValue}},
		{"a private result", func(f *facts) { f.Private = metrics.NoStore }, dropped(none, metrics.NoStore)},
		{"a private error", func(f *facts) { f.Private, f.Failed = metrics.UndeclaredDimension, true }, dropped(none, metrics.UndeclaredDimension)},
		{"an absence that is not cached", func(f *facts) { f.Absent, f.Forget = true, true }, removed},
		{"an absence that has expired", func(f *facts) { f.Absent, f.expired = true, true }, removed},
		{"a value that has expired", func(f *facts) { f.expired = true }, dropped(byValue, metrics.BuiltFromExpired)},
		{"too large", func(f *facts) { f.tooLarge = true }, dropped(byValue, metrics.TooLarge)},
		{"rejected by Validate", func(f *facts) { f.Rejected = true }, dropped(byValue, metrics.Rejected)},
		{"a new key that was turned away", func(f *facts) { f.notAdmitted = true }, dropped(none, metrics.NotAdmitted)},
		{"too many dependencies", func(f *facts) { f.tooMany, f.unverified = true, true }, dropped(none, metrics.TooManyDependencies)},
		{"it read something unverified", func(f *facts) { f.unverified = true }, dropped(none, metrics.Unverified)},
		{"invalidated during the load", func(f *facts) { f.byValue.invalidated = true }, dropped(byValue, metrics.InvalidatedDuringLoad)},

		{"a late tag, for the first time", func(f *facts) { f.byValue.lateTag = true },
			Decision{Proof: none, Local: StoreTags, Remote: StoreTags, NotStored: metrics.Unverified}},
		{"a late tag again", func(f *facts) { f.byValue.lateTag, f.hinted = true, true },
			Decision{Proof: none, Local: StoreTags, Remote: StoreTags, DontWait: true, NotStored: metrics.Unverified}},

		{"no backend", func(f *facts) { outage(f); f.embedded = true }, Decision{Proof: byTick, Local: StoreValue}},
		{"LocalOnly", func(f *facts) { f.localOnly = true }, Decision{Proof: byValue, Local: StoreValue}},
		{"LocalOnly in an outage", func(f *facts) { outage(f); f.localOnly = true }, localOnly(byTick)},
		{"an outage", outage, localOnly(byTick)},
		{"an outage since the claim", func(f *facts) { f.reachable = false }, localOnly(byTick)},
		{"it read an entry from an outage", func(f *facts) { f.byValue.missing = true }, localOnly(byTick)},
		{"a full backend", func(f *facts) { f.writeRefused = true }, localOnly(byValue)},
		{"invalidated here in an outage", func(f *facts) { outage(f); f.byTick.invalidated = true }, dropped(byTick, metrics.InvalidatedDuringLoad)},
		{"invalidated, and then an outage", func(f *facts) { f.reachable, f.byValue.invalidated = false, true }, dropped(byValue, metrics.InvalidatedDuringLoad)},
		{"neither proof", func(f *facts) { outage(f); f.byTick.missing = true }, dropped(none, metrics.Unverified)},
	} {
		t.Run(tt.name, func(t *testing.T) {
			f := usual()
			tt.change(&f)
			if got := decide(&f); got != tt.want {
				t.Errorf("decide = %+v, want %+v", got, tt.want)
			}
		})
	}
}

// Only a result with a proof is stored: that holds over every combination of the facts that bear on it.
func TestDecideStoresOnlyWhatItCanProve(t *testing.T) {
	f := usual()
	flags := []*bool{
		&f.Abandoned, &f.Failed, &f.notAdmitted, &f.embedded, &f.localOnly, &f.unverified, &f.captured, &f.reachable, &f.writeRefused,
		&f.byValue.missing, &f.byValue.lateTag, &f.byValue.invalidated, &f.byTick.missing, &f.byTick.lateTag, &f.byTick.invalidated,
	}
	for bits := range 1 << len(flags) {
		for i, flag := range flags {
			*flag = bits>>i&1 == 1
		}
		d := decide(&f)
		proof := map[generation.Proof]evidence{generation.Unverified: {missing: true}, generation.ByValue: f.byValue, generation.ByTick: f.byTick}[d.Proof]
		if d.Local == StoreValue && (proof != evidence{} || f.unverified || f.Failed || f.Abandoned) {
			t.Fatalf("%+v is kept locally: %+v", f, d)
		}
		if d.Remote == StoreValue && (d.Local != StoreValue || d.Proof != generation.ByValue || !f.captured || f.localOnly) {
			t.Fatalf("%+v is sent to the backend: %+v", f, d)
		}
	}
}
