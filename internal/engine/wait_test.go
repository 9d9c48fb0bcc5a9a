package engine

import (
	"slices"
	"testing"
	"time"

	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/remote"
)

func TestMoveOf(t *testing.T) {
	for name, c := range map[string]struct {
		offer
		want move
	}{
		"the leader gave up":             {offer{next: tryAgain}, goAgain},
		"it is the leader's own":         {offer{next: loadAlone}, goAlone},
		"a load will do":                 {offer{loaded: true, suits: true, current: true, recent: true}, take},
		"a tier's entry will do":         {offer{suits: true, current: true, recent: true}, take},
		"the caller has an absent key":   {offer{loaded: true, current: true, recent: true}, goAlone},
		"it may have been invalidated":   {offer{loaded: true, suits: true, recent: true}, refuse},
		"a load's result will not do":    {offer{loaded: true, suits: true, current: true}, goAlone},
		"a tier's entry is too old":      {offer{suits: true, current: true}, refuse},
		"invalidated, and too old also":  {offer{loaded: true, suits: true}, refuse},
		"invalidated, and an absent key": {offer{loaded: true}, goAlone},
	} {
		if got := moveOf(c.offer); got != c.want {
			t.Errorf("%s: move %d, want %d", name, got, c.want)
		}
	}
}

func TestAChunkCountsOnlyWantsThatAreNotDone(t *testing.T) {
	wants := make([]want[int, int], remote.ChunkSize+3)
	wants[0] = want[int, int]{done: true, spent: time.Hour}
	wants[1].spent = time.Second
	first, second := nextChunk(&wants), nextChunk(&wants)
	if len(first.wants) != remote.ChunkSize+1 || first.size != remote.ChunkSize || first.spent != time.Second {
		t.Errorf("the first chunk has %d of %d wants, and has spent %v", first.size, len(first.wants), first.spent)
	}
	if second.size != 2 || len(wants) != 0 {
		t.Errorf("the second chunk has %d wants, and %d are left", second.size, len(wants))
	}
}

func TestFlightsAreChunkedBySession(t *testing.T) {
	a, b := new(layer.Session), new(layer.Session)
	var all flights[int, int]
	for _, s := range []*layer.Session{a, a, a, b} {
		all = append(all, &flight[int, int]{search: search[int, int]{session: s}})
	}
	var sizes []int
	for chunk := range all.chunks {
		sizes = append(sizes, len(chunk))
	}
	if !slices.Equal(sizes, []int{3, 1}) {
		t.Errorf("the chunks have %v flights", sizes)
	}
}

func TestBackoffDoublesAfterTheFreeFailures(t *testing.T) {
	var b backoff
	var delays []time.Duration
	for range 100 {
		b.failed(0, 2)
		delays = append(delays, time.Duration(b.until.Load()))
	}
	if want := []time.Duration{0, 0, firstBackoff, 2 * firstBackoff}; !slices.Equal(delays[:4], want) || delays[99] != maxBackoff {
		t.Errorf("the delays are %v, and at last %v", delays[:4], delays[99])
	}
}
