package main

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/lamina/lamina/bench/internal/row"
	"github.com/lamina/lamina/internal/testserver"
)

var (
	cpuModel     = regexp.MustCompile(`model name\s*: (.+)`)
	redisVersion = regexp.MustCompile(`redis_version:(\S+)`)
	peerModule   = regexp.MustCompile(`/(otter|sturdyc|go-redis/cache|go-redis|rueidisaside|ristretto)(/v\d+)?$`)
)

func submatch(re *regexp.Regexp, text string) string {
	if m := re.FindStringSubmatch(text); m != nil {
		return m[1]
	}
	return ""
}

// setup describes the command, the machine and the versions.
func setup(t testserver.TB) string {
	cpus, _ := os.ReadFile("/proc/cpuinfo") // only Linux names its processor there
	versions := []string{runtime.Version(), "Redis " + submatch(redisVersion, testserver.Redis(t).Do("INFO", "server").Text)}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, m := range build.Deps {
			if name := submatch(peerModule, m.Path); name != "" {
				versions = append(versions, name+" "+m.Version)
			}
		}
	}
	return fmt.Sprintf("Measured by `make bench` on %d cores of %s (%s/%s), shared with the servers. Times are %s.\nVersions: %s.",
		runtime.GOMAXPROCS(0), cmp.Or(submatch(cpuModel, string(cpus)), "an unnamed processor"), runtime.GOOS, runtime.GOARCH,
		row.Measure, strings.Join(versions, ", "))
}
