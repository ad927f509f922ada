package backup

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"tabletd/internal/datadir"
	"tabletd/volume"
)

const (
	manifestName = "tabletd-backup.json"
	piecesDir    = "pieces"
	partSuffix   = ".part"

	// maxManifestBytes allows over a million pieces.
	maxManifestBytes = 256 << 20
	chunkBytes       = 1 << 20
)

var pieceFileName = regexp.MustCompile(`^[0-9a-f]{64}(\.part)?$`)

// directory is where a backup is kept.
type directory struct {
	fs   volume.FS
	path string
}

func (d directory) manifestPath() string     { return filepath.Join(d.path, manifestName) }
func (d directory) piecesPath() string       { return filepath.Join(d.path, piecesDir) }
func (d directory) piecePath(p piece) string { return filepath.Join(d.piecesPath(), p.SHA256) }
func (d directory) objects() volume.Volume   { return volume.OnFS(d.fs, d.path) }

func (d directory) open(ctx context.Context, p piece) (volume.Object, error) {
	return d.objects().Open(ctx, piecesDir+"/"+p.SHA256)
}

// readManifest fails with fs.ErrNotExist if there is none.
func (d directory) readManifest(ctx context.Context) (*manifest, error) {
	object, err := d.objects().Open(ctx, manifestName)
	if err != nil {
		return nil, err
	}
	defer func() { _ = object.Close() }() // only read
	text, err := io.ReadAll(io.NewSectionReader(object, 0, maxManifestBytes))
	if err != nil {
		return nil, err
	}
	m, err := decodeManifest(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.manifestPath(), err)
	}
	return m, nil
}

func (d directory) writeManifest(m *manifest) error {
	text, err := m.encode()
	if err != nil {
		return err
	}
	if len(text) > maxManifestBytes {
		return fmt.Errorf("a manifest of %d pieces is over the limit of %d bytes", len(m.Pieces), maxManifestBytes)
	}
	return datadir.WriteFile(d.fs, d.manifestPath(), text)
}

var errWrongSum = errors.New("its checksum does not match")

// read copies a piece to w, and then fails if it was not what the manifest says.
func (d directory) read(ctx context.Context, p piece, w io.Writer) error {
	object, err := d.open(ctx, p)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is missing", d.piecePath(p))
	} else if err != nil {
		return err
	}
	defer func() { _ = object.Close() }() // only read
	sum := sha256.New()
	n, err := io.CopyBuffer(io.MultiWriter(w, sum), io.NewSectionReader(object, 0, p.Size), make([]byte, min(chunkBytes, p.Size+1)))
	switch {
	case err != nil:
		return err
	case object.Size() != p.Size || n != p.Size:
		return fmt.Errorf("%s has %d bytes, and should have %d: %w", d.piecePath(p), object.Size(), p.Size, errWrongSum)
	case hex.EncodeToString(sum.Sum(nil)) != p.SHA256:
		return fmt.Errorf("%s is damaged: %w", d.piecePath(p), errWrongSum)
	}
	return nil
}

// write stores what fill writes, if that is the piece. Its name is durable after
// the next sync of the pieces' directory.
func (d directory) write(p piece, fill func(io.Writer) error) (err error) {
	part := d.piecePath(p) + partSuffix
	file, err := d.fs.OpenFile(part, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	sum := sha256.New()
	if err = fill(io.MultiWriter(io.NewOffsetWriter(file, 0), sum)); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil && hex.EncodeToString(sum.Sum(nil)) != p.SHA256 {
		err = errors.New("what arrived does not match the server's checksum: suspect the server's disk or the network, and try again")
	}
	if err != nil {
		_ = d.fs.Remove(part) // the next backup removes it otherwise
		return err
	}
	return d.fs.Rename(part, d.piecePath(p))
}

// prune removes the pieces that m does not list, but for as many of each size as
// spared says. It returns how many bytes that freed.
func (d directory) prune(m *manifest, spared map[int64]int) (freed int64, err error) {
	entries, err := d.fs.ReadDir(d.piecesPath())
	if err != nil {
		return 0, err
	}
	listed := map[string]bool{}
	for _, p := range m.Pieces {
		listed[p.SHA256] = true
	}
	for _, e := range entries {
		switch {
		case e.IsDir || !pieceFileName.MatchString(e.Name) || listed[e.Name]:
		case spared[e.Size] > 0 && filepath.Ext(e.Name) != partSuffix:
			spared[e.Size]--
		default:
			if err := d.fs.Remove(filepath.Join(d.piecesPath(), e.Name)); err != nil {
				return freed, err
			}
			freed += e.Size
		}
	}
	return freed, nil
}

// writerFunc is a function as an io.Writer.
type writerFunc func(b []byte) error

func (f writerFunc) Write(b []byte) (int, error) {
	if err := f(b); err != nil {
		return 0, err
	}
	return len(b), nil
}
