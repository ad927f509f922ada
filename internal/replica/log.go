package replica

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"tabletd/internal/logrecord"
	"tabletd/volume"
)

const (
	frameMagic       = "TBLDRLOG"
	frameHeaderBytes = len(frameMagic) + 4 + 4 + 4*8
	// logFileBytes is where a log file ends, so that a flush frees most of the log.
	logFileBytes = 64 << 20
)

var le = binary.LittleEndian

// Batch is all the logged writes that a tablet applied with sequence numbers in
// (After, Through]. Numbers that it lacks were of writes that failed or asked for no log.
type Batch struct {
	After, Through uint64
	// CurrentAt is when, with this batch, the replica last had all that its source had acknowledged.
	CurrentAt time.Time
	Records   []byte
}

// AppendRecord adds a log record's payload to a batch's Records.
func AppendRecord(records, payload []byte) []byte {
	return append(binary.AppendUvarint(records, uint64(len(payload))), payload...)
}

// each passes over the records up to after, since batches may overlap.
func (b Batch) each(after uint64, fn func(logrecord.Header, []byte) error) error {
	for rest := b.Records; len(rest) > 0; {
		size, n := binary.Uvarint(rest)
		if n <= 0 || size > uint64(len(rest)-n) {
			return errors.New("a record is cut short")
		}
		header, cells, err := logrecord.Parse(rest[n : n+int(size)])
		if rest = rest[n+int(size):]; err == nil && header.Seq > after {
			err = fn(header, cells)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func frameSum(header, records []byte) uint64 {
	var sum xxhash.Digest
	sum.Reset()
	_, _ = sum.Write(header[:frameHeaderBytes-8])
	_, _ = sum.Write(records)
	return sum.Sum64()
}

func (b Batch) header() []byte {
	h := le.AppendUint32(le.AppendUint32([]byte(frameMagic), FormatVersion), uint32(len(b.Records)))
	for _, field := range []uint64{b.After, b.Through, uint64(b.CurrentAt.UnixMilli()), 0} {
		h = le.AppendUint64(h, field)
	}
	le.PutUint64(h[frameHeaderBytes-8:], frameSum(h, b.Records))
	return h
}

// readFrames ends at the first frame that is not intact. If that is damage and no torn
// tail, the next file shows a gap; if there is none, the replica is only further behind.
func readFrames(file io.ReaderAt, size int64, fn func(Batch) error) error {
	in := bufio.NewReader(io.NewSectionReader(file, 0, size))
	h := make([]byte, frameHeaderBytes)
	var records []byte
	for size -= int64(len(h)); size >= 0; size -= int64(len(h) + len(records)) {
		if _, err := io.ReadFull(in, h); err != nil {
			return err
		}
		length := int64(le.Uint32(h[12:]))
		if string(h[:8]) != frameMagic || length > size {
			break
		}
		records = slices.Grow(records[:0], int(length))[:length]
		if _, err := io.ReadFull(in, records); err != nil {
			return err
		}
		if le.Uint64(h[40:]) != frameSum(h, records) {
			break
		} else if version := le.Uint32(h[8:]); version != FormatVersion {
			return wrongVersion(int(version))
		}
		if err := fn(Batch{le.Uint64(h[16:]), le.Uint64(h[24:]), time.UnixMilli(int64(le.Uint64(h[32:]))), records}); err != nil {
			return err
		}
	}
	return nil
}

// logFile is one file of a log.
type logFile struct {
	epoch, number uint64
	// through is that of its last batch.
	through uint64
	bytes   int64
	// open says that batches may be added to it: it is this run's, and no write has failed.
	open bool
}

const logNameFormat = "%016x-%016x.log"

func (f logFile) name() string { return fmt.Sprintf(logNameFormat, f.epoch, f.number) }

// log is a replica's. Replica.turn guards it.
type log struct {
	fs    volume.FS
	dir   string
	files []*logFile
	// last is the highest number that a file has had.
	last uint64
}

// list finds the files, with no regard to what they hold.
func (l *log) list() error {
	entries, err := l.fs.ReadDir(l.dir)
	if err != nil {
		return err
	}
	l.files = nil
	for _, e := range entries {
		f := &logFile{bytes: e.Size}
		if _, err := fmt.Sscanf(e.Name, logNameFormat, &f.epoch, &f.number); err == nil && e.Name == f.name() {
			l.files, l.last = append(l.files, f), max(l.last, f.number)
		}
	}
	return nil
}

// follow calls fn with each batch of an epoch that adds to those before it, and
// with the sequence number reached by then.
func (l *log) follow(epoch, reached uint64, fn func(b Batch, reached uint64) error) error {
	for _, f := range l.files {
		if f.epoch != epoch {
			continue
		}
		err := l.with(f, os.O_RDONLY, func(file volume.File) error {
			return readFrames(file, f.bytes, func(b Batch) error {
				if f.through = max(f.through, b.Through); b.Through <= reached {
					return nil
				} else if b.After > reached {
					return fmt.Errorf("there is a gap: writes %d to %d are in neither the files nor the log", reached+1, b.After)
				}
				before := reached
				reached = b.Through
				return fn(b, before)
			})
		})
		if err != nil {
			return fmt.Errorf("read %s: %w", filepath.Join(l.dir, f.name()), err)
		}
	}
	return nil
}

// with opens a file for each use, since a server may have more replicas than descriptors.
func (l *log) with(f *logFile, flag int, use func(volume.File) error) error {
	file, err := l.fs.OpenFile(filepath.Join(l.dir, f.name()), flag)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

// syncLast makes durable what a killed process had only written.
func (l *log) syncLast() error {
	if len(l.files) == 0 {
		return nil
	}
	return errors.Join(l.with(l.files[len(l.files)-1], os.O_WRONLY, volume.File.Sync), l.fs.SyncDir(l.dir))
}

// append never writes to a file again after a failure, whose sync could then lie.
func (l *log) append(epoch uint64, b Batch) error {
	flag := os.O_WRONLY
	if n := len(l.files); n == 0 || !l.files[n-1].open {
		l.last++
		l.files, flag = append(l.files, &logFile{epoch: epoch, number: l.last}), flag|os.O_CREATE|os.O_EXCL
	}
	f := l.files[len(l.files)-1]
	err := l.with(f, flag, func(file volume.File) error {
		if _, err := file.WriteAt(b.header(), f.bytes); err != nil {
			return err
		}
		if _, err := file.WriteAt(b.Records, f.bytes+int64(frameHeaderBytes)); err != nil {
			return err
		}
		return file.Sync()
	})
	if err == nil && flag&os.O_CREATE != 0 {
		err = l.fs.SyncDir(l.dir)
	}
	if f.open = false; err != nil {
		if f.bytes == 0 { // or a full disk would collect an empty file for each try
			l.files = l.files[:len(l.files)-1]
			_ = l.remove(f) // what stays is found at the next load, and overlaps its successor
		}
		return err
	}
	f.bytes += int64(frameHeaderBytes + len(b.Records))
	f.through, f.open = b.Through, f.bytes < logFileBytes
	return nil
}

func (l *log) remove(f *logFile) error { return remove(l.fs, filepath.Join(l.dir, f.name())) }

// drop removes the files that covered accepts, and ends the others.
func (l *log) drop(covered func(*logFile) bool) (err error) {
	l.files = slices.DeleteFunc(l.files, func(f *logFile) bool {
		if f.open = false; err != nil || !covered(f) {
			return false
		}
		err = l.remove(f)
		return err == nil
	})
	return err
}

// dropAll also takes files that this run knows nothing of.
func (l *log) dropAll() error {
	if err := l.list(); err != nil || len(l.files) == 0 {
		return err
	}
	if err := l.drop(func(*logFile) bool { return true }); err != nil {
		return err
	}
	return l.fs.SyncDir(l.dir)
}

func (l *log) bytes() (total int64) {
	for _, f := range l.files {
		total += f.bytes
	}
	return total
}

// remove succeeds if the file is already gone.
func remove(fsys volume.FS, path string) error {
	if err := fsys.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
