package status

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tabletd/thrift/admin"
)

// Report is a server, or a cluster as one of its servers finds it, at one moment.
type Report struct {
	Server     string `json:"server"`
	InstanceID string `json:"instanceId"`
	Version    string `json:"version"`
	Started    Time   `json:"started"`
	Now        Time   `json:"now"`
	// Problems has the gravest first.
	Problems []Problem `json:"problems"`
	// Servers is empty outside a cluster.
	Servers     []Server    `json:"servers,omitempty"`
	Tables      []Table     `json:"tables"`
	Memory      Memory      `json:"memory"`
	Log         Log         `json:"log"`
	Compactions Compactions `json:"compactions"`
	// Copies is nil outside a cluster.
	Copies *CopySummary `json:"copies,omitempty"`
}

// Table is the totals of a table.
type Table struct {
	Name            string           `json:"name"`
	ID              string           `json:"id"`
	State           string           `json:"state"`
	InvalidSettings bool             `json:"invalidSettings"`
	Tablets         Count            `json:"tablets"`
	TabletStates    map[string]Count `json:"tabletStates"`
	FailingTablets  Count            `json:"failingTablets"`
	FailedMincs     Count            `json:"failedMincs"`
	MemtableBytes   Bytes            `json:"memtableBytes"`
	SpilledBytes    Bytes            `json:"spilledBytes"`
	SpillQuotaBytes Bytes            `json:"spillQuotaBytes"`
	LogSegments     Count            `json:"logSegments"`
	Files           Count            `json:"files"`
	FileBytes       Bytes            `json:"fileBytes"`
}

// Memory is the use of the budget for memtables.
type Memory struct {
	UsedBytes     Bytes `json:"usedBytes"`
	BudgetBytes   Bytes `json:"budgetBytes"`
	ReservedBytes Bytes `json:"reservedBytes"`
	SpilledBytes  Bytes `json:"spilledBytes"`
	HeldWrites    Count `json:"heldWrites"`
}

// Log is the size of the write-ahead log.
type Log struct {
	Bytes      Bytes `json:"bytes"`
	LimitBytes Bytes `json:"limitBytes"`
	Segments   Count `json:"segments"`
	// KeptBy has the tables that need the oldest segment that any does.
	KeptBy []string `json:"keptBy"`
}

// Compactions counts those since the server started.
type Compactions struct {
	CompletedMincs Count        `json:"completedMincs"`
	FailedMincs    Count        `json:"failedMincs"`
	CompletedMajcs Count        `json:"completedMajcs"`
	FailedMajcs    Count        `json:"failedMajcs"`
	QueuedMajcs    Count        `json:"queuedMajcs"`
	Running        []Compaction `json:"running"`
}

// Compaction is one that is writing its file.
type Compaction struct {
	Kind  string `json:"kind"`
	Table string `json:"table"`
	Rows
	Server         string `json:"server,omitempty"`
	Started        Time   `json:"started"`
	EntriesRead    Count  `json:"entriesRead"`
	EntriesWritten Count  `json:"entriesWritten"`
}

// NewReport puts a server's status in words.
func NewReport(s *admin.ServerStatus) Report {
	r := Report{
		Server: Printable(s.Server), InstanceID: Printable(s.InstanceId), Version: Printable(s.Version),
		Started: Time(s.StartedMs), Now: Time(s.NowMs),
		Problems: each(s.Problems, newProblem), Servers: NewServers(s.Servers), Tables: each(s.Tables, newTable),
		Memory: Memory{
			UsedBytes: Bytes(s.MemoryUsedBytes), BudgetBytes: Bytes(s.MemoryBudgetBytes),
			ReservedBytes: Bytes(s.MemoryReservedBytes), HeldWrites: Count(s.HeldWrites),
		},
		Log: Log{Bytes(s.LogBytes), Bytes(s.LogLimitBytes), Count(s.LogSegments), []string{}},
		Compactions: Compactions{
			Count(s.CompletedMincs), Count(s.FailedMincs), Count(s.CompletedMajcs), Count(s.FailedMajcs),
			Count(s.QueuedMajcs), each(s.Compactions, newCompaction),
		},
		Copies: newCopySummary(s.Copies),
	}
	if s.LogFailure != nil {
		r.Problems = slices.Insert(r.Problems, 0, logProblem(s))
	}
	mostSegments := Count(1)
	for _, t := range r.Tables {
		r.Memory.SpilledBytes += t.SpilledBytes
		if t.LogSegments > mostSegments {
			mostSegments, r.Log.KeptBy = t.LogSegments, r.Log.KeptBy[:0]
		}
		if t.LogSegments == mostSegments {
			r.Log.KeptBy = append(r.Log.KeptBy, t.Name)
		}
	}
	return r
}

