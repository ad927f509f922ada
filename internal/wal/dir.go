package wal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"tabletd/internal/guard"
	"tabletd/volume"
)

const (
	rangeName     = "range"
	rangeTempName = "range.tmp"
	segmentSuffix = ".seg"
)

// logDir is one log's directory.
type logDir struct {
	fs       volume.FS
	path, id string
}

func (d logDir) rangePath() string { return filepath.Join(d.path, rangeName) }

func (d logDir) segmentPath(number uint64) string {
	return filepath.Join(d.path, segmentName(number))
}

func segmentName(number uint64) string { return fmt.Sprintf("%012d%s", number, segmentSuffix) }

func parseSegmentName(name string) (uint64, bool) {
	number, err := strconv.ParseUint(strings.TrimSuffix(name, segmentSuffix), 10, 63)
	return number, err == nil && name == segmentName(number)
}

// remove succeeds if the file is already gone.
func (d logDir) remove(path string) error { return ignoreMissing(d.fs.Remove(path)) }

func ignoreMissing(err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

// Size returns the length of a log's files, spares and pre-written space
// included. A missing directory is an error that matches fs.ErrNotExist.
func Size(fs volume.FS, dir string) (int64, error) {
	entries, err := guard.FS(fs).ReadDir(dir)
	if err != nil {
		return 0, fmt.Errorf("size of log: %w", err)
	}
	var total int64
	for _, e := range entries {
		if !e.IsDir {
			total += e.Size
		}
	}
	return total, nil
}

// Remove deletes a log that has ended, and its directory. It succeeds if they
// are already gone, so it can be repeated after a crash. A file that is not the
// log's is left alone, and is an error.
func Remove(fs volume.FS, dir string) error {
	if err := (logDir{fs: guard.FS(fs), path: filepath.Clean(dir)}).removeAll(); err != nil {
		return fmt.Errorf("remove log %s: %w", dir, err)
	}
	return nil
}

func (d logDir) removeAll() error {
	entries, err := d.fs.ReadDir(d.path)
	if ignoreMissing(err) != nil {
		return err
	}
	for _, e := range entries {
		if _, isSegment := parseSegmentName(e.Name); isSegment || e.Name == rangeName || e.Name == rangeTempName {
			if err := d.remove(filepath.Join(d.path, e.Name)); err != nil {
				return err
			}
		}
	}
	if err := d.remove(d.path); err != nil {
		return err
	}
	return ignoreMissing(d.fs.SyncDir(filepath.Dir(d.path)))
}
