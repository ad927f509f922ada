package status

import (
	"cmp"
	"fmt"
	"strings"

	"tabletd/internal/catalog"
	"tabletd/internal/codec"
	"tabletd/thrift/admin"
)

// Tablet describes a tablet.
type Tablet struct {
	ID    string `json:"id"`
	Table string `json:"table"`
	Rows
	Server string `json:"server"`
	State  string `json:"state"`
	// Reason explains the states waiting and unknown.
	Reason        string   `json:"reason,omitempty"`
	Files         Count    `json:"files"`
	FileBytes     Bytes    `json:"fileBytes"`
	Spills        Count    `json:"spills"`
	SpilledBytes  Bytes    `json:"spilledBytes"`
	MemtableBytes Bytes    `json:"memtableBytes"`
	ReservedBytes Bytes    `json:"reservedBytes"`
	LogSegments   Count    `json:"logSegments"`
	EarlierLogs   Count    `json:"earlierLogs"`
	FlushID       int64    `json:"flushId"`
	Failure       *Failure `json:"failure"`
	MajcFailure   *Failure `json:"majcFailure"`
	// Move is nil unless a copy for one is under way.
	Move           *Copy  `json:"move"`
	Standbys       []Copy `json:"standbys"`
	WantedStandbys Count  `json:"wantedStandbys"`
}

// NewTablet puts a tablet in words.
func NewTablet(t *admin.TabletInfo) Tablet {
	v := Tablet{
		ID: catalog.TabletID(t.ID).String(), Table: Printable(t.Table), Rows: NewRows(t.PrevEndRow, t.EndRow),
		Server: Printable(t.Server), State: Printable(t.State), Reason: Printable(t.GetReason()), FlushID: t.FlushId,
		Files: Count(t.Files), FileBytes: Bytes(t.FileBytes), Spills: Count(t.Spills), SpilledBytes: Bytes(t.SpilledBytes),
		MemtableBytes: Bytes(t.MemtableBytes), ReservedBytes: Bytes(t.ReservedBytes),
		LogSegments: Count(t.LogSegments), EarlierLogs: Count(t.EarlierLogs),
		Failure: NewFailure(t.Failure), MajcFailure: NewFailure(t.MajcFailure),
		Standbys: []Copy{}, WantedStandbys: Count(t.GetWantedStandbys()),
	}
	for _, c := range each(t.Copies, NewCopy) {
		if c.Standby {
			v.Standbys = append(v.Standbys, c)
		}
		if c.Move {
			v.Move = &c
		}
	}
	return v
}

// UnplacedStandbys counts those that it is to have, and no server is to keep.
func (t Tablet) UnplacedStandbys() Count { return max(t.WantedStandbys-Count(len(t.Standbys)), 0) }

// DescribeStandbys says on one line where they are, and how they do.
func (t Tablet) DescribeStandbys() string {
	parts := each(t.Standbys, func(c Copy) string { return c.Target + " " + c.Condition() })
	if n := t.UnplacedStandbys(); n > 0 {
		parts = append(parts, n.String()+" missing")
	}
	return cmp.Or(strings.Join(parts, "; "), unknown)
}

// Failure says why attempts fail.
type Failure struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// Since is nil where there has been no attempt, and NextRetry where none is planned.
	Since     *Time  `json:"since"`
	Attempts  Count  `json:"attempts"`
	NextRetry *Time  `json:"nextRetry"`
	Property  string `json:"property,omitempty"`
	Iterator  string `json:"iterator,omitempty"`
	Key       *Key   `json:"key,omitempty"`
}

// NewFailure returns nil for nil.
func NewFailure(f *admin.Failure) *Failure {
	if f == nil {
		return nil
	}
	v := &Failure{
		Reason: Printable(f.Reason), Message: Printable(f.Message), Attempts: Count(f.Attempts), NextRetry: (*Time)(f.NextRetryMs),
		Property: Printable(f.GetProperty()), Iterator: Printable(f.GetIterator()),
	}
	if f.SinceMs != 0 {
		v.Since = new(Time(f.SinceMs))
	}
	if f.Key != nil {
		v.Key = new(NewKey(codec.KeyFromProxy(f.Key)))
	}
	return v
}

// History says for how long attempts have failed.
func (f *Failure) History() string {
	return fmt.Sprintf("since %v, reason %s, attempts %d", f.Since, f.Reason, f.Attempts)
}