func newTable(t *admin.TableStatus) Table {
	states := map[string]Count{}
	for state, n := range t.TabletStates {
		states[Printable(state)] = Count(n)
	}
	return Table{
		Name: Printable(t.Name), ID: Printable(t.ID), State: Printable(t.State), InvalidSettings: t.Invalid != nil,
		Tablets: Count(t.Tablets), TabletStates: states, FailingTablets: Count(t.FailingTablets), FailedMincs: Count(t.FailedMincs),
		MemtableBytes: Bytes(t.MemtableBytes), SpilledBytes: Bytes(t.SpilledBytes), SpillQuotaBytes: Bytes(t.SpillQuotaBytes),
		LogSegments: Count(t.LogSegments), Files: Count(t.Files), FileBytes: Bytes(t.FileBytes),
	}
}

func newCompaction(c *admin.Compaction) Compaction {
	return Compaction{
		Printable(c.Kind), Printable(c.Table), NewRows(c.PrevEndRow, c.EndRow), Printable(c.GetServer()),
		Time(c.StartedMs), Count(c.EntriesRead), Count(c.EntriesWritten),
	}
}

// Verdict is the report in a few words.
func (r Report) Verdict() string {
	if len(r.Problems) == 0 {
		return "No problems"
	}
	return Count(len(r.Problems)).Of("problem")
}

// Census counts the tablets that are open.
func (r Report) Census() string {
	if len(r.Tables) == 0 {
		return "there are no tables"
	}
	var open, all Count
	for _, t := range r.Tables {
		open, all = open+t.TabletStates["open"], all+t.Tablets
	}
	return fmt.Sprintf("%v of %s open, in %s", open, all.Of("tablet"), Count(len(r.Tables)).Of("table"))
}

// Condition is the table's state, or what is amiss with a table that is online.
func (t Table) Condition() string {
	var parts []string
	if failing := t.FailingTablets - t.TabletStates["error"]; failing > 0 {
		parts = append(parts, failing.String()+" failing")
	} else if t.InvalidSettings {
		parts = append(parts, "invalid settings")
	}
	for _, state := range slices.Sorted(maps.Keys(t.TabletStates)) {
		if state != "open" && state != t.State {
			parts = append(parts, t.TabletStates[state].String()+" "+strings.Replace(state, "error", "in error", 1))
		}
	}
	if t.State != "online" || len(parts) == 0 {
		parts = slices.Insert(parts, 0, t.State)
	}
	return strings.Join(parts, ", ")
}

// Spilled says how much of its quota a table has spilled, if any.
func (r Report) Spilled(t Table) string {
	switch {
	case t.SpilledBytes == 0:
		return t.SpilledBytes.String()
	case len(r.Servers) > 0:
		return fmt.Sprintf("%v of %v a server", t.SpilledBytes, t.SpillQuotaBytes)
	}
	return fmt.Sprintf("%v of %v", t.SpilledBytes, t.SpillQuotaBytes)
}

// Where names the compaction's server, in a cluster.
func (c Compaction) Where() string { return on(c.Server) }

// Keepers names the tables in KeptBy.
func (l Log) Keepers() string { return listTables(l.KeptBy) }
