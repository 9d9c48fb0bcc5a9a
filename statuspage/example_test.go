package statuspage_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/statuspage"
)

func ExampleNew() {
	c, err := cache.New(cache.Config{Service: "catalog"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	admin := http.NewServeMux()

	page, err := statuspage.New(c, statuspage.Options{})
	if err != nil {
		log.Fatal(err)
	}
	admin.Handle("/debug/cache", page)

	w := httptest.NewRecorder()
	admin.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/debug/cache?format=json", nil))
	fmt.Println(w.Code, w.Header().Get("Content-Type"))
	// Output: 200 application/json
}
