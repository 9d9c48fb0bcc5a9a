package databases

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/sqlwatch"
)

// childEnv makes the test binary a service's process, which a test can kill. It holds a childSpec.
const childEnv = "LAMINA_TEST_CHILD"

type childSpec struct {
	Database, Redis string
	Seed            uint64
}

// runChild writes, reads and relays until its input ends. It prints the id and version of each write that has committed.
func runChild(text string) {
	go func() {
		io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	var spec childSpec
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		log.Fatal(err)
	}
	db, errDB := sql.Open("pgx", spec.Database)
	b, errRedis := redis.Open(spec.Redis, nil)
	if err := errors.Join(errDB, errRedis); err != nil {
		log.Fatal(err)
	}
	c, err := cache.New(cache.Config{Service: "app", Backend: b, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	w, err := sqlwatch.New(c, db, sqlwatch.Options{Dialect: sqlwatch.Postgres})
	if err != nil {
		log.Fatal(err)
	}
	versions, err := defineVersions(c, w, db)
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	for w.Start(ctx) != nil {
		time.Sleep(50 * time.Millisecond)
	}
	random := rand.New(rand.NewPCG(spec.Seed, 0))
	for {
		id := random.IntN(historyRows)
		if version, err := writeVersion(ctx, db, id, time.Duration(random.IntN(20))*time.Millisecond); err == nil {
			fmt.Println(id, version)
		}
		_, _ = versions.Get(ctx, random.IntN(historyRows)) // only to fill the shared tier
		time.Sleep(10 * time.Millisecond)
	}
}

// startChild starts a process, and calls committed for each of its writes. kill ends it with no chance to clean up.
func startChild(t *testing.T, spec childSpec, committed func(id int, version int64)) (kill func()) {
	text, err := json.Marshal(spec)
	must(t, err)
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), childEnv+"="+string(text), "GORACE=halt_on_error=1"), os.Stderr
	_, errIn := cmd.StdinPipe()
	out, errOut := cmd.StdoutPipe()
	must(t, errors.Join(errIn, errOut, cmd.Start()))
	done := make(chan struct{})
	go func() {
		defer close(done)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			idText, versionText, _ := strings.Cut(lines.Text(), " ")
			id, errID := strconv.Atoi(idText)
			version, errVersion := strconv.ParseInt(versionText, 10, 64)
			if errID == nil && errVersion == nil {
				committed(id, version)
			}
		}
		if _ = cmd.Wait(); cmd.ProcessState.Exited() {
			t.Errorf("a child ended by itself: %v", cmd.ProcessState)
		}
	}()
	kill = func() { _ = cmd.Process.Kill(); <-done }
	t.Cleanup(kill)
	return kill
}
