package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"tabletd/thrift/admin"
)

// maxNamed bounds the tables that a sentence names.
const maxNamed = 3

// Problem is one cause of trouble, however many tablets it affects.
type Problem struct {
	// Kind is log, load, minc, settings or majc.
	Kind    string   `json:"kind"`
	Title   string   `json:"title"`
	Failure *Failure `json:"failure"`
	Repair  Repair   `json:"repair"`
	Tables  []string `json:"tables"`
	Tablets Count    `json:"tablets"`
	// Examples are the tablets that have failed longest.
	Examples      []Tablet          `json:"examples"`
	MemtableBytes Bytes             `json:"memtableBytes"`
	SpilledBytes  Bytes             `json:"spilledBytes"`
	LogSegments   Count             `json:"logSegments"`
	EarlierLogs   Count             `json:"earlierLogs"`
	HeldWrites    map[string]string `json:"heldWrites"`
}

var kinds = map[string]struct{ title, meanwhile string }{
	"log":      {"The log cannot be written", "Writes fail; reads go on. The server resumes by itself once the disk works."},
	"load":     {"Tablets cannot load", "Their rows cannot be read or written. Nothing of them is deleted, and other tablets serve."},
	"minc":     {"Minor compactions fail", "Nothing is lost, and the tablets stay open. They cannot flush, split, merge or unload."},
	"settings": {"Settings cannot work", "Whatever uses the setting next will fail: a compaction, a scan or a write."},
	"majc":     {"Major compactions fail", "Nothing is lost, but files pile up and scans slow down."},
}

func logProblem(cause string) Problem {
	return newProblem(&admin.Problem{Kind: "log", Failure: &admin.Failure{Reason: "io", Message: cause}})
}

func newProblem(p *admin.Problem) Problem {
	v := Problem{
		Kind: Printable(p.Kind), Failure: NewFailure(p.Failure), Tables: each(p.Tables, Printable),
		Tablets: Count(p.Tablets), Examples: each(p.Examples, NewTablet),
		MemtableBytes: Bytes(p.MemtableBytes), SpilledBytes: Bytes(p.SpilledBytes),
		LogSegments: Count(p.LogSegments), EarlierLogs: Count(p.EarlierLogs), HeldWrites: map[string]string{},
	}
	for table, cause := range p.HeldWrites {
		v.HeldWrites[Printable(table)] = Printable(cause)
	}
	var table string
	v.Title = cmp.Or(kinds[p.Kind].title, v.Kind)
	if len(p.Tables) > 0 {
		table = p.Tables[0]
		v.Title += " in " + listTables(v.Tables)
	}
	if p.Kind == "load" {
		v.Repair = repairLoad(p.Failure, table)
	} else {
		v.Repair = RepairCompactions(p.Failure, table)
	}
	return v
}

func listTables(names []string) string {
	if more := len(names) - (maxNamed - 1); more > 1 {
		names = append(names[:maxNamed-1:maxNamed-1], Count(more).Of("other table"))
	}
	return english.WordSeries(names, "and")
}

// Grave reports whether data is out of reach or cannot be flushed.
func (p Problem) Grave() bool { return p.Kind != "settings" && p.Kind != "majc" }

// Unlisted counts the tablets that are not among the Examples.
func (p Problem) Unlisted() Count { return p.Tablets - Count(len(p.Examples)) }

// OwnCause returns an example's message, unless that is the problem's.
func (p Problem) OwnCause(example Tablet) string {
	f := example.Failure
	if p.Kind == "majc" {
		f = example.MajcFailure
	}
	if f == nil || f.Message == p.Failure.Message {
		return ""
	}
	return f.Message
}

// Fact is one labelled line about a problem.
type Fact struct{ Label, Text string }

// Facts says since when a problem has lasted, what it holds and what follows from it.
func (p Problem) Facts(now Time) (facts []Fact) {
	if f := p.Failure; f.Since != nil {
		retry := "none is planned"
		if f.NextRetry != nil && *f.NextRetry > now {
			retry = "in " + now.Until(*f.NextRetry+999)
		} else if f.NextRetry != nil {
			retry = "now"
		}
		facts = append(facts,
			Fact{"Since", fmt.Sprintf("%s ago (%s), %s", f.Since.Until(now), f.Since, f.Attempts.Of("attempt"))},
			Fact{"Next retry", retry})
	}
	if p.Kind == "minc" || p.Kind == "load" {
		facts = append(facts, Fact{"Holds", p.holds()})
	}
	if held := slices.Sorted(maps.Keys(p.HeldWrites)); len(held) > 0 {
		facts = append(facts, Fact{"Writes", fmt.Sprintf("held, then refused, in %s: %s", listTables(held), p.HeldWrites[held[0]])})
	}
	return append(facts, Fact{"Meanwhile", kinds[p.Kind].meanwhile})
}

func (p Problem) holds() string {
	parts := []string{p.MemtableBytes.String() + " of memory", p.SpilledBytes.String() + " in spills", p.LogSegments.Of("log segment")}
	if p.EarlierLogs > 0 {
		parts = append(parts, p.EarlierLogs.Of("log")+" from before the start")
	}
	return strings.Join(parts, ", ")
}
