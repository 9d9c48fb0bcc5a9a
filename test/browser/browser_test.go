package browser

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serveCatalog starts the example with traffic, and returns the URL of its status page.
func serveCatalog(t *testing.T) (url string, process *os.Process) {
	program := filepath.Join(t.TempDir(), "catalog")
	build := exec.CommandContext(t.Context(), "go", "build", "-o", program, "./catalog")
	build.Dir = "../../examples"
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	cmd := exec.CommandContext(t.Context(), program, "-listen", "127.0.0.1:0", "-traffic")
	cmd.Env, cmd.Stderr = []string{"TMPDIR=" + t.TempDir()}, os.Stderr // with no REDIS_URL or DATABASE_URL
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if url, ok := strings.CutPrefix(lines.Text(), "The status page is at "); ok {
			return url, cmd.Process
		}
	}
	t.Fatal("the example ended without naming its status page")
	return "", nil
}

// A tab is a page in a browser that can reach only this machine.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func openTab(t *testing.T) tab {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("chromium is not installed")
	}
	ctx, stopWaiting := context.WithTimeout(context.Background(), 8*time.Minute)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.NoSandbox, chromedp.Flag("no-proxy-server", true),
		chromedp.WSURLReadTimeout(3*time.Minute), // a first start on a loaded machine outlasts the default
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(func() { closeTab(); stopBrowser(); stopWaiting() })
	return tab{t, ctx}
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, steps...))
}

// follow does something that leads to another page, and waits for that.
func (b tab) follow(step chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := chromedp.RunResponse(b.ctx, step)
	must(b.t, err)
}

func evaluate[T any](b tab, expression string) T {
	b.t.Helper()
	v, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	must(b.t, err)
	return v
}

// await waits until a JavaScript expression is true.
func (b tab) await(expression string) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); !evaluate[bool](b, "Boolean("+expression+")"); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("%s never came true on this page:\n%s", expression, evaluate[string](b, "document.body.innerText"))
		}
	}
}
