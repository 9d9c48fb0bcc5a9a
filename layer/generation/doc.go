// Package generation decides whether an entry is valid.
//
// A generation is a backend key that holds a random number. Before a load reads the source, it
// captures the numbers of the generations that its result will rest on. An invalidation deletes a
// generation, and whoever needs it next makes it again with another number. So an entry is valid
// exactly while each of its generations still has the number that was captured.
//
// The [Mirror] has a [State] for each generation that the process uses: the number last read, and
// for how long that may be believed. Reads of the backend confirm a state. Pushes and this
// instance's own invalidations clear it. The mirror also has the two clocks that the other packages
// use: [Mirror.Now] for durations, and a [Tick] to put reads and changes in order.
//
// A [Basis] lists what one entry rests on, and [Mirror.Judge] is the only function that says whether
// it still holds. A [Memo] remembers that answer between hits. A [Collector] gathers, during a load,
// the generations of the entries that the load reads.
//
// The package does no I/O. It is lamina's inside, and may change in any release.
package generation
