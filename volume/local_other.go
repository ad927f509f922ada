//go:build !linux

package volume

import "golang.org/x/sys/unix"

func blockBytes(stat *unix.Statfs_t) uint64 { return uint64(stat.Bsize) }
