package status

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"

	"tabletd/internal/catalog"
	"tabletd/thrift/admin"
)

// Lag is how far a copy is behind, in milliseconds. JSON has it in seconds.
type Lag int64

func (l Lag) String() string {
	if l > 0 && l < 1000 {
		return fmt.Sprintf("%dms", l)
	}
	return Time(0).Until(Time(l))
}

// MarshalJSON keeps the fraction.
func (l Lag) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(l)/1000, 'f', -1, 64), nil
}

// Copy is a standby, the target of a move, or what is left of either.
type Copy struct {
	Table  string `json:"table"`
	Tablet string `json:"tablet"`
	Rows
	Gone        bool   `json:"gone"`
	Source      string `json:"source"`
	Target      string `json:"target"`
	Standby     bool   `json:"standby"`
	Move        bool   `json:"move"`
	State       string `json:"state"`
	CopiedBytes Bytes  `json:"copiedBytes"`
	TotalBytes  Bytes  `json:"totalBytes"`
	LogBytes    Bytes  `json:"logBytes"`
	// Lag and CurrentAt are nil unless it could take over, as far as its source and it
	// tell. AnchoredBytes is nil unless it holds the source's log.
	Lag           *Lag   `json:"lagSeconds"`
	CurrentAt     *Time  `json:"currentAt"`
	Session       bool   `json:"session"`
	AnchoredBytes *Bytes `json:"anchoredBytes"`
	Error         string `json:"error,omitempty"`
}

// NewCopy puts a copy in words.
func NewCopy(c *admin.TabletCopy) Copy {
	return Copy{
		Table: Printable(c.Table), Tablet: catalog.TabletID(c.TabletId).String(), Rows: NewRows(c.PrevEndRow, c.EndRow), Gone: c.Gone,
		Source: Printable(c.Source), Target: Printable(c.Target), Standby: c.Standby, Move: c.Move, State: Printable(c.State),
		CopiedBytes: Bytes(c.CopiedBytes), TotalBytes: Bytes(c.TotalBytes), LogBytes: Bytes(c.LogBytes),
		Lag: (*Lag)(c.LagMs), CurrentAt: (*Time)(c.CurrentAtMs), Session: c.Session, AnchoredBytes: (*Bytes)(c.AnchoredBytes),
		Error: Printable(c.GetError()),
	}
}

// Purpose says what the copy is for.
func (c Copy) Purpose() string {
	switch {
	case c.Move:
		return "move"
	case c.Standby:
		return "standby"
	}
	return "leftover"
}

// Progress says how much of the files it has.
func (c Copy) Progress() string {
	switch {
	case c.State == "down" || c.State == "unknown" || c.CurrentAt == nil && c.Purpose() == "leftover":
		return unknown
	case c.CopiedBytes >= c.TotalBytes:
		return c.TotalBytes.String()
	}
	return fmt.Sprintf("%v of %v", c.CopiedBytes, c.TotalBytes)
}

// Condition is its state, with the figure that matters in that state.
func (c Copy) Condition() string {
	switch {
	case c.State == "copying" && c.TotalBytes > 0:
		return fmt.Sprintf("copying, %d%%", c.CopiedBytes*100/c.TotalBytes)
	case c.CurrentAt != nil && c.Lag != nil:
		return fmt.Sprintf("%s, lag %v", c.State, *c.Lag)
	case c.CurrentAt != nil:
		return fmt.Sprintf("%s as of %v", c.State, *c.CurrentAt)
	}
	return c.State
}

// Failure says why the last attempt failed, if it did.
func (c Copy) Failure() string {
	if c.Error == "" || c.State == "unknown" {
		return c.Error
	}
	return fmt.Sprintf("the last attempt to copy tablet %s to %s failed: %s", c.Tablet, c.Target, c.Error)
}

// CopyServer is one server's part in all copies.
type CopyServer struct {
	Address       string `json:"address"`
	Sessions      Count  `json:"sessions"`
	Anchors       Count  `json:"anchors"`
	AnchoredBytes Bytes  `json:"anchoredBytes"`
	Tombstones    Count  `json:"tombstones"`
	PrivateBytes  Bytes  `json:"privateBytes"`
	Error         string `json:"error,omitempty"`
}

// Copies is what the servers say of theirs.
type Copies struct {
	Copies  []Copy       `json:"copies"`
	Servers []CopyServer `json:"servers"`
}

