package redis

import (
	"cmp"
	"time"
)

// OpenPatient is Open for a test that must keep its connections however the machine stalls. No silent dial or
// connection is raced by a new one, and a dial may take a minute unless url or opts say otherwise.
func OpenPatient(url string, opts *Options) (*Backend, error) {
	patient := *cmp.Or(opts, &Options{})
	patient.DialTimeout = cmp.Or(patient.DialTimeout, time.Minute)
	return open(url, &patient, time.Hour)
}
