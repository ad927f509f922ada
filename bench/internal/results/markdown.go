package results

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Header says what was run, and where.
func (r *Results) Header() string {
	h := r.Hardware
	text := fmt.Sprintf("# Benchmark\n\n`%s` at commit %s, %s.\n\n%s, %d cores, %.0f GiB; %s; %s; %s, where a 4 KiB sync takes %.0f µs. Load before the start: %.2f.\n\n",
		r.Command, r.Commit, r.Started.Format(time.DateOnly), h.CPU, h.Cores, h.MemoryGiB, h.System, h.Go, h.FileSystem, h.SyncMicros, h.Load)
	if caveat := r.caveat(); caveat != "" {
		text += "**" + caveat + "**\n\n"
	}
	return text
}

func (r *Results) caveat() string {
	switch {
	case r.Scale != 1:
		return fmt.Sprintf("Sizes are scaled by %g: the goals are meant for full size.", r.Scale)
	case r.Profiled:
		return "Profiling was on, which disturbs the figures."
	}
	return ""
}

// Markdown returns the whole report.
func (r *Results) Markdown() string {
	text := r.Header()
	for _, w := range r.Workloads {
		text += w.Markdown()
	}
	return text + r.Summary()
}

// Summary lists every goal, and what each workload cost.
func (r *Results) Summary() string {
	rows := [][]string{{"Workload", "Took", "Figure", "Result", "Goal", "Verdict"}}
	var total float64
	for _, w := range r.Workloads {
		total += w.Seconds
		lead := []string{w.Name, fmt.Sprintf("%.0f s", w.Seconds)}
		for _, f := range w.Figures {
			if f.goal() != "" {
				rows, lead = append(rows, slices.Concat(lead, f.cells())), []string{"", ""}
			}
		}
		if len(w.Errors) > 0 {
			rows = append(rows, slices.Concat(lead, []string{"runs that failed", strconv.Itoa(len(w.Errors)), "none", "**failed**"}))
		}
	}
	return fmt.Sprintf("## Summary\n\n%sIn all, %.0f s.\n", table(rows, len(rows[0])), total)
}

// Markdown returns the workload's section of the report.
func (w *Workload) Markdown() string {
	columns := slices.DeleteFunc(slices.Clone(w.Columns[1:]), func(metric string) bool {
		return !slices.ContainsFunc(w.Rows, func(r Row) bool { return len(r.Samples.values(metric)) > 0 })
	})
	first := w.Columns[0]
	rows := [][]string{slices.Concat([]string{"", "n", first, "spread"}, columns)}
	for _, r := range w.Rows {
		row := []string{r.Label, strconv.Itoa(len(r.Samples)), number(r.Samples.Median(first)), ""}
		if len(r.Samples) > 1 {
			row[3] = number(r.Samples.Min(first)) + " to " + number(r.Samples.Max(first))
		}
		for _, metric := range columns {
			row = append(row, number(r.Samples.Median(metric)))
		}
		rows = append(rows, row)
	}
	figures := [][]string{{"Figure", "Result", "Goal", "Verdict"}}
	for _, f := range w.Figures {
		figures = append(figures, f.cells())
	}
	text := fmt.Sprintf("## %s\n\n%s\n\n%s%s", w.Name, w.About, table(rows, 1), table(figures, len(figures[0])))
	for _, err := range w.Errors {
		text += "**Failed:** " + err + "\n\n"
	}
	return text
}

func (f Figure) cells() []string {
	verdict := f.Verdict()
	if verdict == "missed" {
		verdict = "**missed**"
	}
	return []string{f.Name, f.result(), f.goal(), verdict}
}

func (f Figure) result() string {
	if f.Value == nil {
		return ""
	}
	return number(*f.Value) + " " + f.Unit
}

func (f Figure) goal() string {
	switch {
	case f.AtLeast > 0:
		return "at least " + number(f.AtLeast) + " " + f.Unit
	case f.AtMost > 0:
		return "at most " + number(f.AtMost) + " " + f.Unit
	}
	return ""
}

// number gives three significant digits.
func number(v float64) string {
	switch {
	case math.IsNaN(v):
		return ""
	case v >= 999_500:
		return number(v/1e6) + "M"
	case v >= 10_000:
		return number(v/1e3) + "k"
	case v >= 999.5:
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.3g", v)
}

// table pads its cells, so that it reads well in a terminal too. The first left
// columns are aligned to the left.
func table(rows [][]string, left int) string {
	widths := slices.Repeat([]int{3}, len(rows[0]))
	for _, row := range rows {
		for i, text := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(text))
		}
	}
	rule := make([]string, len(widths))
	for i, width := range widths {
		if rule[i] = strings.Repeat("-", width); i >= left {
			rule[i] = rule[i][1:] + ":"
		}
	}
	var b strings.Builder
	for _, row := range slices.Insert(rows, 1, rule) {
		for i, text := range row {
			width := widths[i]
			if i < left {
				width = -width
			}
			fmt.Fprintf(&b, "| %*s ", width, text)
		}
		b.WriteString("|\n")
	}
	return b.String() + "\n"
}
