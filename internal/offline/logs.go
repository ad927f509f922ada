package offline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
	"tabletd/internal/logrecord"
	"tabletd/internal/wal"
	"tabletd/memtable"
)

// listedLog is a log that tablets need, as read.
type listedLog struct {
	id      catalog.RunID
	tablets []*catalog.Tablet
	volume  *datadir.Volume
	// dir is where the server looks for it, and is empty if its volume is not there.
	dir string
	// source is where it was read, and is empty if it was found nowhere.
	source string
	// err says why it could not be read, when that is not damage.
	err error

	losses []wal.Loss
	// writes are its tablets' unflushed records, in the order read.
	writes []*write
}

// write is a log record.
type write struct {
	logrecord.Header
	// payload is kept only for a salvage.
	payload []byte
	// surplus marks a repeat of another record, or a failed write whose sequence
	// number was used again.
	surplus bool
}

// history is all the listed logs.
type history struct {
	logs []*listedLog // in the order that each tablet wrote them
	// writes has each tablet's records that are not surplus, in order.
	writes map[catalog.TabletID][]*write
}

// readLogs reads each listed log once. For a salvage it keeps the records.
func (in *instance) readLogs(ctx context.Context, salvaging bool) (*history, error) {
	listed := map[catalog.RunID]*listedLog{}
	for _, t := range in.tablets {
		for _, id := range t.Logs {
			if listed[id] == nil {
				listed[id] = &listedLog{id: id}
			}
			listed[id].tablets = append(listed[id].tablets, t)
		}
	}
	h := &history{writes: map[catalog.TabletID][]*write{}}
	for _, id := range catalog.LogsOf(in.tablets) {
		l := listed[id]
		if l.volume, l.err = in.volumes.OfLog(id); l.err == nil {
			l.dir = l.volume.LogDir(id)
			l.err = in.readLog(ctx, l, salvaging)
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		h.logs = append(h.logs, l)
		for _, w := range l.writes {
			h.writes[catalog.TabletID(w.Tablet)] = append(h.writes[catalog.TabletID(w.Tablet)], w)
		}
	}
	for id, writes := range h.writes {
		h.writes[id] = putInOrder(writes)
	}
	for _, l := range h.logs {
		if l.damaged() && l.volume.Dir == "" {
			l.err = &wal.DamageError{File: l.dir, Reason: l.disorder()}
		}
	}
	return h, nil
}

func (in *instance) readLog(ctx context.Context, l *listedLog, salvaging bool) error {
	l.source = l.dir
	if l.volume.Dir == "" {
		return in.readObjectLog(ctx, l, salvaging)
	}
	if _, err := in.FS.ReadDir(l.dir); errors.Is(err, fs.ErrNotExist) {
		// A salvage that was cut short may have set it aside already.
		if l.source, _, err = in.keptNames(l.dir); err != nil {
			return err
		}
		if l.source == "" || !salvaging {
			l.losses = []wal.Loss{{File: l.dir, Reason: reasonMissing}}
			return nil
		}
	}
	var malformed []wal.Loss
	losses, err := wal.Salvage(ctx, in.FS, l.source, string(l.id), l.collect(salvaging, &malformed))
	if l.losses = append(losses, malformed...); errors.Is(err, fs.ErrNotExist) && len(l.writes)+len(l.losses) == 0 {
		l.losses, err = []wal.Loss{{File: l.source, Reason: reasonMissing}}, nil
	}
	return err
}

// readObjectLog stops at the first damage, which is then its error.
func (in *instance) readObjectLog(ctx context.Context, l *listedLog, salvaging bool) error {
	var malformed []wal.Loss
	err := l.volume.Log(l.id).Replay(ctx, wal.End(in.Catalog.Meta().Runs[l.id].End), l.collect(salvaging, &malformed))
	switch {
	case err != nil:
		return err
	case len(malformed) > 0:
		return &wal.DamageError{File: l.dir, Reason: malformed[0].Reason}
	}
	return nil
}

// collect returns a function that takes the log's records, and keeps the unflushed ones.
func (l *listedLog) collect(salvaging bool, malformed *[]wal.Loss) func(payload []byte) error {
	flushed := map[uint64]uint64{}
	for _, t := range l.tablets {
		flushed[uint64(t.ID)] = t.FlushedSeq
	}
	var scratch memtable.Batch
	return func(payload []byte) error {
		header, cells, err := logrecord.Parse(payload)
		if err != nil && !errors.Is(err, logrecord.ErrTooShort) {
			return err
		}
		if through, listed := flushed[header.Tablet]; err == nil && (!listed || header.Seq <= through) {
			return nil
		}
		if err == nil {
			err = scratch.Load(cells)
		}
		if err != nil {
			*malformed = append(*malformed, wal.Loss{File: l.source, Bytes: int64(len(payload)), Reason: "a record with a good checksum cannot be used: " + err.Error()})
			return nil
		}
		w := &write{Header: header}
		if salvaging {
			w.payload = bytes.Clone(payload)
		}
		l.writes = append(l.writes, w)
		return nil
	}
}

// beyondRepair is true of a log in an object store that is missing or damaged.
func (l *listedLog) beyondRepair() bool {
	if l.volume == nil || l.volume.Dir != "" {
		return false
	}
	_, damaged := errors.AsType[*wal.DamageError](l.err)
	return damaged || errors.Is(l.err, fs.ErrNotExist)
}

const reasonMissing = "the whole log is missing"

// putInOrder returns one tablet's records with rising sequence numbers, and marks
// the others surplus. A number is used again only if the tablet was loaded
// without the write that had it, so the later epoch's is the one that clients saw.
func putInOrder(writes []*write) []*write {
	slices.SortStableFunc(writes, compareWrites)
	var next *write
	for _, w := range slices.Backward(writes) {
		if w.surplus = next != nil && w.Seq >= next.Seq; !w.surplus {
			next = w
		}
	}
	return slices.DeleteFunc(writes, func(w *write) bool { return w.surplus })
}

func compareWrites(a, b *write) int {
	return cmp.Or(cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.Seq, b.Seq))
}

// disorder says why the server would refuse records that it can read, if it would.
func (l *listedLog) disorder() string {
	last := map[uint64]uint64{}
	for _, w := range l.writes {
		if w.surplus || w.Seq <= last[w.Tablet] {
			return fmt.Sprintf("sequence number %d of tablet %s is repeated or out of order", w.Seq, catalog.TabletID(w.Tablet))
		}
		last[w.Tablet] = w.Seq
	}
	return ""
}

// damaged reports whether the log must be replaced for its tablets to load.
func (l *listedLog) damaged() bool {
	return l.err == nil && (len(l.losses) > 0 || l.source != l.dir || l.disorder() != "")
}

// keptNames returns the latest name under which path was set aside, if it ever
// was, and the name to use next.
func (in *instance) keptNames(path string) (latest, next string, err error) {
	taken, err := in.namesBeside(path)
	for n := 1; ; n++ {
		if next = fmt.Sprintf("%s%s-%d", path, keptMark, n); !taken[next] {
			return latest, next, err
		}
		latest = next
	}
}
