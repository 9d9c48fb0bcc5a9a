package inspect

import (
	"testing"

	"github.com/lamina/lamina/layer/generation"
)

// A read can find the backend's entry invalid, and look for the cause in a local one that is not.
func TestBlameOfAnUnchangedEntryInACacheWithSecrets(t *testing.T) {
	c := &Catalog{Service: "shop"}
	c.secrets.Store(&map[string]bool{"shop:gen:entity:account": true})
	state := generation.NewMirror(0, 0).Hold("shop:gen:entity:account")
	unchanged := &generation.Basis{
		Proof: generation.ByTick, Began: state.LastChange(), Dependencies: []generation.Dependency{{State: state}},
	}
	if key := c.Blame(unchanged); key != "" {
		t.Errorf("%q is blamed", key)
	}
}
