package results

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth = 1020
	plotLeft   = 460
	plotWidth  = 330
	lineHeight = 22
)

var barColours = map[string]string{"met": "#2a78b8", "missed": "#d9631e", "": "#a4a9ad"}

type bar struct {
	Figure
	workload string
}

type chart struct {
	strings.Builder
	y int
	// The axis is logarithmic, so that half and double look alike. These are its
	// ends, as powers of two.
	low, high float64
}

// Chart draws every ratio as a bar from 1, with a mark at its goal, in SVG.
func (r *Results) Chart() (string, error) {
	c := &chart{low: -1, high: 1}
	var higher, lower []bar
	for _, w := range r.Workloads {
		for _, f := range w.Figures {
			if f.Unit != Times || f.Value == nil || *f.Value <= 0 {
				continue
			}
			for _, v := range []float64{*f.Value, cmp.Or(f.AtLeast, f.AtMost, 1)} {
				c.low, c.high = min(c.low, math.Floor(math.Log2(v))), max(c.high, math.Ceil(math.Log2(v)))
			}
			if f.AtMost > 0 {
				lower = append(lower, bar{f, w.Name})
			} else {
				higher = append(higher, bar{f, w.Name})
			}
		}
	}
	if len(higher)+len(lower) == 0 {
		return "", errors.New("the results hold no ratio to draw")
	}
	c.panel("Rates: higher is better", higher)
	c.panel("Costs: lower is better", lower)
	c.y += lineHeight
	c.text(10, `fill="#555"`, fmt.Sprintf("A black mark is the goal. %s, %d cores. %s", r.Hardware.CPU, r.Hardware.Cores, r.caveat()))
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">
<title>tabletd's benchmark ratios and their goals</title>
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, chartWidth, c.y+lineHeight, c.String()), nil
}

func (c *chart) panel(title string, bars []bar) {
	if len(bars) == 0 {
		return
	}
	c.y += lineHeight
	c.text(10, `font-weight="bold" font-size="14"`, title)
	for power := c.low; power <= c.high; power++ {
		ratio, colour := math.Exp2(power), "#e2e2e2"
		if power == 0 {
			colour = "#777"
		}
		label := number(ratio) + Times
		if power < 0 {
			label = "1/" + number(1/ratio) + Times
		}
		c.text(c.x(ratio), `text-anchor="middle" fill="#555"`, label)
		c.box(c.x(ratio)-0.5, 1, lineHeight/2, len(bars)*lineHeight, colour)
	}
	for _, b := range bars {
		c.y += lineHeight
		c.text(10, `font-weight="bold"`, b.workload)
		c.text(135, "", b.Name)
		from, to := c.x(min(1, *b.Value)), c.x(max(1, *b.Value))
		c.box(from, max(to-from, 2), -6, 12, barColours[b.Verdict()])
		note := b.result()
		if b.goal() != "" {
			c.box(c.x(cmp.Or(b.AtLeast, b.AtMost))-1, 2, -9, 18, "black")
			note += fmt.Sprintf(" (%s: %s)", b.goal(), b.Verdict())
		}
		c.text(plotLeft+plotWidth+12, "", note)
	}
	c.y += lineHeight / 2
}

func (c *chart) x(ratio float64) float64 {
	return plotLeft + plotWidth*(math.Log2(ratio)-c.low)/(c.high-c.low)
}

func (c *chart) text(x float64, attributes, text string) {
	fmt.Fprintf(&c.Builder, `<text x="%.1f" y="%d" %s>%s</text>`+"\n", x, c.y+4, attributes, html.EscapeString(text))
}

func (c *chart) box(x, width float64, top, height int, colour string) {
	fmt.Fprintf(&c.Builder, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`+"\n", x, c.y+top, width, height, colour)
}
