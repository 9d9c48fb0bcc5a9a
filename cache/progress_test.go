package cache_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
)

// A distantBackend takes time for each round trip.
type distantBackend struct {
	backend.Pusher
	trip time.Duration
}

func (b distantBackend) travel(ctx context.Context) error {
	select {
	case <-time.After(b.trip / 2):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (b distantBackend) Do(ctx context.Context, ops []backend.Op) {
	_ = b.travel(ctx) // the memory backend fails by itself once ctx has ended
	b.Pusher.Do(ctx, ops)
	if err := b.travel(ctx); err != nil {
		for i := range ops {
			ops[i].OK, ops[i].Err = false, err
		}
	}
}

func (f *fleet) distantNode(trip time.Duration) *node {
	return f.node(onBackend(distantBackend{f.store.Open(), trip}, time.Hour))
}

// slowly returns a loader that reads db, and takes d to return.
func slowly(db *origin, d time.Duration) func(context.Context, int) (int, error) {
	return func(ctx context.Context, id int) (int, error) {
		defer time.Sleep(d)
		return db.load(ctx, id)
	}
}

// singleReads are the calls that return one record's value.
var singleReads = map[string]func(context.Context, *revEntity, int) (int, error){
	"Get": func(ctx context.Context, e *revEntity, id int) (int, error) { return e.Get(ctx, id) },
	"GetMany": func(ctx context.Context, e *revEntity, id int) (int, error) {
		revs, err := e.GetMany(ctx, []int{id, -id})
		return revs[id], err
	},
}

// Reads make progress although the page keeps changing while it loads, in each way that it can.
func TestReadersAreNotStarvedByInvalidations(t *testing.T) {
	const instances, products, length = 16, 10, time.Second
	type site struct {
		*node
		products, pages *revEntity
	}
	for name, c := range map[string]struct {
		load, writeEvery time.Duration
		invalidate       func(ctx context.Context, s site, n int) error
	}{
		"a dependency": {100 * time.Millisecond, time.Second / 30, func(ctx context.Context, s site, n int) error {
			return s.products.Invalidate(ctx, n%products)
		}},
		"the record": {20 * time.Millisecond, time.Second / 100, func(ctx context.Context, s site, _ int) error { return s.pages.Invalidate(ctx, 1) }},
		"the entity": {100 * time.Millisecond, time.Second / 30, func(ctx context.Context, s site, _ int) error { return s.pages.InvalidateAll(ctx) }},
		"the scope": {100 * time.Millisecond, time.Second / 30, func(ctx context.Context, s site, _ int) error {
			return s.InvalidateScope(ctx, byTenant, "a")
		}},
		"a tag": {100 * time.Millisecond, time.Second / 30, func(ctx context.Context, s site, _ int) error { return s.InvalidateTags(ctx, "sale") }},
	} {
		for readName, read := range singleReads {
			t.Run(name+", "+readName, func(t *testing.T) {
				inBubble(t, func(t *testing.T, f *fleet) {
					var written, invalidated atomic.Int64 // a page's value is how many writes it has seen
					start := func() site {
						s := site{node: f.distantNode(200 * time.Microsecond)}
						s.products = defineOn(s.node, revSpec{Name: "product", LoadMany: new(origin).loadMany})
						s.pages = defineOn(s.node, revSpec{Name: "page", Scope: dims(byTenant), Load: func(ctx context.Context, _ int) (int, error) {
							_, err := s.products.GetMany(ctx, idsBelow(products))
							seen := written.Load()
							time.Sleep(c.load)
							cache.Tag(ctx, "sale")
							return int(seen), err
						}})
						return s
					}
					ctx, end := byTenant.With(t.Context(), "a"), time.Now().Add(length)
					var workers sync.WaitGroup
					for i := range instances {
						s, r := start(), rand.New(rand.NewPCG(1, uint64(i)))
						for range 2 {
							pause := time.Duration(r.Int64N(int64(c.load))) + c.load/2
							workers.Go(func() {
								for time.Sleep(pause); time.Now().Before(end); time.Sleep(pause) {
									ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
									began, least := time.Now(), int(invalidated.Load())
									seen, err := read(ctx, s.pages, 1)
									cancel()
									if took := time.Since(began); err != nil || seen < least || took > 5*c.load {
										t.Errorf("a read took %v, saw %d of %d writes, and had the error %v", took, seen, least, err)
										return
									}
								}
							})
						}
					}
					for writer := start(); time.Now().Before(end); time.Sleep(c.writeEvery) {
						n := written.Add(1)
						noErr(t, c.invalidate(ctx, writer, int(n)))
						invalidated.Store(n) // the memory backend has pushed already
					}
					workers.Wait()
				})
			})
		}
	}
}

func TestAColdKeyIsLoadedOncePerFleetWhenDeadlinesAllow(t *testing.T) {
	const load = 100 * time.Millisecond
	for _, deadline := range []time.Duration{5 * load, 20 * load, time.Hour} {
		for _, changed := range []bool{false, true} {
			t.Run(fmt.Sprintf("deadline %v, changed before %v", deadline, changed), func(t *testing.T) {
				inBubble(t, func(t *testing.T, f *fleet) {
					db := new(origin)
					var entities []*revEntity
					for range 16 {
						entities = append(entities, defineOn(f.distantNode(time.Millisecond), revSpec{Load: slowly(db, load)}))
					}
					if changed { // a load that was invalidated once must not undo the sharing for good
						earlier := goGet(t.Context(), t, entities[0], 1)
						elapse(load / 2)
						noErr(t, entities[1].Invalidate(t.Context(), 1))
						earlier.want(0)
						elapse(time.Minute)
					}
					before := db.count()
					ctx, cancel := context.WithTimeout(t.Context(), deadline)
					defer cancel()
					var reads []*future[int]
					for _, e := range slices.Concat(entities, entities) {
						reads = append(reads, goGet(ctx, t, e, 1))
					}
					for _, r := range reads {
						r.want(0)
					}
					db.wantLoads(t, before+1)
				})
			})
		}
	}
}

func TestACallerLoadsBeforeAnotherInstancesLeaseFailsIt(t *testing.T) {
	for name, read := range singleReads {
		for _, joins := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, joining a patient caller %v", name, joins), func(t *testing.T) {
				inBubble(t, func(t *testing.T, f *fleet) {
					db := new(origin)
					stuck := db.stall(t)
					holder := goGet(t.Context(), t, defineOn(f.node(), revSpec{Load: db.load}), 1)
					stuck.await()

					e := defineOn(f.node(), revSpec{Load: slowly(db, 100*time.Millisecond)})
					if joins {
						defer goGet(t.Context(), t, e, 1).want(0)
						elapse(time.Second)
					}
					defer holder.want(0)
					defer stuck.open()
					ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
					defer cancel()
					_, err := read(ctx, e, 1)
					noErr(t, err)
				})
			})
		}
	}
}

