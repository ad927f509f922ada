package wal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"tabletd/internal/guard"
	"tabletd/volume"
)

// DamageError says that data which was once synced cannot be read back.
type DamageError struct {
	File   string // the path
	Offset int64
	Reason string
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("the log is damaged: %s at offset %d: %s", e.File, e.Offset, e.Reason)
}

// Verify is [Place.Replay] of a directory to the zero End, but writes and syncs nothing.
func Verify(ctx context.Context, fs volume.FS, dir, id string, fn func(payload []byte) error) error {
	return newPass(verifying, fs, dir, id, fn).run(ctx)
}

type passMode int

const (
	replaying passMode = iota // settles the tail, stops at damage
	verifying                 // stops at damage
	salvaging                 // lists damage, and goes on
)

// pass is one reading of a log.
type pass struct {
	mode    passMode
	dir     logDir
	deliver func(payload []byte) error
	end     End

	state  rangeState
	window []byte // handed from one segment's reader to the next
	losses []Loss
}

func newPass(mode passMode, fs volume.FS, dir, id string, fn func([]byte) error) *pass {
	return &pass{mode: mode, dir: logDir{guard.FS(fs), filepath.Clean(dir), id}, deliver: fn}
}

// damage returns the error that ends the pass, or nil if it is to go on.
func (p *pass) damage(loss Loss) error {
	if p.mode != salvaging {
		return &DamageError{File: loss.File, Offset: loss.Offset, Reason: loss.Reason}
	}
	p.losses = append(p.losses, loss)
	return nil
}

func (p *pass) run(ctx context.Context) error {
	entries, err := p.list()
	if err != nil {
		return err
	}
	if holdsObjects(entries) {
		return p.readCopiedObjects(ctx, entries)
	}
	numbers, err := p.findSegments(entries)
	if err != nil {
		return err
	}
	if p.end != (End{}) {
		return p.readToEnd(ctx)
	}
	live := p.state.live
	expected := live.oldest
	for _, number := range numbers {
		if number < live.oldest || number > live.last {
			continue // a spare, or a segment that was never published
		}
		if err := p.reportMissing(expected, number); err != nil {
			return err
		}
		if err := p.readSegment(ctx, number); err != nil {
			return err
		}
		expected = number + 1
	}
	return p.reportMissing(expected, live.last+1)
}

func (p *pass) list() ([]volume.DirEntry, error) {
	entries, err := p.dir.fs.ReadDir(p.dir.path)
	if err != nil {
		return nil, fmt.Errorf("read log: %w", err)
	}
	return entries, nil
}

