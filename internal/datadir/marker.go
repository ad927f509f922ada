package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/uuid"

	"tabletd/internal/catalog"
	"tabletd/volume"
)

const (
	markerName     = "tabletd-volume.json"
	MarkerFormat   = 1
	maxMarkerBytes = 4 << 10
)

// IsVolume reports whether a directory is a data directory or a volume, of any instance.
func IsVolume(root *os.Root, dir string) bool {
	_, err := root.Lstat(filepath.Join(dir, markerName))
	return err == nil
}

// marker says whose a volume is.
type marker struct {
	Format   int              `json:"format"`
	Instance string           `json:"instance"`
	Volume   catalog.VolumeID `json:"volume"`
	// Private marks the data directory of a cluster's server.
	Private bool `json:"private,omitempty"`
}

func readMarker(fsys volume.FS, dir string) (marker, error) {
	path := filepath.Join(dir, markerName)
	file, err := fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return marker{}, err
	}
	defer func() { _ = file.Close() }() // only read
	return decodeMarker(file, path)
}

func decodeMarker(file io.ReaderAt, path string) (marker, error) {
	var m marker
	err := json.NewDecoder(io.NewSectionReader(file, 0, maxMarkerBytes)).Decode(&m)
	// Decoding goes on past a field of another type, which a newer format may have.
	if err != nil && m.Format <= MarkerFormat {
		return marker{}, fmt.Errorf("read %s: %w", path, err)
	}
	if m.Format != MarkerFormat {
		return marker{}, fmt.Errorf("%s has format version %d, and this tabletd reads version %d: use the release that wrote it, or a later one",
			path, m.Format, MarkerFormat)
	}
	return m, nil
}

// checkOwner refuses another instance's volume. An empty instance is one not yet created.
func (m marker) checkOwner(where, instance string) error {
	if m.Instance == instance {
		return nil
	}
	return &foreignError{where, m.Instance, instance}
}

type foreignError struct{ where, owner, instance string }

func (e *foreignError) Error() string {
	ours := "instance " + e.instance
	if e.instance == "" {
		ours = "a new instance"
	}
	return fmt.Sprintf("it belongs to instance %s, and this is %s; nothing was changed: use that instance's data directory, or another volume", e.owner, ours)
}

func newMarker(instance string) marker {
	return marker{Format: MarkerFormat, Instance: instance, Volume: catalog.VolumeID(uuid.NewString()[:8])}
}

func (m marker) encode() []byte {
	text, _ := json.Marshal(m) // strings, a number and a boolean
	return append(text, '\n')
}

func writeMarker(fsys volume.FS, dir string, m marker) error {
	if err := fsys.MkdirAll(dir); err != nil {
		return err
	}
	return WriteFile(fsys, filepath.Join(dir, markerName), m.encode())
}

// WriteFile replaces a small file atomically and durably. Only its owner can read it.
func WriteFile(fsys volume.FS, path string, contents []byte) error {
	temporary := path + ".new"
	file, err := fsys.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(contents, 0); err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := fsys.Rename(temporary, path); err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}
