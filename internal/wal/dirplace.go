package wal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"tabletd/internal/guard"
	"tabletd/volume"
)

// InDir is a log in a directory, which other servers can reach if it is shared.
// The id must be the same to write the log and to read it. The directory may also
// hold a copy of a log in objects.
func InDir(fs volume.FS, dir, id string, shared bool) Place {
	return dirPlace{logDir{guard.FS(fs), filepath.Clean(dir), id}, shared}
}

type dirPlace struct {
	logDir
	shared bool
}

func (d dirPlace) Create(_ context.Context, opts Options) (*Log, error) {
	l, err := d.create(newSalt(), opts)
	if err != nil {
		return nil, fmt.Errorf("create log %s: %w", d.path, err)
	}
	return l, nil
}

func (d dirPlace) create(s salt, opts Options) (*Log, error) {
	l, err := newLog(d.path, d.id, d.shared, opts)
	if err != nil {
		return nil, err
	}
	w := &dirWriter{writer: newWriter(l), dir: d.logDir}
	l.medium = w
	if err := d.fs.MkdirAll(d.path); err != nil {
		return nil, err
	}
	entries, err := d.fs.ReadDir(d.path)
	if err == nil {
		err = l.checkFence(context.Background())
	}
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(entries, func(e volume.DirEntry) bool { return e.Name != rangeTempName }) {
		return nil, fmt.Errorf("the directory is not empty: %w", os.ErrExist)
	}
	if w.rangeFile, err = createRangeFile(d.logDir, s); err != nil {
		return nil, err
	}
	if err = w.roll(); err == nil {
		err = l.checkFence(context.Background()) // one that came before the first segment found no log
	}
	if err != nil {
		w.abandon()
		return nil, errors.Join(err, w.rangeFile.file.Close())
	}
	go l.run(w.writer)
	return l, nil
}

func (d dirPlace) Replay(ctx context.Context, end End, fn func([]byte) error) error {
	p := &pass{mode: replaying, dir: d.logDir, deliver: fn, end: end}
	if end != (End{}) {
		p.mode = verifying // Fence has made it durable
	}
	return p.run(ctx)
}

// Size includes spares and pre-written space.
func (d dirPlace) Size(context.Context) (total int64, _ error) {
	entries, err := d.fs.ReadDir(d.path)
	if len(entries) == 1 && entries[0].Name == fenceName {
		err = fmt.Errorf("%s has only a fence: %w", d.path, os.ErrNotExist)
	}
	if err != nil {
		return 0, fmt.Errorf("size of log: %w", err)
	}
	for _, e := range entries {
		if !e.IsDir {
			total += e.Size
		}
	}
	return total, nil
}

// Remove takes the directory too, unless it has a fence. A file that is not the
// log's is left alone, and is then an error.
func (d dirPlace) Remove(context.Context) error {
	if err := d.removeAll(); err != nil {
		return fmt.Errorf("remove log %s: %w", d.path, err)
	}
	return nil
}

func (d dirPlace) removeAll() error {
	if d.shared {
		// Otherwise a writer that was only paused would go on in files that nobody reads.
		if err := d.putFence(); err != nil {
			return err
		}
	}
	entries, err := d.fs.ReadDir(d.path)
	if ignoreMissing(err) != nil {
		return err
	}
	fenced := d.shared
	for _, e := range entries {
		if fenced = fenced || e.Name == fenceName; isLogFile(e.Name) {
			if err := d.remove(filepath.Join(d.path, e.Name)); err != nil {
				return err
			}
		}
	}
	if fenced {
		return d.fs.SyncDir(d.path)
	}
	if err := d.remove(d.path); err != nil {
		return err
	}
	return ignoreMissing(d.fs.SyncDir(filepath.Dir(d.path)))
}

func (d dirPlace) EndedFiles(_ context.Context, end End) ([]CopyFile, error) {
	p := &pass{mode: verifying, dir: d.logDir}
	entries, err := p.list()
	if err != nil {
		return nil, err
	}
	var files []CopyFile
	if holdsObjects(entries) {
		for _, e := range entries {
			if isLogFile(e.Name) {
				files = append(files, CopyFile{Name: e.Name, Size: e.Size})
			}
		}
		return files, nil
	}
	// A replay may raise the watermark at any time, so the range is read just once.
	image, err := p.readStart(d.rangePath(), rangeFileBytes)
	if err == nil {
		files = append(files, CopyFile{Name: rangeName, Size: int64(len(image)), Contents: image})
	} else if !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	state, unknown := decodeRangeFile(image, d.id)
	if unknown == nil && end != (End{}) {
		state.live.last = end.Segment
		files[0] = rangeOfCopy(d.id, state.salt, state.live, end.Offset)
	}
	for _, e := range entries {
		if number, ok := parseSegmentName(e.Name); ok && (unknown != nil || state.live.has(number)) {
			if number == end.Segment {
				e.Size = min(e.Size, end.Offset)
			}
			files = append(files, CopyFile{Name: e.Name, Size: e.Size})
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("read log %s: %w", d.path, os.ErrNotExist)
	}
	return files, nil
}
