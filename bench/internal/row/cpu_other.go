//go:build !linux

package row

import "time"

// Measure names what the races time. Only Linux tells another process's use finely enough.
const Measure = "wall time"

var began = time.Now()

// processorTime charges the wall time to this process.
func processorTime(pid int) (time.Duration, error) {
	if pid != 0 {
		return 0, nil
	}
	return time.Since(began), nil
}
