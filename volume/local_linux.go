package volume

import "golang.org/x/sys/unix"

// Sync leaves out the file's times, which spares an overwrite a journal commit.
func (f localFile) Sync() error { return control(f.File, "sync", unix.Fdatasync) }

func blockBytes(stat *unix.Statfs_t) uint64 { return uint64(stat.Frsize) }
