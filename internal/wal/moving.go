package wal

import (
	"context"

	"tabletd/volume"
)

// Create is Place.Create of an unshared directory.
func Create(fs volume.FS, dir, id string, opts Options) (*Log, error) {
	return InDir(fs, dir, id, false).Create(context.Background(), opts)
}

// Replay is Place.Replay of an unshared directory.
func Replay(ctx context.Context, fs volume.FS, dir, id string, fn func(payload []byte) error) error {
	return InDir(fs, dir, id, false).Replay(ctx, End{}, fn)
}

// Size is Place.Size of an unshared directory.
func Size(fs volume.FS, dir string) (int64, error) {
	return InDir(fs, dir, "", false).Size(context.Background())
}

// Remove is Place.Remove of an unshared directory.
func Remove(fs volume.FS, dir string) error {
	return InDir(fs, dir, "", false).Remove(context.Background())
}

// EndedFiles is Place.EndedFiles of an unshared directory.
func EndedFiles(fs volume.FS, dir, id string) ([]CopyFile, error) {
	return InDir(fs, dir, id, false).EndedFiles(context.Background(), End{})
}
