package row

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Measure names what the races time.
const Measure = "processor time"

// processorTime returns what a process has used so far, in all its threads and its running children.
// The id 0 is this process, alone.
func processorTime(pid int) (time.Duration, error) {
	var now unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|2), &now) // the id that clock_getcpuclockid(3) gives
	sum := time.Duration(now.Nano())
	if err != nil || pid == 0 {
		return sum, err
	}
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	for text := range strings.FieldsSeq(string(children)) {
		child, _ := strconv.Atoi(text)
		used, _ := processorTime(child) // it may just have ended
		sum += used
	}
	return sum, err
}
