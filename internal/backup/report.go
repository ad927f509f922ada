package backup

import (
	"errors"
	"time"

	"tabletd/internal/catalog"
	"tabletd/volume"
)

var (
	// ErrDamage says that a report lists problems, and that they were not allowed.
	ErrDamage = errors.New("data is missing or damaged")
	// ErrNotItsBackup says that the destination has a backup which this server's does not continue.
	ErrNotItsBackup = errors.New("nothing was changed")
)

// Options is what every operation on a backup takes.
type Options struct {
	FS volume.FS
	// Dir is the backup's directory.
	Dir string
	// AllowDamage takes, or restores, what is left of missing and damaged pieces.
	AllowDamage bool
	// Progress, if set, hears how many bytes of a stage are done.
	Progress func(stage string, done, total int64)
}

func (o Options) directory() directory { return directory{o.FS, o.Dir} }

// Report describes a backup, and what was done with it.
type Report struct {
	// Instance is the one that was backed up.
	Instance string    `json:"instance"`
	Taken    time.Time `json:"taken"`
	Tables   int       `json:"tables"`
	Tablets  int       `json:"tablets"`
	Pieces   int       `json:"pieces"`
	Bytes    int64     `json:"bytes"`
	// CopiedPieces and CopiedBytes leave out what the destination had already.
	CopiedPieces int   `json:"copiedPieces"`
	CopiedBytes  int64 `json:"copiedBytes"`
	// RemovedBytes were in pieces that only earlier backups needed.
	RemovedBytes int64 `json:"removedBytes"`
	// NewInstance is the one that a restore made.
	NewInstance string    `json:"newInstance,omitempty"`
	Problems    []Problem `json:"problems"`
	Warnings    []string  `json:"warnings"`
}

func (r *Report) describe(m *manifest, s *catalog.Snapshot) {
	r.Instance, r.Taken, r.Pieces, r.Bytes = m.Instance, m.Taken, len(m.Pieces), m.bytes()
	r.Tables, r.Tablets = len(s.Meta.Tables), len(s.Tablets)
}

// meter counts the bytes of one stage.
type meter struct {
	report      func(stage string, done, total int64)
	stage       string
	done, total int64
}

func (m *meter) add(bytes int64) {
	if m.done += bytes; m.report != nil {
		m.report(m.stage, m.done, m.total)
	}
}
