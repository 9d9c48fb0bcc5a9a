package main_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
)

var toolDir string

func TestMain(m *testing.M) {
	defer func() { os.RemoveAll(toolDir) }()
	m.Run()
}

// builtTool returns the path of the tool, which it builds on first use. It has the race detector if
// the tests do, so that no package is compiled twice.
var builtTool = sync.OnceValues(func() (path string, err error) {
	if toolDir, err = os.MkdirTemp("", "lamina"); err != nil {
		return "", err
	}
	path = filepath.Join(toolDir, "lamina.exe") // the suffix that Windows needs harms nobody
	info, ok := debug.ReadBuildInfo()
	race := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	if out, err := exec.Command("go", "build", "-race="+strconv.FormatBool(race), "-buildvcs=false", "-ldflags=-w", "-o", path, ".").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return path, nil
})

// A tool runs the built program with REDIS_URL set to url.
type tool struct {
	testing.TB
	url string
}

// A toolRun is a process of the tool.
type toolRun struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

func (t tool) start(args ...string) *toolRun {
	t.Helper()
	path, err := builtTool()
	if err != nil {
		t.Fatal(err)
	}
	r := &toolRun{Cmd: exec.CommandContext(t.Context(), path, args...)}
	r.Env = append(os.Environ(), "REDIS_URL="+t.url, "GORACE=atexit_sleep_ms=0")
	r.Stdout, r.Stderr = &r.stdout, &r.stderr
	if err := r.Start(); err != nil {
		t.Fatal(err)
	}
	return r
}

// finish checks the exit code, and that the output is safe for a terminal.
func (t tool) finish(r *toolRun, code int) (stdout, stderr string) {
	t.Helper()
	err := r.Wait()
	stdout, stderr = r.stdout.String(), r.stderr.String()
	if r.ProcessState.ExitCode() != code {
		t.Fatalf("lamina %q: %v; want exit code %d\n%s%s", r.Args[1:], err, code, stdout, stderr)
	}
	if strings.ContainsFunc(stdout+stderr, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) || r == '\ufffd' }) {
		t.Errorf("lamina %q printed what is not printable: %q", r.Args[1:], stdout+stderr)
	}
	return stdout, stderr
}

// patient keeps a loaded machine from failing a command.
const patient = "--timeout=1m"

func (t tool) ok(args ...string) string {
	t.Helper()
	stdout, stderr := t.finish(t.start(append([]string{args[0], patient}, args[1:]...)...), 0)
	if stderr != "" {
		t.Errorf("lamina %q wrote to standard error: %s", args, stderr)
	}
	return stdout
}

// fails returns the one line that a failing command prints.
func (t tool) fails(code int, args ...string) string {
	t.Helper()
	stdout, stderr := t.finish(t.start(args...), code)
	if stdout != "" || strings.Count(stderr, "\n") != 1 || !strings.HasPrefix(stderr, "lamina: ") {
		t.Errorf("lamina %q: want one line of error and no output, got %q and %q", args, stderr, stdout)
	}
	return stderr
}

func (t tool) has(output string, wants ...string) {
	t.Helper()
	spaced := strings.Join(strings.Fields(output), " ")
	for _, want := range wants {
		if !strings.Contains(spaced, want) {
			t.Errorf("want %q in:\n%s", want, output)
		}
	}
}

func toolJSON[T any](t tool, args ...string) T {
	t.Helper()
	return decodeOutput[T](t, t.ok(append(args, "--json")...))
}

func decodeOutput[T any](t tool, output string) (result T) {
	t.Helper()
	if err := json.Unmarshal([]byte(output), &result); err != nil {
		t.Fatalf("%v in %s", err, output)
	}
	return result
}

// runCommands tests each command on nodes, which it empties in between. The URL names a single node.
func runCommands(t *testing.T, nodes ...*testserver.RedisServer) {
	for name, test := range map[string]func(tool, []*testserver.RedisServer){
		"explain":    explainSaysWhyAnEntryIsInvalid,
		"invalidate": invalidateReachesARunningService,
		"audit":      auditCountsWhatIsThere,
		"evict":      evictDeletesOnlyWhatItNames,
	} {
		t.Run(name, func(t *testing.T) { test(tool{t, nodes[0].URL()}, nodes) })
		for _, node := range nodes {
			node.Do("FLUSHALL")
		}
	}
}

