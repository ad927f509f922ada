package status

import (
	"fmt"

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
}

// NewTablet puts a tablet in words.
func NewTablet(t *admin.TabletInfo) Tablet {
	return Tablet{
		ID: catalog.TabletID(t.ID).String(), Table: Printable(t.Table), Rows: NewRows(t.PrevEndRow, t.EndRow),
		Server: Printable(t.Server), State: Printable(t.State), Reason: Printable(t.GetReason()), FlushID: t.FlushId,
		Files: Count(t.Files), FileBytes: Bytes(t.FileBytes), Spills: Count(t.Spills), SpilledBytes: Bytes(t.SpilledBytes),
		MemtableBytes: Bytes(t.MemtableBytes), ReservedBytes: Bytes(t.ReservedBytes),
		LogSegments: Count(t.LogSegments), EarlierLogs: Count(t.EarlierLogs),
		Failure: NewFailure(t.Failure), MajcFailure: NewFailure(t.MajcFailure),
	}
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
