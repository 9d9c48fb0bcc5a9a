package memory_test

import (
	"context"
	"fmt"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
)

func Example() {
	store := memory.NewStore()
	first, second := store.Open(), store.Open()
	defer first.Close()
	defer second.Close()

	ctx := context.Background()
	first.Do(ctx, []backend.Op{{Kind: backend.Set, Key: "greeting", Value: []byte("hello"), TTL: time.Minute}})

	read := []backend.Op{{Kind: backend.Get, Key: "greeting"}}
	second.Do(ctx, read)
	fmt.Println(string(read[0].Value))
	// Output: hello
}
