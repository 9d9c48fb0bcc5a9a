package main_test

import (
	"strconv"
	"syscall"
	"testing"

	"github.com/lamina/lamina/internal/testserver"
)

// fillScript writes ARGV[2] keys from number ARGV[1]: mostly entries of 100 tenants, each with a
// dimension value of its own, then their generations, and strangers that share no prefix or hash tag.
const fillScript = `for i = ARGV[1], ARGV[1] + ARGV[2] - 1 do
	local key = 'shop:product:v1-fcbhlq9d:tenant=' .. i % 100 .. ':g0k3f0a1x9k3f:' .. i .. ':user=' .. i
	if i % 5 == 3 then key = 'shop:gen:record:product:tenant=' .. i % 100 .. ':' .. i end
	if i % 5 == 4 then key = 'user' .. i .. ':{' .. i .. '}' end
	redis.call('SET', key, 'x', 'EX', 3600)
end`

// BenchmarkAudit runs the built tool with no rate limit, and reports its peak resident memory.
func BenchmarkAudit(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			server := testserver.Redis(b)
			for from := 0; from < n; from += 10_000 {
				server.Do("EVAL", fillScript, "0", strconv.Itoa(from), "10000")
			}
			lamina := tool{b, server.URL()}
			lamina.ok("explain", "shop:gen:all") // builds the tool
			var peakKiB float64
			for b.Loop() {
				run := lamina.start("audit", patient, "--rate=0", "--json")
				stdout, _ := lamina.finish(run, 0)
				if got := decodeOutput[auditResult](lamina, stdout).Total.Keys; got != int64(n) {
					b.Fatalf("counted %d keys of %d", got, n)
				}
				peakKiB = max(peakKiB, float64(run.ProcessState.SysUsage().(*syscall.Rusage).Maxrss))
			}
			b.ReportMetric(peakKiB*1024/1e6, "peak-MB")
		})
	}
}
