package wal

import (
	"errors"
	"os"
	"path/filepath"

	"tabletd/volume"
)

// The range file has two slots and the watermark, each in a page of its own so
// that a torn write of one cannot touch another.
const (
	pageBytes       = 4096
	watermarkOffset = 2 * pageBytes
	rangeFileBytes  = watermarkOffset + blockBytes
)

// liveRange names the segments that make up the log. It is empty when oldest is
// last+1. Neither number ever falls.
type liveRange struct{ oldest, last uint64 }

func (r liveRange) has(number uint64) bool { return r.oldest <= number && number <= r.last }

// rangeFile stores the live range and the watermark. It is only overwritten in
// place, which needs no free space.
type rangeFile struct {
	file volume.File
	id   string
	salt salt

	// turn is a lock on which, unlike a mutex, testing/synctest sees a goroutine wait.
	turn chan struct{}
	live liveRange // what a failed update tried to store is part of the next
	slot int64     // the one to write next; the other is known to be good
}

// createRangeFile stores an empty range. The file appears whole, and before any
// segment, so segments without it are damage.
func createRangeFile(d logDir, s salt) (*rangeFile, error) {
	r := &rangeFile{id: d.id, salt: s, turn: make(chan struct{}, 1), live: liveRange{oldest: 1}}
	image := make([]byte, rangeFileBytes)
	copy(image, r.encodeSlot())
	copy(image[pageBytes:], r.encodeSlot())

	temp := filepath.Join(d.path, rangeTempName)
	f, err := d.fs.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(writeAndSync(f, image, 0), f.Close()); err != nil {
		return nil, err
	}
	if err := d.fs.Rename(temp, d.rangePath()); err != nil {
		return nil, err
	}
	if err := d.fs.SyncDir(d.path); err != nil {
		return nil, err
	}
	if r.file, err = d.fs.OpenFile(d.rangePath(), os.O_WRONLY); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *rangeFile) encodeSlot() []byte {
	return block{r.salt, r.live.oldest, r.live.last}.encode(slotMagic, r.id)
}

// advance raises either end of the range. It stores both slots, one after the
// other: were they to alternate, damage to the newer would hide a segment.
func (r *rangeFile) advance(to liveRange) error {
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	r.live = liveRange{max(r.live.oldest, to.oldest), max(r.live.last, to.last)}
	for range 2 {
		if err := writeAndSync(r.file, r.encodeSlot(), r.slot*pageBytes); err != nil {
			return err
		}
		r.slot = 1 - r.slot
	}
	return nil
}

// setWatermark states that a segment is durable up to an offset. It vouches for
// the last group, which no later record does, and survives the segment's
// truncation. It is true whenever it lands, so it needs no sync and no lock.
func (r *rangeFile) setWatermark(segment uint64, synced int64) error {
	_, err := r.file.WriteAt(block{r.salt, segment, uint64(synced)}.encode(watermarkMagic, r.id), watermarkOffset)
	return err
}

func (r *rangeFile) syncWatermark() error {
	// A failure is reported to one sync only, and must not be taken from advance.
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	return r.file.Sync()
}

func writeAndSync(f volume.File, p []byte, offset int64) error {
	if _, err := f.WriteAt(p, offset); err != nil {
		return err
	}
	return f.Sync()
}

// rangeState is a range file as read.
type rangeState struct {
	salt      salt
	live      liveRange
	slot      int64 // where live was found
	mirrored  bool  // whether the other slot says the same
	watermark block // zero if there is none
}

// decodeRangeFile fails with errBadBlock if neither slot is good.
func decodeRangeFile(image []byte, id string) (rangeState, error) {
	at := func(offset int64) []byte { return image[min(offset, int64(len(image))):] }
	var state rangeState
	for slot := range int64(2) {
		b, err := decodeBlock(at(slot*pageBytes), slotMagic, id)
		if err != nil && !errors.Is(err, errBadBlock) {
			return rangeState{}, err
		}
		live := liveRange{b.first, b.second}
		switch {
		case err != nil || live.oldest == 0 || live.last >= 1<<63 || live.oldest > live.last+1:
		case live == state.live:
			state.mirrored = true
		case live.oldest >= state.live.oldest && live.last >= state.live.last:
			state = rangeState{salt: b.salt, live: live, slot: slot}
		}
	}
	if state.live.oldest == 0 {
		return rangeState{}, errBadBlock
	}
	if b, err := decodeBlock(at(watermarkOffset), watermarkMagic, id); err == nil && b.salt == state.salt {
		state.watermark = b
	}
	return state, nil
}

// rangeOfCopy is the range file of a copy whose last segment ends at end.
func rangeOfCopy(id string, s salt, live liveRange, end int64) CopyFile {
	image := make([]byte, rangeFileBytes)
	slot := block{s, live.oldest, live.last}.encode(slotMagic, id)
	copy(image, slot)
	copy(image[pageBytes:], slot)
	copy(image[watermarkOffset:], block{s, live.last, uint64(end)}.encode(watermarkMagic, id))
	return CopyFile{Name: rangeName, Size: rangeFileBytes, Contents: image}
}
