package status

import (
	"bytes"
	"fmt"
	"strings"
	"text/tabwriter"
)

// Text lays the report out for a terminal.
func (r Report) Text() string {
	var text bytes.Buffer
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	line := func(format string, args ...any) { _, _ = fmt.Fprintf(columns, format+"\n", args...) } // into memory
	line("tabletd %s at %s, up %s", r.Version, r.Server, r.Started.Until(r.Now))
	line("%s: %s", r.Verdict(), r.Census())
	for _, p := range r.Problems {
		line("\n%s", p.Title)
		line("  Cause\t%s: %s", p.Failure.Reason, p.Failure.Message)
		for _, fact := range p.Facts(r.Now) {
			line("  %s\t%s", fact.Label, fact.Text)
		}
		label := p.Tablets.Of("tablet")
		for _, t := range p.Examples {
			line("  %s\t%s %s %s%s", label, t.Table, t.ID, t.Range(), p.Where(t))
			if cause := p.OwnCause(t); cause != "" {
				line("  \t  %s", cause)
			}
			label = ""
		}
		if p.Unlisted() > 0 {
			line("  \tand %v more", p.Unlisted())
		}
		if p.Repair.Command == "" {
			line("  To repair\t%s", p.Repair)
		} else {
			line("  To repair\t%s with:\n  \t%s", p.Repair.Advice, p.Repair.Command)
		}
	}
	if len(r.Servers) > 0 {
		line("\n%s", strings.TrimSuffix(ServersText(r.Servers), "\n"))
	}
	if len(r.Tables) > 0 {
		line("\nTABLE\tSTATE\tTABLETS\tMEMORY\tSPILLED\tFILES\tSIZE")
	}
	for _, t := range r.Tables {
		line("%s\t%s\t%v\t%v\t%v\t%v\t%v", t.Name, t.Condition(), t.Tablets, t.MemtableBytes, r.Spilled(t), t.Files, t.FileBytes)
	}
	m, c, keepers := r.Memory, r.Compactions, ""
	if len(r.Log.KeptBy) > 0 {
		keepers = ", kept by " + r.Log.Keepers()
	}
	line("\nMemory\t%v of %v, %v being flushed, %v spilled, %s held", m.UsedBytes, m.BudgetBytes, m.ReservedBytes, m.SpilledBytes, m.HeldWrites.Of("write"))
	line("Log\t%v of %v, in %s%s", r.Log.Bytes, r.Log.LimitBytes, r.Log.Segments.Of("segment"), keepers)
	line("Mincs\t%v completed, %v failed", c.CompletedMincs, c.FailedMincs)
	line("Majcs\t%v completed, %v failed, %v queued", c.CompletedMajcs, c.FailedMajcs, c.QueuedMajcs)
	for _, run := range c.Running {
		line("Running\t%s of %s %s%s for %s, %s read", run.Kind, run.Table, run.Range(), run.Where(), run.Started.Until(r.Now), run.EntriesRead.Of("entry"))
	}
	if s := r.Copies; s.InUse() {
		if s.WantedStandbys > 0 {
			line("Standbys\t%v of %v following, lag %v", s.FollowingStandbys, s.WantedStandbys, s.WorstLag())
		}
		line("Copies\t%v under way, %s keeping %v of log, %s", s.UnderWay, s.Anchors.Of("anchor"), s.AnchoredBytes, s.Tombstones.Of("tombstone"))
		for _, e := range s.Examples {
			line("Copying\t%s of %s %s to %s: %s, %s", e.Purpose(), e.Table, e.Range(), e.Target, e.State, e.Progress())
		}
		if s.Unlisted() > 0 {
			line("\tand %v more", s.Unlisted())
		}
	}
	_ = columns.Flush()
	return text.String()
}
