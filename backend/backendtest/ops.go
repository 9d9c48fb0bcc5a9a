package backendtest

import (
	"errors"
	"strconv"
	"strings"
	"sync"

	"github.com/lamina/lamina/backend"
)

var opChecks = []check{
	{"Operations", func(t *trial) { t.open().each(lifeOf(t.key("k"))...) }},
	{"OrderInBatch", checkOrderInBatch},
	{"EmptyBatch", checkEmptyBatch},
	{"LargeBatch", checkLargeBatch},
	{"Keys", checkKeys},
	{"Values", checkValues},
	{"HugeValue", checkHugeValue},
	{"ReusedOps", checkReusedOps},
	{"ReadsSeeWrites", checkReadsSeeWrites},
	{"AddHasOneWinner", checkAddHasOneWinner},
	{"WrongType", checkWrongType},
}

// lifeOf runs every operation on a key both absent and present.
func lifeOf(k string) []step {
	return []step{
		no(get(k)), no(watch(k)), no(extend(k, long)), no(del(k)), no(get(k)),
		yes(add(k, "added", long)), no(add(k, "again", long)), gives(get(k), "added"),
		yes(set(k, k, long)), gives(watch(k), k),
		yes(extend(k, long)), gives(get(k), k),
		yes(del(k)), no(get(k)), no(del(k)),
		yes(add(k, "anew", long)), gives(watch(k), "anew"),
	}
}

func checkOrderInBatch(t *trial) {
	var lives [][]step
	for i := range 8 {
		lives = append(lives, lifeOf(t.key(strconv.Itoa(i))))
	}
	var steps []step
	for i := range lives[0] {
		for _, life := range lives {
			steps = append(steps, life[i])
		}
	}
	t.open().batch(steps...)
}

func checkEmptyBatch(t *trial) {
	c := t.open()
	c.do()
	if err := c.ping(); err != nil {
		t.fatalf("Ping after an empty batch: %w", err)
	}
}

func checkLargeBatch(t *trial) {
	var writes, reads []step
	for i := range 3000 {
		k := t.key(strconv.Itoa(i))
		if i%3 == 0 {
			reads = append(reads, no(get(k)))
		} else {
			writes = append(writes, yes(set(k, k, long)))
			reads = append(reads, gives(get(k), k))
		}
	}
	c := t.open()
	c.batch(writes...)
	c.batch(reads...)
}

func checkKeys(t *trial) {
	stem := strings.Repeat("x", 249-len(t.prefix))
	var writes, reads []step
	for _, name := range []string{
		"k", "K", "{a}", "{a}b", "{}", "*", "?[k]", "%6b", `"'\`, "a:b=c/d", "größe", "\x80\xff", stem + "1", stem + "2",
	} {
		k := t.key(name)
		writes = append(writes, yes(add(k, name, long)))
		reads = append(reads, gives(get(k), name))
	}
	c := t.open()
	c.batch(writes...)
	c.batch(reads...)
}

func checkValues(t *trial) {
	var everyByte []byte
	for b := range 256 {
		everyByte = append(everyByte, byte(b))
	}
	c, k := t.open(), t.key("k")
	values := []string{
		"", "0", " 007 ", "\r\nEND\r\n", "$-1\r\n", string(everyByte), strings.Repeat(string(everyByte), 1024),
	}
	var read []backend.Op
	for _, value := range values {
		c.each(yes(set(k, value, long)), gives(get(k), value))
		read = append(read, c.do(get(k))...)
	}
	for i, op := range read {
		if string(op.Value) != values[i] {
			t.fatalf("later calls changed a Value that Get had returned, %.40q", values[i])
		}
	}
}

// A store may have a size limit, but must name it with ErrRefused and run the rest of the batch.
func checkHugeValue(t *trial) {
	c := t.open()
	k := t.key("huge")
	other := t.key("other")
	value := strings.Repeat("x", 3<<20)
	ops := c.try(set(k, value, long), set(other, "v", long))
	switch {
	case ops[0].Err == nil:
		c.each(gives(get(k), value))
	case !errors.Is(ops[0].Err, backend.ErrRefused) || ops[0].OK:
		t.fatalf("Set of 3 MiB: want success or ErrRefused, got OK %v and: %w", ops[0].OK, ops[0].Err)
	}
	if ops[1].Err != nil {
		t.fatalf("a Set beside a huge one failed: %w", ops[1].Err)
	}
	c.each(gives(get(other), "v"))
}

// Do fills in the results of every Op, so none of an earlier call may show through.
func checkReusedOps(t *trial) {
	k := t.key("k")
	steps := []step{no(get(k)), no(watch(k)), no(extend(k, long)), no(del(k))}
	for i := range steps {
		op := &steps[i].op
		op.OK = true
		op.Watched = true
		op.Value = []byte("earlier")
		op.Err = errors.New("the error of an earlier call")
	}
	t.open().batch(steps...)
}

func checkReadsSeeWrites(t *trial) {
	writer := t.open()
	reader := t.open()
	k := t.key("k")
	for i := range 50 {
		value := strconv.Itoa(i)
		writer.each(yes(set(k, value, long)))
		reader.each(gives(get(k), value), gives(watch(k), value))
		writer.each(yes(del(k)))
		reader.each(no(get(k)), no(watch(k)))
	}
}

func checkAddHasOneWinner(t *trial) {
	clients := []*client{t.open(), t.open()}
	for round := range 20 {
		k := t.key(strconv.Itoa(round))
		results := make([][]backend.Op, 16)
		var racers sync.WaitGroup
		for i := range results {
			racers.Go(func() { results[i] = clients[i%2].try(add(k, strconv.Itoa(i), long), get(k)) })
		}
		racers.Wait()
		var winners []string
		for i, ops := range results {
			if err := errors.Join(ops[0].Err, ops[1].Err); err != nil {
				t.fatalf("a concurrent call failed: %w", err)
			}
			if ops[0].OK {
				winners = append(winners, strconv.Itoa(i))
			}
		}
		if len(winners) != 1 {
			t.fatalf("%d concurrent Adds of one key reported OK, want 1", len(winners))
		}
		for _, ops := range results {
			if string(ops[1].Value) != winners[0] {
				t.fatalf("the Add of %q won, but a Get gave %q", winners[0], ops[1].Value)
			}
		}
	}
}

func checkWrongType(t *trial) {
	t.need(t.PutWrongType != nil, "Options.PutWrongType")
	c, k := t.open(), t.key("k")
	t.PutWrongType(k)
	for _, op := range c.try(get(k), watch(k)) {
		if !errors.Is(op.Err, backend.ErrWrongType) {
			t.fatalf("%s: want ErrWrongType, got: %v", describe(op), op.Err)
		}
	}
	c.each(no(add(k, "v", long)), yes(del(k)), no(get(k)))
	t.PutWrongType(k)
	c.each(yes(set(k, "v", long)), gives(get(k), "v"))
}
