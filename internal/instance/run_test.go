package instance

import (
	"testing"
	"time"

	"github.com/lamina/lamina/layer/local"
)

func TestLife(t *testing.T) {
	const now, never = 1000, time.Hour
	policy := &Policy{TTL: 100, NotFoundTTL: 10, StaleWhileRevalidate: 5, StaleIfError: 7}
	for name, c := range map[string]struct {
		report         Report
		failed, absent bool
		fresh, keep    time.Duration
	}{
		"the policy's":                    {Report{Deadline: never}, false, false, 1100, 1107},
		"SetTTL":                          {Report{Deadline: never, ttl: 300}, false, false, 1300, 1307},
		"SetLife outranks SetTTL":         {Report{Deadline: never, ttl: 300, life: &life{-1, 50}}, false, false, 999, 1049},
		"an inherited deadline":           {Report{Deadline: 1020, life: &life{500, 1}}, false, false, 1020, 1021},
		"an absence is never stale":       {Report{Deadline: never}, true, true, 1010, 1010},
		"SetTTL only shortens an absence": {Report{Deadline: never, ttl: 300}, true, true, 1010, 1010},
		"an error":                        {Report{Deadline: 1020, ttl: 3}, true, false, 1020, 1020},
	} {
		want := local.Life{Written: now, Fresh: c.fresh, Keep: c.keep}
		if got := c.report.Life(policy, now, c.failed, c.absent); got != want {
			t.Errorf("%s: %+v, want %+v", name, got, want)
		}
	}
}