// NewCopies puts them in words.
func NewCopies(all *admin.Copies) Copies {
	return Copies{each(all.Copies, NewCopy), each(all.Servers, func(s *admin.CopyServer) CopyServer {
		return CopyServer{
			Printable(s.Address), Count(s.Sessions), Count(s.Anchors), Bytes(s.AnchoredBytes),
			Count(s.Tombstones), Bytes(s.PrivateBytes), Printable(s.GetError()),
		}
	})}
}

// Text lays them out for a terminal.
func (all Copies) Text() string {
	var text bytes.Buffer
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	line := func(cells ...string) { _, _ = fmt.Fprintln(columns, strings.Join(cells, "\t")) } // into memory
	if len(all.Copies) == 0 {
		line("There are no copies.")
	} else {
		line("TABLE", "TABLET", "ROWS", "FOR", "SOURCE", "TARGET", "STATE", "FILES", "LAG", "ANCHORED")
	}
	var notes Notes
	for _, c := range all.Copies {
		rows := c.Range()
		if c.Gone {
			rows = "gone"
		}
		line(cmp.Or(c.Table, unknown), c.Tablet, rows, c.Purpose(), cmp.Or(c.Source, unknown), c.Target, c.State, c.Progress(), ifKnown(c.Lag), ifKnown(c.AnchoredBytes))
		notes.Add(c.Failure())
	}
	if len(all.Servers) > 0 {
		line("\nSERVER", "SESSIONS", "ANCHORS", "ANCHORED", "TOMBSTONES", "PRIVATE FILES")
	}
	for _, s := range all.Servers {
		if s.Error == "" {
			line(s.Address, s.Sessions.String(), s.Anchors.String(), s.AnchoredBytes.String(), s.Tombstones.String(), s.PrivateBytes.String())
		} else {
			line(s.Address, unknown, unknown, unknown, unknown, s.PrivateBytes.String())
			notes.Add(fmt.Sprintf("the server at %s does not answer: %s", s.Address, s.Error))
		}
	}
	_ = columns.Flush()
	return text.String() + notes.String()
}

func ifKnown[T fmt.Stringer](figure *T) string {
	if figure == nil {
		return unknown
	}
	return (*figure).String()
}

// Notes are the lines under a list, each once.
type Notes struct {
	seen map[string]bool
	text strings.Builder
}

// Add passes over an empty one.
func (n *Notes) Add(note string) {
	if note == "" || n.seen[note] {
		return
	}
	if n.seen == nil {
		n.seen = map[string]bool{}
		n.text.WriteString("\n")
	}
	n.seen[note] = true
	n.text.WriteString(note + "\n")
}

func (n *Notes) String() string { return n.text.String() }

// CopySummary is the sums over a cluster's copies.
type CopySummary struct {
	WantedStandbys    Count `json:"wantedStandbys"`
	FollowingStandbys Count `json:"followingStandbys"`
	Lag               Lag   `json:"lagSeconds"`
	// Examples are some of those UnderWay.
	UnderWay      Count  `json:"underWay"`
	Examples      []Copy `json:"examples"`
	Anchors       Count  `json:"anchors"`
	AnchoredBytes Bytes  `json:"anchoredBytes"`
	Tombstones    Count  `json:"tombstones"`
}

func newCopySummary(s *admin.CopySummary) *CopySummary {
	if s == nil {
		return nil
	}
	return &CopySummary{
		Count(s.WantedStandbys), Count(s.FollowingStandbys), Lag(s.LagMs), Count(s.UnderWay), each(s.Examples, NewCopy),
		Count(s.Anchors), Bytes(s.AnchoredBytes), Count(s.Tombstones),
	}
}

// InUse reports whether there is anything to tell.
func (s *CopySummary) InUse() bool {
	return s != nil && s.WantedStandbys+s.FollowingStandbys+s.UnderWay+s.Anchors+s.Tombstones > 0
}

// WorstLag does not pass off a lack of standbys as no lag.
func (s *CopySummary) WorstLag() string {
	if s.FollowingStandbys == 0 && s.Lag == 0 {
		return unknown
	}
	return s.Lag.String()
}

// Unlisted counts those under way that are not among the Examples.
func (s *CopySummary) Unlisted() Count { return s.UnderWay - Count(len(s.Examples)) }
