package replica

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/cespare/xxhash/v2"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/volume"
)

// FormatVersion is that of the manifest and of the log.
const FormatVersion = 1

const (
	manifestName     = "replica.json"
	maxManifestBytes = 2 * catalog.MaxTxnBytes
)

// Sum is the checksum of a piece, a batch and a manifest.
func Sum(b []byte) uint64 { return xxhash.Sum64(b) }

// State is how far a replica can be trusted.
type State string

const (
	// Absent has nothing on disk.
	Absent State = ""
	// Copying has been started, and lacks files.
	Copying State = "copying"
	// Ready could take over.
	Ready State = "ready"
	// Tombstoned is what is left of a copy that failed or was given up.
	Tombstoned State = "tombstoned"
	// Broken was ready on disk, and was found incomplete. It is never stored.
	Broken State = "error"
)

type manifest struct {
	State State `json:"state"`
	// Record is the source's, with the files named as they are here.
	Record *catalog.Tablet `json:"record"`
	// At is when a ready replica's files last held all that the source had
	// acknowledged, or when a tombstone was made.
	At time.Time `json:"at,omitzero"`
}

type sealedManifest struct {
	Format   int             `json:"format"`
	Checksum string          `json:"checksum"`
	Replica  json.RawMessage `json:"replica"`
}

func sumText(b []byte) string { return fmt.Sprintf("%016x", Sum(b)) }

func (m manifest) write(fsys volume.FS, dir string) error {
	body, err := json.Marshal(m)
	if err == nil {
		body, err = json.Marshal(sealedManifest{FormatVersion, sumText(body), body})
	}
	if err != nil {
		return err
	}
	return datadir.WriteFile(fsys, filepath.Join(dir, manifestName), append(body, '\n'))
}

func readManifest(fsys volume.FS, dir string) (m manifest, err error) {
	path := filepath.Join(dir, manifestName)
	file, err := fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return m, err
	}
	defer func() { _ = file.Close() }() // only read
	if m, err = decodeManifest(io.NewSectionReader(file, 0, maxManifestBytes)); err != nil {
		return manifest{}, fmt.Errorf("read %s: %w", path, err)
	}
	return m, nil
}

func decodeManifest(in io.Reader) (m manifest, err error) {
	var sealed sealedManifest
	switch err := json.NewDecoder(in).Decode(&sealed); {
	case err != nil && sealed.Format <= FormatVersion:
		return m, err
	case sealed.Format != FormatVersion:
		return m, wrongVersion(sealed.Format)
	case sealed.Checksum != sumText(sealed.Replica):
		return m, errors.New("bad checksum")
	}
	if err = json.Unmarshal(sealed.Replica, &m); err == nil && m.Record == nil {
		err = errors.New("it has no record")
	}
	return m, err
}

func wrongVersion(version int) error {
	return fmt.Errorf("it has format version %d, and this tabletd reads version %d", version, FormatVersion)
}
