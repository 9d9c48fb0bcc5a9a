package main

import (
	"database/sql"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func get(h http.Handler, path string) (body, cacheStatus string) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return strings.TrimSpace(w.Body.String()), w.Header().Get("Cache-Status")
}

// wantHit waits until path is served from the cache with that body.
func wantHit(t *testing.T, h http.Handler, path, want string) {
	t.Helper()
	for end := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		body, status := get(h, path)
		if body == want && strings.Contains(status, "hit") {
			return
		} else if time.Now().After(end) {
			t.Fatalf("%s: got %s (%s), want a hit with %s", path, body, status, want)
		}
	}
}

func TestAChangeFromAnotherConnectionReachesThePages(t *testing.T) {
	t.Setenv("REDIS_URL", "")
	const ada, bo, absent = `{"Name":"Ada","Email":"ada@example.com"}`, `{"Name":"Bo","Email":"bo@example.com"}`, "404 page not found"
	file := filepath.Join(t.TempDir(), "users.db")
	err := run(t.Context(), file, func(api, status http.Handler) error {
		wantHit(t, api, "/acme/teams/sales", `{"1":`+ada+`,"2":`+bo+`}`)
		wantHit(t, api, "/acme/users/bo@example.com", bo)
		wantHit(t, api, "/other/teams/sales", `{}`)

		other, err := sql.Open("sqlite", file+sqliteOptions)
		if err != nil {
			return err
		}
		defer other.Close()
		if _, err := other.ExecContext(t.Context(), `UPDATE users SET team = 'support', email = 'b@example.com' WHERE id = 2`); err != nil {
			return err
		}
		wantHit(t, api, "/acme/teams/sales", `{"1":`+ada+`}`)
		wantHit(t, api, "/acme/users/bo@example.com", absent)
		wantHit(t, api, "/acme/users/b@example.com", `{"Name":"Bo","Email":"b@example.com"}`)
		if page, _ := get(status, "/"); !strings.Contains(page, "user-id") {
			t.Errorf("the status page does not list the entities:\n%s", page)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
