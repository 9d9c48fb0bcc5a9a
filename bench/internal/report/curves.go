package report

import (
	"fmt"
	"math"
	"strings"

	"github.com/lamina/lamina/bench/internal/row"
)

const (
	panelsAcross            = 3
	panelHeight             = 170
	plotWidth, plotHeight   = 170, 100
	plotLeft, plotTop, base = 50, 30, 40
)

var curveLines = []struct {
	name, colour string
	ratio        func(row.Point) float64
}{
	{"LRU", "#9aa4b1", func(p row.Point) float64 { return p.LRU }},
	{"otter", "#d1720a", func(p row.Point) float64 { return p.Otter }},
	{"lamina", "#0969da", func(p row.Point) float64 { return p.Lamina }},
}

// curveChart draws a panel for each trace, with hit ratio against size. Each panel's scale starts at zero.
func curveChart(curves []row.Curve) string {
	var b drawing
	const small = `font-size="11" fill="#59636e" `
	b.text(20, 26, `font-weight="bold" font-size="15"`, "Hit ratio against entries")
	for i, l := range curveLines {
		b.text(width-220+70*i, 26, `font-weight="bold" fill="`+l.colour+`"`, l.name)
	}
	for i, c := range curves {
		left, top := i%panelsAcross*width/panelsAcross+plotLeft, base+i/panelsAcross*panelHeight+plotTop
		xOf := func(point int) int { return left + point*plotWidth/(len(c.Points)-1) }
		most := 1.0
		for j, p := range c.Points {
			most = max(most, math.Ceil(max(p.Lamina, p.LRU, p.Otter)))
			b.text(xOf(j), top+plotHeight+16, small+`text-anchor="middle"`, fmt.Sprint(p.Entries))
		}
		b.text(left, top-10, `font-weight="bold"`, c.Trace)
		b.text(left-6, top+4, small+`text-anchor="end"`, fmt.Sprintf("%.0f%%", most))
		b.text(left-6, top+plotHeight, small+`text-anchor="end"`, "0")
		fmt.Fprintf(&b, `<path d="M%d %dv%dh%d" fill="none" stroke="#d1d9e0"/>`+"\n", left, top, plotHeight, plotWidth)
		for _, l := range curveLines {
			var points []string
			for j, p := range c.Points {
				points = append(points, fmt.Sprintf("%d,%.1f", xOf(j), float64(top)+plotHeight*(1-l.ratio(p)/most)))
			}
			fmt.Fprintf(&b, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`+"\n", strings.Join(points, " "), l.colour)
		}
	}
	return frame("Hit ratio against size, lamina beside LRU and otter", base+(len(curves)+panelsAcross-1)/panelsAcross*panelHeight, b.String())
}