func TestCommandsOnAServer(t *testing.T) {
	t.Parallel()
	runCommands(t, testserver.Redis(t))
}

// A cluster takes seconds to start, so all that need one share it.
func TestCommandsOnACluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t)
	runCommands(t, cluster.Nodes...)
	t.Run("moving slot", func(t *testing.T) { scansNoticeAMovingSlot(tool{t, cluster.URL()}, cluster) })
	t.Run("moved slot", func(t *testing.T) { scansNoticeAMovedSlot(tool{t, cluster.URL()}, cluster) })
}

var (
	tenantDim = keyspace.NewDimension("tenant", nil)
	userDim   = keyspace.NewDimension("user", &keyspace.DimensionOptions{Secret: true})
	localeDim = keyspace.NewDimension("locale", &keyspace.DimensionOptions{Default: "en"})
)

type dimList = []*keyspace.Dimension

func (t tool) tenant(value string) context.Context { return tenantDim.With(t.Context(), value) }

// service starts an instance of the named service.
func (t tool) service(name string) *cache.Cache {
	t.Helper()
	store, err := redis.Open(t.url, nil)
	if err != nil {
		t.Fatal(err)
	}
	return cachetest.New(t, cache.Config{Service: name, Backend: store})
}

// A revisions is an entity whose value is the number of the load that made it.
type revisions[K comparable] struct {
	*cache.Entity[K, int64]
	t     tool
	loads atomic.Int64
}

func defineRevisions[K comparable](t tool, c *cache.Cache, spec cache.Spec[K, int64], tags ...string) *revisions[K] {
	t.Helper()
	r := &revisions[K]{t: t}
	spec.TTL = max(spec.TTL, time.Hour)
	spec.Load = func(ctx context.Context, _ K) (int64, error) {
		cache.Tag(ctx, tags...)
		return r.loads.Add(1), nil
	}
	r.Entity = mustDefine(t, c, spec)
	return r
}

