// Package statuspage serves a page that shows what one instance of a cache is doing: what needs attention, why
// reads miss and the change that would help, the time that the cache saves, what each SQL statement depends on, and
// what the tiers hold for one record.
//
// Mount it on an admin port, as you would net/http/pprof. It has no authentication of its own. It is one URL, so
// any path will do, and adding "?format=json" gives the same data as JSON.
//
// # What it shows
//
// The list of entities has the worst first, by the reads that were really served in the last five minutes. An
// entity's own view has all its causes of misses, its routes, its load times to within 8%, and its worth: the
// source's time that hits saved, less the time in the backend. A hit is valued at the mean time of a load. It names
// the columns that change only for a plain UPDATE of at most four. A route is a path with "*" for each segment that
// is not a lower-case word. The values of Secret dimensions, hidden ids, and a statement's arguments, literals and
// comments never appear.
//
// To explain a record as JSON, ask for "?format=json&view=explain&entity=product&id=915&dim.tenant=42". Without an
// id, that lists the parameters that the entity takes. An input may have 64 KiB.
//
// # Memory
//
// The memory for all this is fixed. A cache remembers its last 16,384 keys, and one in 256 of some millions more,
// from which it estimates the rest. An entity keeps the last 32 details of each cause, up to 129 routes, and at
// most 130 KiB of history. The hits of routes and the hottest keys come from about 200 sampled reads a second. The
// page lists the worst 500 statements.
package statuspage