// findSegments reads the range, and returns the numbers of all segment files.
func (p *pass) findSegments(entries []volume.DirEntry) ([]uint64, error) {
	var numbers []uint64
	for _, e := range entries {
		if number, ok := parseSegmentName(e.Name); ok {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)

	path := p.dir.rangePath()
	image, err := p.readStart(path, rangeFileBytes)
	if err == nil {
		p.state, err = decodeRangeFile(image, p.dir.id)
	}
	loss := Loss{File: path, Bytes: int64(len(image))}
	switch {
	case err == nil && p.mode == replaying && !p.state.mirrored:
		// The update that was cut short may be in the page cache only.
		offset := p.state.slot * pageBytes
		return numbers, p.overwrite(path, func(f volume.File) error {
			return writeAndSync(f, image[offset:offset+blockBytes], offset)
		})
	case err == nil:
		return numbers, nil
	case errors.Is(err, errBadBlock):
		loss.Reason = "neither slot of the range file can be read: " + err.Error()
	case errors.Is(err, os.ErrNotExist) && len(numbers) > 0:
		loss.Reason = "the range file is missing"
	default:
		return nil, fmt.Errorf("read log %s: %w", p.dir.path, err)
	}
	if err := p.damage(loss); err != nil {
		return nil, err
	}
	return numbers, p.guessRange(numbers)
}

// reportMissing reports the segments from first up to, but without, next.
func (p *pass) reportMissing(first, next uint64) error {
	if first == next {
		return nil
	}
	loss := Loss{File: p.dir.segmentPath(first), Reason: "the segment is missing"}
	if next-first > 1 {
		loss.Reason = fmt.Sprintf("segments %d to %d are missing", first, next-1)
	} else if first == p.state.live.last {
		loss.Bytes = p.watermark(first)
	} else if h, _, err := p.readHeader(next); err == nil {
		loss.Bytes = int64(h.second)
	}
	return p.damage(loss)
}

// watermark returns how much of a segment the range file vouches for.
func (p *pass) watermark(number uint64) int64 {
	if p.state.watermark.first != number {
		return 0
	}
	return int64(p.state.watermark.second)
}

// readHeader returns a segment's header, or what is wrong with it.
func (p *pass) readHeader(number uint64) (h block, flaw string, err error) {
	path := p.dir.segmentPath(number)
	in, err := p.readStart(path, blockBytes)
	if errors.Is(err, os.ErrNotExist) {
		return block{}, "the segment is missing", nil
	} else if err != nil {
		return block{}, "", err
	}
	h, err = decodeBlock(in, segmentMagic, p.dir.id)
	switch {
	case len(in) < blockBytes:
		return block{}, flawTruncated, nil
	case errors.Is(err, errBadBlock):
		return block{}, "bad segment header: " + err.Error(), nil
	case err != nil:
		return block{}, "", fmt.Errorf("read %s: %w", path, err)
	case h.first != number || h.salt != p.state.salt:
		return block{}, "the header is another segment's", nil
	case number > 1 && int64(h.second) < blockBytes:
		return block{}, "the header states an impossible end for its predecessor", nil
	}
	return h, "", nil
}

// statedEnd returns where a segment's successor or the pass's End says it ends, or zero.
func (p *pass) statedEnd(number uint64) (int64, error) {
	if number == p.state.live.last {
		return p.end.Offset, nil
	}
	h, flaw, err := p.readHeader(number + 1)
	if flaw != "" && p.mode != salvaging { // which reports it on getting there
		return 0, p.damage(Loss{File: p.dir.segmentPath(number + 1), Reason: flaw})
	}
	return int64(h.second), err
}

func (p *pass) readSegment(ctx context.Context, number uint64) error {
	path := p.dir.segmentPath(number)
	_, flaw, err := p.readHeader(number)
	if flaw != "" {
		err = p.damage(Loss{File: path, Bytes: blockBytes, Reason: flaw})
	}
	if err != nil {
		return err
	}
	end, err := p.statedEnd(number)
	if err != nil {
		return err
	}
	f, size, err := p.open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // only read
	r := p.newReader(f, path, size, number)
	defer func() { p.window = r.window }()
	if end > 0 {
		return p.readRecords(ctx, r, end)
	}

	marked := max(p.watermark(number), blockBytes)
	vouched, end, err := r.findEnd(ctx, marked)
	if err == nil && p.mode == replaying && end > marked {
		err = p.settle(r, number, vouched, end)
	}
	if err == nil {
		err = p.readRecords(ctx, r, end)
	}
	if patchy, ok := f.(*patchyFile); ok {
		p.losses = append(p.losses, patchy.lossesFrom(end)...)
	}
	return err
}

func (p *pass) newReader(f io.ReaderAt, path string, size int64, number uint64) *segmentReader {
	return &segmentReader{
		file: f, path: path, size: size, window: p.window[:0],
		key: newSegmentKey(p.dir.id, p.state.salt, number), seed: idSeed(p.dir.id),
	}
}

// readRecords delivers a segment's records. All up to end must be intact.
func (p *pass) readRecords(ctx context.Context, r *segmentReader, end int64) error {
	for offset := int64(blockBytes); offset < end; {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		rec, err := r.recordAt(offset)
		if err != nil {
			return err
		}
		if rec.bytes > end-offset {
			rec = record{bytes: end - offset, flaw: "a record crosses the segment's end"}
		}
		if rec.bytes == 0 {
			next, _, err := r.nextHeader(ctx, offset+1, end)
			if err != nil {
				return err
			}
			rec.bytes = next - offset
		}
		if rec.flaw != "" {
			err = p.damage(Loss{File: r.path, Offset: offset, Bytes: rec.bytes, Reason: rec.flaw})
		} else {
			err = p.deliver(rec.payload)
		}
		if err != nil {
			return err
		}
		offset += rec.bytes
	}
	return nil
}

// rewrite makes a segment durable up to end. What nothing vouches for is written
// again first: after a failed sync the kernel can hold pages that it serves to
// readers but will never write.
func (p *pass) rewrite(r *segmentReader, vouched, end int64) error {
	return p.overwrite(r.path, func(f volume.File) error {
		for offset := vouched; offset < end; {
			in, err := r.peek(offset, 1)
			if err != nil {
				return err
			}
			n, err := f.WriteAt(in[:min(int64(len(in)), end-offset)], offset)
			if err != nil {
				return err
			}
			offset += int64(n)
		}
		return f.Sync()
	})
}

// settle makes the last segment durable up to end, and seals it there.
func (p *pass) settle(r *segmentReader, number uint64, vouched, end int64) error {
	if err := p.rewrite(r, vouched, end); err != nil {
		return err
	}
	return p.overwrite(p.dir.rangePath(), func(f volume.File) error {
		mark := block{p.state.salt, number, uint64(end)}
		return writeAndSync(f, mark.encode(watermarkMagic, p.dir.id), watermarkOffset)
	})
}

func (p *pass) overwrite(path string, write func(volume.File) error) error {
	// Without O_SYNC an NFS client writes whole pages, and so over what others put there.
	f, err := p.dir.fs.OpenFile(path, os.O_WRONLY|os.O_SYNC)
	if err == nil {
		err = errors.Join(write(f), f.Close())
	}
	if err != nil {
		return fmt.Errorf("make the log's tail durable: %w", err)
	}
	return nil
}

type readFile interface {
	io.ReaderAt
	io.Closer
}

func (p *pass) open(path string) (readFile, int64, error) {
	f, err := p.dir.fs.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return nil, 0, err
	}
	size, err := f.Size()
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	if p.mode == salvaging {
		return &patchyFile{readFile: f, path: path, unreadable: map[int64]Loss{}}, size, nil
	}
	return f, size, nil
}

// readStart returns a file's first n bytes, or all if it has fewer.
func (p *pass) readStart(path string, n int64) ([]byte, error) {
	f, size, err := p.open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }() // only read
	in := make([]byte, min(n, size))
	return in, readFull(f, path, in, 0)
}
