package row

import (
	"time"

	"golang.org/x/sys/unix"
)

// Measure names what the races time.
const Measure = "processor time"

// processorTime returns what a process has used so far, in all its threads. The id 0 is this process.
func processorTime(pid int) (time.Duration, error) {
	var now unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|2), &now) // the id that clock_getcpuclockid(3) gives
	return time.Duration(now.Nano()), err
}
