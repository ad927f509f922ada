package guard

import (
	"errors"
	"io/fs"

	"tabletd/volume"
)

// Link gives a file a second name, which needs a sync of its directory. A file system
// without hard links fails with errors.ErrUnsupported.
func Link(fsys volume.FS, oldPath, newPath string) (err error) {
	defer catch(&err, "link", newPath)
	if guarded, ok := fsys.(guardedFS); ok {
		fsys = guarded.fs
	}
	if linker, ok := fsys.(interface {
		Link(oldPath, newPath string) error
	}); ok {
		return linker.Link(oldPath, newPath)
	}
	return &fs.PathError{Op: "link", Path: newPath, Err: errors.ErrUnsupported}
}
