package volume

import (
	"context"
	"io"
)

// Volume stores write-once objects under slash-separated names. A missing
// object is an error that matches fs.ErrNotExist. It is safe for concurrent use.
type Volume interface {
	// Create starts an object. A name that is taken is an error that matches
	// fs.ErrExist, here or at Commit.
	Create(ctx context.Context, name string) (ObjectWriter, error)
	Open(ctx context.Context, name string) (Object, error)
	// Remove succeeds if the object is already gone.
	Remove(ctx context.Context, name string) error
	// List returns the objects at any depth under dir, sorted by name. A crash
	// can leave an object that was never committed; it is listed too.
	List(ctx context.Context, dir string) ([]ObjectInfo, error)
	Space(ctx context.Context) (Space, error)
}

// ObjectWriter writes one object.
type ObjectWriter interface {
	io.Writer
	// Commit makes the object and its name durable. After an error that does not
	// match fs.ErrExist, the object may be there or not.
	Commit() error
	// Abort removes what was written. After a successful Commit it does nothing,
	// and after a failed one an object store keeps the object if it has it.
	Abort() error
}

// Object reads one object. ReadAt is safe for concurrent use.
type Object interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// ObjectInfo describes a listed object.
type ObjectInfo struct {
	Name string
	Size int64
}

// Space is a volume's capacity.
type Space struct {
	FreeBytes, TotalBytes uint64
	// Unlimited says that there is none to measure, as in an object store.
	Unlimited bool
}

// FS is local files, for the log, the embedded catalog and local volumes. Paths
// are the operating system's. Errors match fs.ErrNotExist and fs.ErrExist as
// those of package os do. It is safe for concurrent use.
type FS interface {
	// OpenFile takes the flags of os.OpenFile, but for O_APPEND. A new file is
	// readable by its owner only.
	OpenFile(path string, flag int) (File, error)
	// Rename replaces newPath if it exists.
	Rename(oldPath, newPath string) error
	// Remove removes a file or an empty directory.
	Remove(path string) error
	// MkdirAll makes a directory and its parents, durably.
	MkdirAll(dir string) error
	// ReadDir lists a directory, sorted by name.
	ReadDir(dir string) ([]DirEntry, error)
	// SyncDir makes the creations, renames and removals in dir durable.
	SyncDir(dir string) error
	// Lock takes an exclusive lock on a file, creating it if need be, or fails
	// at once with an error that matches ErrLocked.
	Lock(path string) (io.Closer, error)
	Space(dir string) (Space, error)
}

// File is an open local file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	// Sync makes the file's contents and length durable, but not its name.
	Sync() error
}

// DirEntry is one name in a directory.
type DirEntry struct {
	Name  string
	Size  int64
	IsDir bool
}
