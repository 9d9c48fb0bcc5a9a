package memcached_test

import (
	"fmt"
	"log"

	"github.com/lamina/lamina/backend/memcached"
)

func ExampleOpen() {
	shared, err := memcached.Open("memcached://cache-1:11211,cache-2:11211", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer shared.Close()

	_, err = memcached.Open("memcached://app:sesame@cache-1,cache-2:port", nil)
	fmt.Println(err)
	// Output: memcached: bad URL: server 2: the port must be a number from 1 to 65535
}
