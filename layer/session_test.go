package layer_test

import (
	"strings"
	"testing"

	"github.com/lamina/lamina/layer"
)

func TestASessionThatIsClosedTwiceIsNotReusedTwice(t *testing.T) {
	twoPrograms(t, func(t *testing.T, a, _ *program) {
		open := func(entity string) *layer.Session {
			s := a.Open(layer.Plan{Wide: []string{"shop:gen:all"}, Head: "shop:" + entity + ":g", Records: 1, Observer: a.steps})
			t.Cleanup(s.Close)
			return s
		}
		for range 20 { // under the race detector, a pool drops some of what it is given
			s := open("item")
			s.Close()
			s.Close()
			users, _ := open("user"), open("order")
			slot := new(layer.Slot)
			users.Add(slot, "shop:gen:user:1", ":1")
			if key, _ := users.Key(t.Context(), slot); !strings.HasPrefix(key, "shop:user:") {
				t.Fatalf("a user's key is %q", key)
			}
		}
	})
}
