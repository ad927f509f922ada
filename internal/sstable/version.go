package sstable

import (
	"errors"

	"tabletd/volume"
)

// CheckVersion fails if a file is of a format that this build does not read, and
// for no other reason: damage is for its readers to report. It reads only the footer.
func CheckVersion(object volume.Object) error {
	footer := make([]byte, footerLen)
	if object.Size() < footerLen {
		return nil
	}
	if n, _ := object.ReadAt(footer, object.Size()-footerLen); n < footerLen {
		return nil
	}
	if _, _, err := decodeFooter(footer, object.Size()); !errors.Is(err, ErrCorrupt) {
		return err
	}
	return nil
}
