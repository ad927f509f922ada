package wal

import (
	"context"
	"maps"
	"slices"

	"tabletd/volume"
)

// Loss is a part of a log that could not be read.
type Loss struct {
	File   string // the path
	Offset int64
	Bytes  int64 // zero if unknown, as it can be for a missing file
	Reason string
}

// Salvage is Verify, but goes on after damage: it delivers every intact record in
// order, and lists what it could not read. A torn tail is no loss.
//
// If the range file or a segment's header is lost, so is the knowledge of which
// records were released, failed or carried: those may be delivered too, the
// carried ones twice.
func Salvage(ctx context.Context, fs volume.FS, dir, id string, fn func(payload []byte) error) ([]Loss, error) {
	p := newPass(salvaging, fs, dir, id, fn)
	err := p.run(ctx)
	return p.losses, err
}

// guessRange stands in for a lost range file: every segment file counts as live.
func (p *pass) guessRange(numbers []uint64) error {
	p.state = rangeState{live: liveRange{oldest: 1}}
	if len(numbers) == 0 {
		return nil
	}
	p.state.live = liveRange{numbers[0], numbers[len(numbers)-1]}
	for _, number := range numbers {
		in, err := p.readStart(p.dir.segmentPath(number), blockBytes)
		if err != nil {
			return err
		}
		if h, err := decodeBlock(in, segmentMagic, p.dir.id); err == nil {
			p.state.salt = h.salt
			break
		}
	}
	return nil
}

// patchyFile reads around bad sectors. It gives zeros in their place, which the
// checksums then turn into losses.
type patchyFile struct {
	readFile
	path       string
	unreadable map[int64]Loss // by page
}

func (f *patchyFile) ReadAt(p []byte, offset int64) (int, error) {
	if readFull(f.readFile, f.path, p, offset) == nil {
		return len(p), nil
	}
	for rest := p; len(rest) > 0; {
		n := min(int64(len(rest)), pageBytes-offset%pageBytes)
		if err := readFull(f.readFile, f.path, rest[:n], offset); err != nil {
			clear(rest[:n])
			f.unreadable[offset/pageBytes] = Loss{File: f.path, Offset: offset, Bytes: n, Reason: err.Error()}
		}
		rest, offset = rest[n:], offset+n
	}
	return len(p), nil
}

// lossesFrom lists what was unreadable past a segment's apparent end. No checksum
// reports that, though it may have held records.
func (f *patchyFile) lossesFrom(end int64) []Loss {
	var losses []Loss
	for _, page := range slices.Sorted(maps.Keys(f.unreadable)) {
		loss := f.unreadable[page]
		if start, stop := max(loss.Offset, end), loss.Offset+loss.Bytes; start < stop {
			loss.Offset, loss.Bytes = start, stop-start
			losses = append(losses, loss)
		}
	}
	return losses
}