func mustDefine[K comparable, V any](t tool, c *cache.Cache, spec cache.Spec[K, V]) *cache.Entity[K, V] {
	t.Helper()
	e, err := cache.Define(c, spec)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func (r *revisions[K]) get(ctx context.Context, id K) int64 {
	r.t.Helper()
	n, err := r.Get(ctx, id)
	if err != nil {
		r.t.Fatal(err)
	}
	return n
}

// storedKey reads id, and returns the key under which it is stored.
func storedKey[K comparable, V any](ctx context.Context, t tool, e *cache.Entity[K, V], id K) string {
	t.Helper()
	_, err := e.Get(ctx, id)
	key, keyErr := e.Key(ctx, id)
	if err != nil || keyErr != nil {
		t.Fatal(err, keyErr)
	}
	return key
}

// onOwner runs a command on whichever of nodes holds its key.
func onOwner(t tool, nodes []*testserver.RedisServer, args ...string) {
	t.Helper()
	var err error
	for _, node := range nodes {
		if _, err = node.Try(args...); err == nil {
			return
		}
	}
	t.Fatal(err)
}

func TestToolDescribesItself(t *testing.T) {
	t.Parallel()
	lamina := tool{t, "redis://:hunter2@" + testserver.FreeAddr(t)}
	run := func(args ...string) string {
		stdout, _ := lamina.finish(lamina.start(args...), 0)
		return stdout
	}
	lamina.has(run("--version"), "lamina version (devel)")
	lamina.has(run("--help"), "explain", "invalidate", "audit", "evict", "proxy", "Exit codes")
	lamina.has(run("__completeNoDesc", "invalidate", "sc"), "scope")
	lamina.has(run("completion", "bash"), "__start_lamina")
	if stdout := run("__complete", "audit", "--service", ""); stdout != ":4\n" {
		t.Errorf("a service's name is completed with %q; want no file names", stdout)
	}
	lamina.has(run("help", "invalidate", "scope"), "Examples:", "scope tenant=42")
	for _, command := range []string{"explain", "invalidate", "audit", "evict"} {
		help := run(command, "--help")
		lamina.has(help, "Examples:", "--redis URL", "--service NAME", "--json")
		if strings.Contains(help, "hunter2") {
			t.Errorf("the help of %s shows the password", command)
		}
	}
}

func TestToolRefusesBadArguments(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	lamina, monitor := tool{t, server.URL()}, server.Monitor()
	for line, want := range map[string]string{
		"audti":           "Did you mean this? audit",
		"audit shop":      "lamina audit [--service NAME]",
		"audit --bogus":   "unknown flag: --bogus",
		"audit --rate -1": "may not be negative",
		"audit --redis=":  "no server",
		"audit --redis http://:hunter2@" + server.Addr(): "redis://",
		"audit --service cat*":                           "may hold only",
		"audit --service=":                               "--service is empty",
		"redis://:hunter2@" + server.Addr():              "unknown command",
		"explain":                                        "the form is: lamina explain KEY",
		"explain redis://:hunter2@" + server.Addr():      "redis://***@" + server.Addr(),
		"explain session:\x1b[2J":                        "not a lamina key",
		"explain a:gen:all --service b":                  "belongs to service a",
		"invalidate all":                                 "no service",
		"invalidate --service s":                         "say what to invalidate",
		"invalidate --service s user=hunter2":            "all, entity, scope, tag or record",
		"help audti":                                     "unknown command",
		"help invalidate everything":                     "unknown command",
		"completion":                                     "bash, zsh, fish or powershell",
		"completion bsah":                                "bash, zsh, fish or powershell",
		"invalidate --service s all product":             "got 1 argument",
		"invalidate --service s entity gen":              "reserved",
		"invalidate --service s scope hunter2":           "NAME=VALUE",
		"invalidate --service s scope tenant=":           "empty value",
		"invalidate --service s record product":          "ENTITY ID...",

		"invalidate --service s record p 1 --scope a=1 --scope a=2": "given twice",
		"invalidate --service s record p 1 100% --escaped":          "two hex digits",
		"evict --yes":                                    "no service",
		"evict --yes --service *":                        "may hold only",
		"evict --yes --service s --entity p":             "version",
		"evict --yes --service s --entity= --version=":   "name is empty",
		"evict --yes --service s --entity p --version *": "as audit shows it",
	} {
		got := lamina.fails(2, strings.Fields(line)...)
		if lamina.has(got, want); strings.Contains(got, "hunter2") {
			t.Errorf("a secret is shown: %s", got)
		}
	}
	lamina.has(tool{t, ""}.fails(2, "audit"), "give --redis URL, or set REDIS_URL")
	if sent := monitor.Commands(); len(sent) > 0 {
		t.Errorf("bad command lines sent %q", sent)
	}
}

func TestToolReportsServersThatFail(t *testing.T) {
	t.Parallel()
	locked, silent := testserver.Redis(t, "--requirepass", "right"), testserver.Link(t, testserver.Redis(t).Addr())
	silent.Silence()
	for _, line := range []string{"explain s:gen:all", "invalidate --service s all", "audit", "evict --service s --yes"} {
		args, dead := append(strings.Fields(line), patient), testserver.FreeAddr(t)
		lamina := tool{t, "redis://:hunter2@" + locked.Addr()}
		got := lamina.fails(1, args...)
		if lamina.has(got, "authentication failed"); strings.Contains(got, "hunter2") || strings.Contains(got, "queue") {
			t.Errorf("the error shows the password, or promises a later delivery: %s", got)
		}
		lamina.has(lamina.fails(1, append(args, "--redis", "redis://"+dead)...), dead, "refused")
		lamina.fails(1, append(args, "--redis", silent.URL(), "--timeout=100ms")...)
		lamina.ok(append(args, "--redis", " REDIS://:right@"+locked.Addr()+"\r\n")...)
	}
}