// Reads make progress although the other instance's load may be invalidated too, and then the next one's.
func TestACallerThatWaitedForAnInvalidatedLoadWaitsForNoLease(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		const load = 100 * time.Millisecond
		db := new(origin)
		here := defineOn(f.node(), revSpec{Load: slowly(db, load)})
		there := defineOn(f.node(), revSpec{Load: slowly(db, 10*load)})
		defer goGet(t.Context(), t, here, 1).want(0)
		elapse(load / 4)
		began, joiner := time.Now(), goGet(t.Context(), t, here, 1)
		elapse(load / 4)
		noErr(t, there.Invalidate(t.Context(), 1))
		defer goGet(t.Context(), t, there, 1).want(0)
		joiner.want(0)
		if took := time.Since(began); took > 2*load {
			t.Errorf("the read took %v, want no more than two loads of %v", took, load)
		}
		db.wantLoads(t, 3)
	})
}

// A load has no deadline but LoadTimeout, so the deadline of its caller must reach the reads inside it.
func TestANestedReadLoadsBeforeAnotherInstancesLeaseFailsItsCaller(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db := new(origin)
		stuck := db.stall(t)
		holder := goGet(t.Context(), t, defineOn(f.node(), revSpec{Load: db.load}), 1)
		stuck.await()
		defer holder.want(0)
		defer stuck.open()

		n := f.node()
		pages := defineOn(n, revSpec{Name: "page", Load: defineOn(n, revSpec{Load: slowly(db, 100*time.Millisecond)}).Get})
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		wantGet(ctx, t, pages, 1, 0)
	})
}

