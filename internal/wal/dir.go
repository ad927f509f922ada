package wal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"tabletd/volume"
)

const (
	rangeName     = "range"
	rangeTempName = "range.tmp"
	segmentSuffix = ".seg"
	objectSuffix  = ".obj"
	boundsName    = "bounds"
	fenceName     = "fence"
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

func (d logDir) objectPath(slot uint64) string { return filepath.Join(d.path, objectName(slot)) }

func segmentName(number uint64) string { return fmt.Sprintf("%012d%s", number, segmentSuffix) }

func objectName(slot uint64) string { return fmt.Sprintf("%016d%s", slot, objectSuffix) }

func parseSegmentName(name string) (uint64, bool) { return parseName(name, segmentName) }

func parseObjectName(name string) (uint64, bool) { return parseName(name, objectName) }

func parseName(name string, format func(uint64) string) (uint64, bool) {
	digits, _, _ := strings.Cut(name, ".")
	number, err := strconv.ParseUint(digits, 10, 63)
	return number, err == nil && name == format(number)
}

// isLogFile is true of all that removing a log removes.
func isLogFile(name string) bool {
	_, isSegment := parseSegmentName(name)
	_, isObject := parseObjectName(name)
	return isSegment || isObject || name == rangeName || name == rangeTempName || name == boundsName
}

// remove succeeds if the file is already gone.
func (d logDir) remove(path string) error { return ignoreMissing(d.fs.Remove(path)) }

func ignoreMissing(err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}
