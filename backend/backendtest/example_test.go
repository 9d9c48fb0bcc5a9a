package backendtest_test

import (
	"fmt"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/backendtest"
	"github.com/lamina/lamina/backend/memory"
)

func ExampleCheck() {
	store := memory.NewStore()
	open := func() (backend.Backend, error) { return store.Open(), nil }
	fmt.Println(backendtest.Check(open, nil))
	// Output: <nil>
}
