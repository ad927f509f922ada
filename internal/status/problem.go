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

// maxNamed bounds the tables or servers that a sentence names.
const maxNamed = 3

// Problem is one cause of trouble, however many tablets it affects.
type Problem struct {
	// Kind is one of kinds.
	Kind    string   `json:"kind"`
	Title   string   `json:"title"`
	Failure *Failure `json:"failure"`
	Repair  Repair   `json:"repair"`
	Tables  []string `json:"tables"`
	Tablets Count    `json:"tablets"`
	// Servers is empty outside a cluster.
	Servers []string `json:"servers,omitempty"`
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
	"server":   {"A server does not answer", "Calls for its tablets may wait or fail. If its lease ends, the other servers take them over."},
	"waiting":  {"Tablets have no server", "Their rows cannot be read or written. Nothing of them is deleted, and other tablets serve."},
	"drain":    {"A draining server cannot empty", "Its tablets serve where they are, and it gets no others. Stopping it would interrupt them."},
	"copy":     {"Tablet copies fail", "The tablets serve where they are. Their moves wait, and these standbys fall behind or cannot take over."},
	"standby":  {"Standbys are missing", "The tablets serve. If their server's disk is lost, fewer standbys than were asked for can take over, or none."},
	"lag":      {"Standbys lag", "The tablets serve. A promotion would lose the writes that the standbys lack."},
	"load":     {"Tablets cannot load", "Their rows cannot be read or written. Nothing of them is deleted, and other tablets serve."},
	"minc":     {"Minor compactions fail", "Nothing is lost, and the tablets stay open. They cannot flush, split, merge or unload."},
	"settings": {"Settings cannot work", "Whatever uses the setting next will fail: a compaction, a scan or a write."},
	"majc":     {"Major compactions fail", "Nothing is lost, but files pile up and scans slow down."},
}

func logProblem(s *admin.ServerStatus) Problem {
	p := &admin.Problem{Kind: "log", Failure: &admin.Failure{Reason: "io", Message: s.GetLogFailure()}}
	if len(s.Servers) > 0 {
		p.Servers = []string{s.Server}
	}
	return newProblem(p)
}

func newProblem(p *admin.Problem) Problem {
	v := Problem{
		Kind: Printable(p.Kind), Failure: NewFailure(p.Failure), Tables: each(p.Tables, Printable),
		Tablets: Count(p.Tablets), Examples: each(p.Examples, NewTablet), Servers: each(p.Servers, Printable),
		MemtableBytes: Bytes(p.MemtableBytes), SpilledBytes: Bytes(p.SpilledBytes),
		LogSegments: Count(p.LogSegments), EarlierLogs: Count(p.EarlierLogs), HeldWrites: map[string]string{},
	}
	for table, cause := range p.HeldWrites {
		v.HeldWrites[Printable(table)] = Printable(cause)
	}
	var table string
	v.Title = cmp.Or(kinds[p.Kind].title, v.Kind)
	if len(p.Tables) > 0 && !v.ofServer() {
		table = p.Tables[0]
		v.Title += " in " + listTables(v.Tables)
	}
	switch p.Kind {
	case "server", "waiting", "drain":
		v.Repair = repairCluster(p)
	case "copy", "standby", "lag":
		v.Repair = repairCopies(p)
	case "load":
		v.Repair = repairLoad(p.Failure, table)
	default:
		v.Repair = RepairCompactions(p.Failure, table)
	}
	return v
}

func listTables(names []string) string { return list(names, "other table") }

func list(names []string, other string) string {
	if more := len(names) - (maxNamed - 1); more > 1 {
		names = append(names[:maxNamed-1:maxNamed-1], Count(more).Of(other))
	}
	return english.WordSeries(names, "and")
}

// Grave reports whether data is out of reach or cannot be flushed.
func (p Problem) Grave() bool {
	return p.Kind != "settings" && p.Kind != "majc" && p.Kind != "drain" && !p.OfCopies()
}

// OfCopies reports whether the problem is with the tablets' copies, and not with themselves.
func (p Problem) OfCopies() bool { return p.Kind == "copy" || p.Kind == "standby" || p.Kind == "lag" }

// ofServer reports whether the problem is a server's, whatever tables it has.
func (p Problem) ofServer() bool { return p.Kind == "server" || p.Kind == "drain" }

// NamesOneTable reports whether the title says whose the examples are.
func (p Problem) NamesOneTable() bool { return len(p.Tables) == 1 && !p.ofServer() }

// Unlisted counts the tablets that are not among the Examples.
func (p Problem) Unlisted() Count { return p.Tablets - Count(len(p.Examples)) }

// OwnCause returns an example's message, unless that is the problem's.
func (p Problem) OwnCause(example Tablet) string {
	if p.OfCopies() {
		return p.copyOf(example)
	}
	f := example.Failure
	if p.Kind == "majc" {
		f = example.MajcFailure
	}
	if f == nil || f.Message == p.Failure.Message || p.ofServer() {
		return ""
	}
	return f.Message
}

// copyOf describes the example's copy that has the problem.
func (p Problem) copyOf(example Tablet) string {
	copies := example.Standbys
	if example.Move != nil {
		copies = append([]Copy{*example.Move}, copies...)
	}
	i := slices.IndexFunc(copies, func(c Copy) bool { return slices.Contains(p.Servers, c.Target) })
	switch {
	case i < 0 || copies[i].State == "down":
		return ""
	case p.Kind != "copy":
		return copies[i].Condition()
	case copies[i].Error == p.Failure.Message:
		return ""
	}
	return copies[i].Error
}

// Where names an example's server, if the problem is on several.
func (p Problem) Where(example Tablet) string {
	if len(p.Servers) < 2 {
		return ""
	}
	return on(example.Server)
}

func on(server string) string {
	if server == "" {
		return ""
	}
	return " on " + server
}

// Fact is one labelled line about a problem.
type Fact struct{ Label, Text string }

// Facts says since when a problem has lasted, what it holds and what follows from it.
func (p Problem) Facts(now Time) (facts []Fact) {
	if len(p.Servers) > 0 && p.OfCopies() {
		facts = append(facts, Fact{"Copied to", p.Servers[0]})
	} else if len(p.Servers) > 0 {
		facts = append(facts, Fact{english.PluralWord(len(p.Servers), "Server", ""), list(p.Servers, "other")})
	}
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
