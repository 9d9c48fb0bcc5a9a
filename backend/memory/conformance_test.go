package memory_test

import (
	"testing"
	"testing/synctest"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/backendtest"
	"github.com/lamina/lamina/backend/memory"
)

func TestConformance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.NewStore()
		if err := backendtest.Check(func() (backend.Backend, error) { return store.Open(), nil }, nil); err != nil {
			t.Error(err)
		}
	})
}
