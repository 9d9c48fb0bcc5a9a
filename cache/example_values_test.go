package cache_test

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"html/template"
	"log"
	"os"
	"strings"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
)

func ExampleSpec_localOnly() {
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	readTemplate := func(context.Context, string) (string, error) { return "<h1>Hello, {{.}}</h1>\n", nil }

	templates, err := cache.Define(c, cache.Spec[string, *template.Template]{
		Name:      "template",
		TTL:       time.Hour,
		LocalOnly: true,
		Size:      func(*template.Template) int { return 64 << 10 },
		Load: func(ctx context.Context, name string) (*template.Template, error) {
			text, err := readTemplate(ctx, name)
			if err != nil {
				return nil, err
			}
			return template.New(name).Parse(text)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	welcome, err := templates.Get(context.Background(), "welcome")
	if err != nil {
		log.Fatal(err)
	}
	if err := welcome.Execute(os.Stdout, "Zoë"); err != nil {
		log.Fatal(err)
	}
	// Output: <h1>Hello, Zoë</h1>
}

func ExampleEncryption() {
	ctx, store := context.Background(), memory.NewStore()
	b, idKey := store.Open(), make([]byte, 32)
	rand.Read(idKey)
	secret := base64.StdEncoding.EncodeToString([]byte(rand.Text() + "sample")) // a service reads it from its secret store

	key, err := base64.StdEncoding.DecodeString(secret)
	if err != nil {
		log.Fatal(err)
	}
	c, err := cache.New(cache.Config{
		Service:    "shop",
		Backend:    b,
		Encryption: &cache.Encryption{Keys: [][]byte{key}, IDKey: idKey},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	findUser := func(context.Context, string) (int64, error) { return 42, nil }
	users, err := cache.Define(c, cache.Spec[string, int64]{
		Name:    "user-by-email",
		TTL:     time.Hour,
		HideIDs: true,
		Load:    findUser,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(users.Get(ctx, "zoe@example.com"))
	name, err := users.Key(ctx, "zoe@example.com")
	fmt.Println(strings.Contains(name, "zoe"), err)

	worker, err := cache.New(cache.Config{Service: "shop", Backend: store.Open(), Encryption: &cache.Encryption{IDKey: idKey}})
	if err != nil {
		log.Fatal(err)
	}
	defer worker.Close()
	err = cache.InvalidateHidden(ctx, worker, "user-by-email", nil, "zoe@example.com")
	fmt.Println(err)
	// Output:
	// 42 <nil>
	// false <nil>
	// <nil>
}
