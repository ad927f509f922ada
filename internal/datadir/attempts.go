package datadir

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"

	"tabletd/internal/catalog"
)

// attemptsName is in a data directory from its first attempt at a migration until the last.
const attemptsName = "migration.json"

// attempts is what a directory's migration may have put on shared volumes. Each
// thing is recorded before it is made.
type attempts struct {
	// From is the directory, so that a copy of it does not take these for its own.
	From   string             `json:"from"`
	Marked []catalog.VolumeID `json:"marked"`
	Copies []Copy             `json:"copies"`
}

// Copy is a file or else a log, on the volume that a migration copies it to.
type Copy struct {
	Volume catalog.VolumeID `json:"volume"`
	File   string           `json:"file,omitempty"`
	Log    catalog.RunID    `json:"log,omitempty"`
}

func (m *Migrating) attemptsPath() string { return filepath.Join(m.Path, attemptsName) }

func (m *Migrating) readAttempts() error {
	m.attempts = attempts{From: m.Path}
	file, err := m.dir.FS.OpenFile(m.attemptsPath(), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // only read
	var found attempts
	if err := json.NewDecoder(io.NewSectionReader(file, 0, math.MaxInt64)).Decode(&found); err != nil {
		return fmt.Errorf("read %s: %w", attemptsName, err)
	}
	if found.From == m.Path {
		m.attempts = found
	}
	return nil
}

func (m *Migrating) writeAttempts() error {
	text, _ := json.Marshal(m.attempts) // only strings
	return WriteFile(m.dir.FS, m.attemptsPath(), text)
}

func (m *Migrating) noteMarking(id catalog.VolumeID) error {
	m.attempts.Marked = append(m.attempts.Marked, id)
	return m.writeAttempts()
}

// BeginCopies comes before any of them is made. It deletes those of earlier attempts
// that are not among them, which no catalog will ever name, unless their volume is
// no longer one of vs.
func (m *Migrating) BeginCopies(ctx context.Context, vs *Volumes, copies []Copy) error {
	wanted := map[Copy]bool{}
	for _, c := range copies {
		wanted[c] = true
	}
	for _, c := range m.attempts.Copies {
		v, err := vs.Get(c.Volume)
		switch {
		case err != nil || wanted[c]:
			continue
		case c.Log != "":
			err = v.EraseLog(ctx, c.Log)
		default:
			err = v.Remove(ctx, c.File)
		}
		if err != nil {
			return fmt.Errorf("delete a copy that an earlier attempt made: %w", err)
		}
	}
	m.attempts.Copies = copies
	return m.writeAttempts()
}

// EraseLog deletes a copy of a log that no catalog names yet. Unlike the removal of
// a shared log it leaves no fence, so the copy can be made again.
func (v *Volume) EraseLog(ctx context.Context, run catalog.RunID) error {
	objects, err := v.List(ctx, path.Join(logsDir, string(run)))
	for i := 0; err == nil && i < len(objects); i++ {
		err = v.Remove(ctx, objects[i].Name)
	}
	return err
}
