package census

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cmd/lamina/internal/scan"
)

func TestVariedKeysTakeBoundedMemory(t *testing.T) {
	const n, values = maxRows + 1, 2 * maxDistinct
	var keys []scan.Key
	for i := range n {
		keys = append(keys, scan.Key{Name: fmt.Sprintf("p%d:{%d}", i, i), Bytes: 1})
		if i%100 == 0 {
			keys = append(keys, scan.Key{Name: fmt.Sprintf("hot:{hot}%d", i), Bytes: 1})
		}
	}
	hot := int64(len(keys) - n)
	for i := range values {
		keys = append(keys, scan.Key{Name: fmt.Sprintf("s:e:v0-fcbhlq9d:ga:1:few=%d:many=%d", i%maxDistinct, i), Bytes: 1})
	}
	c := New(memory.NewStore().Open())
	for page := range slices.Chunk(keys, 500) {
		if err := c.Add(t.Context(), page); err != nil {
			t.Fatal(err)
		}
	}
	r := c.Report(2)
	if r.Total.Keys != int64(len(keys)) || !r.Trimmed || len(c.prefixes.rows) > maxRows || len(c.hashTags.rows) > maxRows {
		t.Errorf("got %v in all, trimmed %t, %d prefixes and %d hash tags", r.Total, r.Trimmed, len(c.prefixes.rows), len(c.hashTags.rows))
	}
	if r.Prefixes[0] != (Named{"hot:", Usage{hot, hot}}) || r.HashTags[0] != (Named{"hot", Usage{hot, hot}}) {
		t.Errorf("the heaviest rows are %v and %v", r.Prefixes[0], r.HashTags[0])
	}
	// A fifth is over eight standard deviations of the estimate.
	if many := r.Dimensions[0]; !many.Estimated || many.Values < values*4/5 || many.Values > values*6/5 {
		t.Errorf("%d values are counted as %+v", values, many)
	}
	if few := r.Dimensions[1]; few.Estimated || few.Values != maxDistinct {
		t.Errorf("%d values are counted as %+v", maxDistinct, few)
	}
}
