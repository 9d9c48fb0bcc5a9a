package statuspage

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
)

// figures are what the page says of anything that is read: an entity, a route or a statement.
type figures struct {
	Reads    uint64  `json:"reads"`
	HitRatio float64 `json:"hit_ratio"`       // reads that a tier really answered
	WouldHit float64 `json:"would_hit_ratio"` // and those that it would have, but for shadow mode
	Causes   []cause `json:"causes"`          // of the reads that went to the source, the commonest first

	Saved     float64 `json:"saved_seconds"`
	WouldSave float64 `json:"would_save_seconds"`
	InSource  float64 `json:"source_seconds"`
	InFills   float64 `json:"fills_seconds"`
	InLookups float64 `json:"lookups_seconds"`
}

// A cause is one reason why reads went to the source.
type cause struct {
	portion          // its share is of all reads
	What    string   `json:"what"`
	Remedy  string   `json:"remedy,omitempty"`
	Details []detail `json:"details,omitempty"`
}

// A detail is what was seen in some of a cause's latest cases.
type detail struct {
	Saw    string  `json:"saw"`
	Share  float64 `json:"share"`
	Remedy string  `json:"remedy,omitempty"`
}

const shownDetails = 3

// figures sums up counts. notes, which may be nil, has the details of their causes.
func (s span) figures(entity string, n *metrics.Counts, notes *metrics.Part) figures {
	reads := float64(metrics.Sum(n.Reads[:]))
	seconds := func(use metrics.Use) float64 { return float64(n.Time[use]) / 1e9 }
	f := figures{
		Reads: uint64(reads), HitRatio: ratio(float64(n.Served()), reads), WouldHit: ratio(float64(n.ShadowHits), reads),
		Causes: []cause{}, Saved: seconds(metrics.Saved), WouldSave: seconds(metrics.WouldSave),
		InSource: seconds(metrics.InSource), InFills: seconds(metrics.InFills), InLookups: seconds(metrics.InLookups),
	}
	for i, count := range n.Causes {
		if count == 0 {
			continue
		}
		reason := metrics.Reason(i)
		c := s.cause(entity, reason, nil)
		if notes != nil {
			c = s.cause(entity, reason, notes.Notes(reason))
		}
		c.Count = count
		c.Share = ratio(float64(count), reads)
		f.Causes = append(f.Causes, c)
	}
	slices.SortStableFunc(f.Causes, func(a, b cause) int { return cmp.Compare(b.Count, a.Count) })
	return f
}

// cause describes a reason. Its remedy is that of its commonest detail, if that has one.
func (s span) cause(entity string, reason metrics.Reason, notes []metrics.Note) cause {
	about := reason.About()
	c := cause{portion: portion{Name: about.Name}, What: about.What, Remedy: about.Remedy}
	for _, note := range notes {
		d := detail{Saw: inspect.Readable(note.Saw), Remedy: sentence(note.Remedy)}
		if reason == metrics.Invalidation && note.Saw != "" {
			d.Saw, d.Remedy = inspect.DescribeInvalidation(entity, note.Saw, s.updates)
		}
		i := slices.IndexFunc(c.Details, func(known detail) bool { return known.Saw == d.Saw })
		if i < 0 {
			i = len(c.Details)
			c.Details = append(c.Details, d)
		}
		c.Details[i].Share += 1 / float64(len(notes))
	}
	slices.SortStableFunc(c.Details, func(a, b detail) int { return cmp.Compare(b.Share, a.Share) })
	c.Details = c.Details[:min(len(c.Details), shownDetails)]
	if len(c.Details) > 0 {
		c.Remedy = cmp.Or(c.Details[0].Remedy, c.Remedy)
	}
	return c
}

// sentence gives a clause a capital and a full stop.
func sentence(clause string) string {
	if clause == "" {
		return ""
	}
	return strings.ToUpper(clause[:1]) + strings.TrimSuffix(clause[1:], ".") + "."
}

// Saw returns the commonest detail, or "".
func (c cause) Saw() string {
	if len(c.Details) == 0 {
		return ""
	}
	return c.Details[0].Saw
}

// Headline says in one sentence what happened, with the commonest detail.
func (c cause) Headline() string {
	switch {
	case c.Saw() == "":
		return sentence(c.What)
	case c.Name == metrics.Invalidation.String():
		return sentence(c.What + " by " + c.Saw())
	case c.Name == metrics.Split.String():
		return sentence("its entries are split by " + c.Saw())
	}
	return sentence(c.What + ": " + c.Saw())
}

// Net returns the time that the cache saved, less the time that reads waited for the backend.
func (f figures) Net() float64 { return f.Saved - f.InFills - f.InLookups }

// Top returns the commonest cause, if it has a twentieth of the reads.
func (f figures) Top() *cause {
	if len(f.Causes) == 0 || f.Causes[0].Share < 0.05 {
		return nil
	}
	return &f.Causes[0]
}

// Chief returns the causes that a row lists: the first, and those with a tenth of the reads.
// Reads that go around the cache because it does not pay are a symptom, so the next cause is listed too.
func (f figures) Chief() (chief []cause) {
	for i, c := range f.Causes {
		if i == 0 || c.Share >= 0.1 || i == 1 && f.Causes[0].Name == metrics.DoesNotPay.String() {
			chief = append(chief, c)
		}
	}
	return chief
}

// badness is the share of reads that no tier could have answered. A few reads are weak evidence, and count for less.
func (f figures) badness() float64 {
	const doubt = 10
	return (1 - f.HitRatio - f.WouldHit) * float64(f.Reads) / float64(f.Reads+doubt)
}

// Colour returns the class that colours the hit ratio.
func (f figures) Colour() string { return f.Tone() }

// Tone judges the hit ratio.
func (f figures) Tone() string {
	switch {
	case f.badness() > 0.7:
		return "bad"
	case f.badness() > 0.4:
		return "fair"
	}
	return "good"
}

// ratio returns part's share of whole, from 0 to 1.
func ratio(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return min(part/whole, 1)
}
