package plan

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"sync/atomic"
)

// The query for a join's values reads rows that seldom change, and is asked again whenever any other part of a result
// has. So its answer is remembered under the generations of those rows' tags, as they were captured before it was sent.
//
// A load that has captured the same generations may take the answer. If the rows have changed since, the invalidation
// that is on its way ends those generations, and so that load's result too.

const (
	maxAnswers     = 8192
	maxAnswerBytes = 1024 // of one answer's values; a longer one is not remembered
)

// A question is a digest of a query, its arguments and the generations of the rows that it reads.
type question [sha256.Size]byte

type answer struct {
	question question
	texts    []string // never changed
	tooMany  bool
}

// answers holds the latest answer of each slot. It is safe for concurrent use.
type answers [maxAnswers]atomic.Pointer[answer]

func (as *answers) slot(q question) *atomic.Pointer[answer] {
	return &as[binary.LittleEndian.Uint32(q[:])%maxAnswers]
}

// get returns nil if there is no answer.
func (as *answers) get(q question) *answer {
	if a := as.slot(q).Load(); a != nil && a.question == q {
		return a
	}
	return nil
}

func (as *answers) put(a *answer) {
	size := 0
	for _, text := range a.texts {
		size += len(text)
	}
	if size <= maxAnswerBytes {
		as.slot(a.question).Store(a)
	}
}

// questionOf returns false unless the generation of each of the tags is known.
func (c *capture) questionOf(query string, args []any, tags []string) (_ question, ok bool) {
	data := fmt.Appendf(nil, "%q %q %q %q", c.session.Key, c.session.Standby, query, args)
	for _, tag := range tags {
		generation := c.generations[tag]
		if generation == 0 {
			return question{}, false
		}
		data = binary.LittleEndian.AppendUint64(append(data, tag...), generation)
	}
	return sha256.Sum256(data), true
}