// Loading 11 reads 1, and loading 12 reads 2. Each instance has the turn for one of those, and a
// load that waits for that turn is the one that the other instance needs.
func TestALoadHoldsNoLeaseWhileItWaitsForATurn(t *testing.T) {
	for name, read := range singleReads {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				proceed := make(chan struct{})
				define := func() (e *revEntity) {
					e = defineOn(f.node(), revSpec{MaxConcurrentLoads: 1, Load: func(ctx context.Context, id int) (int, error) {
						if id < 10 {
							return id, nil
						}
						<-proceed
						return e.Get(ctx, id-10)
					}})
					return e
				}
				a, b, ctx := define(), define(), t.Context()
				running := []*future[int]{goGet(ctx, t, a, 11), goGet(ctx, t, b, 12)}
				synctest.Wait()
				queued := []*future[int]{
					inBackground(t, func() (int, error) { return read(ctx, b, 1) }),
					inBackground(t, func() (int, error) { return read(ctx, a, 2) }),
				}
				synctest.Wait()
				began := time.Now()
				close(proceed)
				for i := range 2 {
					running[i].want(i + 1)
					queued[i].want(i + 1)
				}
				wantBetween(t, "the time", time.Since(began), 0, 500*time.Millisecond)
			})
		})
	}
}

// Loading 13 reads 3, as a category reads its parent.
func TestABatchMayHoldARecordThatAnotherOfItsRecordsReads(t *testing.T) {
	for _, many := range []bool{false, true} {
		for _, turns := range []int{0, 1} {
			for name, read := range map[string]func(*testing.T, *revEntity){
				"GetMany": func(t *testing.T, e *revEntity) {
					wantEqual(t, "GetMany", wantMany(t.Context(), t, e, []int{13, 3}, 2), map[int]int{13: 103, 3: 3})
				},
				"Bypass": func(t *testing.T, e *revEntity) { wantMany(cache.Bypass(t.Context()), t, e, []int{13, 3}, 2) },
				"Warm": func(t *testing.T, e *revEntity) {
					_, err := e.Warm(t.Context(), slices.Values([]int{13, 3}), nil)
					noErr(t, err)
				},
			} {
				t.Run(fmt.Sprintf("%s, LoadMany %v, MaxConcurrentLoads %d", name, many, turns), func(t *testing.T) {
					inBubble(t, func(t *testing.T, f *fleet) {
						var e *revEntity
						db, spec := new(origin), revSpec{MaxConcurrentLoads: turns}
						load := func(ctx context.Context, id int) (int, error) {
							if id < 10 {
								return db.load(ctx, id)
							}
							parent, err := e.Get(ctx, id-10)
							return 100 + parent, err
						}
						if spec.Load = load; many {
							spec.Load, spec.LoadMany = nil, func(ctx context.Context, ids []int) (revs map[int]int, err error) {
								revs = make(map[int]int)
								for _, id := range ids {
									if revs[id], err = load(ctx, id); err != nil {
										return nil, err
									}
								}
								return revs, nil
							}
						}
						db.set(3, 3)
						e = defineOn(f.node(), spec)
						began := time.Now()
						read(t, e)
						wantBetween(t, "the time", time.Since(began), 0, 500*time.Millisecond)

						wantGet(t.Context(), t, e, 13, 103)
						db.set(3, 4)
						noErr(t, e.Invalidate(t.Context(), 3))
						wantGet(t.Context(), t, e, 13, 104)
					})
				})
			}
		}
	}
}
