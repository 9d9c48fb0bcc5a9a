package census

import (
	"fmt"
	"testing"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cmd/lamina/internal/scan"
)

func TestVariedKeysTakeBoundedMemory(t *testing.T) {
	const n = 3 * maxRows
	c := New(memory.NewStore().Open())
	for i := range n {
		if err := c.Add(t.Context(), []scan.Key{
			{Name: fmt.Sprintf("p%d:{%d}", i, i), Bytes: 1},
			{Name: fmt.Sprintf("hot:{hot}%d", i), Bytes: 1},
			{Name: fmt.Sprintf("s:e:v0-a:ga:1:few=%d:many=%d", i%maxDistinct, i), Bytes: 1},
		}); err != nil {
			t.Fatal(err)
		}
	}
	r := c.Report(2)
	if r.Total.Keys != 3*n || !r.Trimmed || len(c.prefixes.rows) > maxRows || len(c.hashTags.rows) > maxRows {
		t.Errorf("got %v in all, trimmed %t, %d prefixes and %d hash tags", r.Total, r.Trimmed, len(c.prefixes.rows), len(c.hashTags.rows))
	}
	if r.Prefixes[0] != (Named{"hot:", Usage{n, n}}) || r.HashTags[0] != (Named{"hot", Usage{n, n}}) {
		t.Errorf("the heaviest rows are %v and %v", r.Prefixes[0], r.HashTags[0])
	}
	// A fifth is over eight standard deviations of the estimate.
	if many := r.Dimensions[0]; !many.Estimated || many.Values < n*4/5 || many.Values > n*6/5 {
		t.Errorf("%d values are counted as %+v", n, many)
	}
	if few := r.Dimensions[1]; few.Estimated || few.Values != maxDistinct {
		t.Errorf("%d values are counted as %+v", maxDistinct, few)
	}
}
