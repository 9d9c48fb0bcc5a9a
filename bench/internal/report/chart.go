package report

import (
	"fmt"
	"html"
	"slices"
	"strings"

	"github.com/lamina/lamina/bench/internal/row"
)

const (
	width      = 720
	barLeft    = 170
	barWidth   = 450
	lineHeight = 24
)

// A drawing is the body of an SVG image.
type drawing struct{ strings.Builder }

func (d *drawing) text(x, y int, style, s string) {
	fmt.Fprintf(d, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, y, style, html.EscapeString(s))
}

// chart draws a panel of bars for each race, from its timing on small values. Each panel has a
// linear scale from zero. The chart has its own background, so it reads on light and dark pages.
func chart(timings []row.Timing, races ...string) string {
	var b drawing
	y := 8
	for _, t := range timings {
		if t.Large || !slices.Contains(races, t.Race.ID) {
			continue
		}
		y += lineHeight
		b.text(20, y, `font-weight="bold" font-size="15"`, t.Race.Title)
		var slowest float64
		for _, time := range t.Times {
			slowest = max(slowest, time.Nanos)
		}
		for i, time := range t.Times {
			y += lineHeight
			colour, weight := "#9aa4b1", "normal"
			if i == 0 {
				colour, weight = "#0969da", "bold"
			}
			style, length := `font-weight="`+weight+`"`, max(int(barWidth*time.Nanos/slowest), 1)
			b.text(barLeft-10, y, style+` text-anchor="end"`, t.Race.Entrants[i].Name)
			fmt.Fprintf(&b, `<rect x="%d" y="%d" width="%d" height="16" rx="2" fill="%s"/>`+"\n", barLeft, y-13, length, colour)
			b.text(barLeft+length+8, y, style, row.Duration(time.Nanos))
		}
		y += lineHeight / 2
	}
	y += lineHeight
	b.text(20, y, `fill="#59636e" font-size="12"`, "An operation's "+row.Measure+". Shorter is better. Each panel has its own scale.")
	return frame("Time per operation, lamina beside its peers", y+16, b.String())
}

// frame returns an SVG image with the given body.
func frame(title string, height int, body string) string {
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">
<title>%[3]s</title>
<rect width="%[1]d" height="%[2]d" rx="8" fill="#f6f8fa" stroke="#d1d9e0"/>
%[4]s</svg>
`, width, height, title, body)
}
