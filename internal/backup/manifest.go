package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
)

const FormatVersion = 1

var errDamagedManifest = errors.New("it is damaged")

// manifest says what a backup is made of. One with no pieces only claims a
// directory for an instance's first backup.
type manifest struct {
	Instance string        `json:"instance"`
	Run      catalog.RunID `json:"run,omitempty"`
	Taken    time.Time     `json:"taken,omitzero"`
	Pieces   []piece       `json:"pieces,omitempty"`
	// Damage is what was already wrong on the server.
	Damage []Problem `json:"damage,omitempty"`
}

// piece is the catalog, a sorted file, or a file of a log.
type piece struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Problem is a piece, or a log, that is missing or damaged.
type Problem struct {
	Name    string `json:"name"`
	Message string `json:"message"`
}

func (p Problem) Error() string { return p.Name + ": " + p.Message }

// envelope is the manifest's file.
type envelope struct {
	Format int             `json:"format"`
	SHA256 string          `json:"sha256"`
	Backup json.RawMessage `json:"backup"`
}

func (m *manifest) encode() ([]byte, error) {
	body, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	text, err := json.MarshalIndent(envelope{FormatVersion, sumOf(body), body}, "", " ")
	return append(text, '\n'), err
}

func sumOf(b []byte) string {
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:])
}

func decodeManifest(text []byte) (*manifest, error) {
	var e envelope
	// Decoding goes on past a field of another type, which a newer format may have.
	err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &e)
	if e.Format > FormatVersion {
		return nil, fmt.Errorf("it has format version %d, and this tabletd reads version %d: use the release that wrote it, or a later one",
			e.Format, FormatVersion)
	}
	m := new(manifest)
	if err == nil {
		err = m.unwrap(e)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDamagedManifest, err)
	}
	return m, nil
}

func (m *manifest) unwrap(e envelope) error {
	var body bytes.Buffer
	if err := json.Compact(&body, e.Backup); err != nil || e.Format != FormatVersion || sumOf(body.Bytes()) != e.SHA256 {
		return errors.New("its checksum does not match")
	}
	if err := json.Unmarshal(body.Bytes(), m); err != nil {
		return err
	}
	names := map[string]bool{}
	for _, p := range m.Pieces {
		if !p.valid() || names[p.Name] {
			return fmt.Errorf("piece %.200q is impossible, or is listed twice", p.Name)
		}
		names[p.Name] = true
	}
	return nil
}

// valid keeps a piece's file inside the backup, and its place inside a data directory.
func (p piece) valid() bool {
	placed := p.Name == datadir.CatalogExportName || datadir.IsSortedFile(p.Name) || datadir.LogOf(p.Name) != ""
	return placed && p.Size >= 0 && len(p.SHA256) == hex.EncodedLen(sha256.Size) && pieceFileName.MatchString(p.SHA256)
}

func (m *manifest) byName() map[string]piece {
	pieces := make(map[string]piece, len(m.Pieces))
	for _, p := range m.Pieces {
		pieces[p.Name] = p
	}
	return pieces
}

func (m *manifest) bytes() (total int64) {
	for _, p := range m.Pieces {
		total += p.Size
	}
	return total
}
