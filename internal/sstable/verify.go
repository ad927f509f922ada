package sstable

import (
	"bytes"
	"context"
	"encoding/binary"

	"tabletd/cell"
	"tabletd/volume"
)

// Verify reads every byte of the file, past the cache. It checks checksums and
// order, and that the trailer, indexes and filters are true of the entries.
func (f *File) Verify(ctx context.Context) error {
	r := reader{ctx: ctx, file: f, fresh: true}
	defer r.close()
	t, err := r.trailer()
	for i := 0; err == nil && i < len(t.sections); i++ {
		if err = r.verifyFraming(&t.sections[i]); err == nil {
			err = r.verifyEntries(&t.sections[i])
		}
	}
	if err != nil {
		return r.fail(err)
	}
	return nil
}

// VerifyStored is [File.Verify] for a file that no cache has. tick comes before each
// read, and its error ends the work.
func VerifyStored(ctx context.Context, name string, size int64, open func(context.Context) (volume.Object, error), tick func() error) error {
	cache := NewCache(0, 1)
	defer cache.Close()
	file := cache.File(name, size, func(ctx context.Context) (volume.Object, error) {
		object, err := open(ctx)
		return tickingObject{object, tick}, err
	})
	defer file.Close()
	return file.Verify(ctx)
}

type tickingObject struct {
	volume.Object
	tick func() error
}

func (o tickingObject) ReadAt(p []byte, offset int64) (int, error) {
	if err := o.tick(); err != nil {
		return 0, err
	}
	return o.Object.ReadAt(p, offset)
}

// verifyFraming checks the parts of a table that only other LevelDB readers use.
func (r *reader) verifyFraming(s *section) error {
	if _, err := r.readBlock(s.metaindex, s.index); err != nil {
		return err
	}
	footerStart := s.end - tableFooterLen
	footer, err := r.read(footerStart, s.end)
	if err != nil {
		return err
	}
	var handles encoder
	handles.number(s.metaindex - s.start)
	handles.number(s.index - s.metaindex - blockTrailerLen)
	handles.number(s.index - s.start)
	handles.number(footerStart - s.index - blockTrailerLen)
	want := make([]byte, tableFooterLen)
	copy(want, handles)
	copy(want[tableFooterLen-len(tableMagic):], tableMagic)
	if !bytes.Equal(footer, want) {
		return corruptf("malformed table footer at offset %d", footerStart)
	}
	return nil
}

// verifier walks a section's entries.
type verifier struct {
	sectionCursor
	previous           []byte // as stored
	lastKey            []byte
	fields, encoded    []byte
	count, deleteCount int64
}

func (r *reader) verifyEntries(s *section) (err error) {
	v := verifier{sectionCursor: sectionCursor{reader: r, section: s, noCache: true}}
	defer v.Close()
	if v.index, err = r.index(s); err != nil {
		return err
	}
	for number := range v.index.blocks() {
		if err := v.verifyBlock(number); err != nil {
			return err
		}
	}
	if v.count != s.entries || v.deleteCount != s.deletes || !bytes.Equal(cutBound(v.lastKey), s.last) {
		return corruptf("the section at offset %d has other counts or another last key than the trailer says", s.start)
	}
	return nil
}

func (v *verifier) verifyBlock(number int) error {
	if err := v.enter(number); err != nil {
		return err
	}
	restarts := v.entries.restarts
	for !v.entries.done() {
		if len(restarts) > 0 && int(binary.LittleEndian.Uint32(restarts)) == v.entries.pos {
			restarts, v.entries.key = restarts[4:], v.entries.key[:0]
		}
		if !v.entries.next() {
			return v.malformed()
		}
		fault, err := v.checkEntry()
		if err != nil {
			return err
		}
		if fault != "" {
			return corruptf("the block at offset %d has %s", v.index.offsets[number], fault)
		}
	}
	if len(restarts) > 0 {
		return v.malformed()
	}
	return nil
}

// checkEntry says what is wrong with the entry just read, if anything.
func (v *verifier) checkEntry() (fault string, err error) {
	stored, key := v.entries.key, v.entries.cellKey()
	var k cell.Key
	if v.fields, err = cell.DecodeKey(&k, key, v.fields); err != nil {
		return "a malformed key", nil
	}
	v.encoded = cell.AppendKey(v.encoded[:0], &k)
	inFilter, err := v.mayHoldRow(rowOf(key))
	switch {
	case err != nil:
		return "", err
	case !bytes.Equal(v.encoded, key):
		return "a malformed key", nil
	case bytes.Compare(stored, v.previous) <= 0:
		return "keys out of order", nil
	case bytes.Compare(stored, v.index.limit(v.number)) > 0,
		v.number > 0 && bytes.Compare(stored, v.index.limit(v.number-1)) <= 0:
		return "a key that the index places elsewhere", nil
	case v.count == 0 && !bytes.Equal(cutBound(key), v.section.first):
		return "another first key than the trailer says", nil
	case !v.section.mayHaveFamily(k.Family):
		return "a family that the trailer denies", nil
	case !inFilter:
		return "a row that the filter denies", nil
	}
	v.previous = append(v.previous[:0], stored...)
	v.lastKey = v.previous[:len(key)]
	v.count++
	if k.Deleted {
		v.deleteCount++
	}
	return "", nil
}
