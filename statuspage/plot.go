package statuspage

import (
	"fmt"
	"slices"
	"strings"
)

// A plot shows some series over the history, stacked. Each value is for the time between two snapshots.
type plot struct {
	Series []series `json:"series"` // those that are not zero throughout
	Peak   string   `json:"-"`      // the height of the stack at its highest
}

type series struct {
	Name   string    `json:"name"`
	Values []float64 `json:"values"` // the oldest first

	// The points of an SVG polygon and of its upper edge, in a box of 100 by 100.
	Area, Edge string `json:"-"`
}

// A line says how to work out a series.
type line struct {
	name  string
	value func(step int) float64
}

// minPlotSteps keeps a short history from being stretched over the whole width.
const minPlotSteps = 12

func plotOf(steps int, format func(float64) string, lines ...line) plot {
	p := plot{Series: []series{}}
	stack := make([]float64, steps)
	for _, l := range lines {
		values := make([]float64, steps)
		for i := range values {
			values[i] = l.value(i)
			stack[i] += values[i]
		}
		if slices.Max(values) > 0 {
			p.Series = append(p.Series, series{Name: l.name, Values: values})
		}
	}
	peak := slices.Max(stack)
	p.Peak = format(peak)

	clear(stack)
	outline := func() (points []string) {
		for i := -1; i < steps; i++ { // the first value also stands at the start of its time
			x := 100 - 100*float64(steps-1-i)/float64(max(steps, minPlotSteps))
			points = append(points, fmt.Sprintf("%.1f,%.1f", x, 100-96*stack[max(i, 0)]/peak))
		}
		return points
	}
	for i := range p.Series {
		s := &p.Series[i]
		below := outline()
		for j, value := range s.Values {
			stack[j] += value
		}
		slices.Reverse(below)
		s.Edge = strings.Join(outline(), " ")
		s.Area = s.Edge + " " + strings.Join(below, " ")
	}
	return p
}
