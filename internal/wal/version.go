package wal

import (
	"errors"
	"fmt"

	"tabletd/volume"
)

// CheckVersion fails if a log is of a format that this build does not read, and
// for no other reason: damage is for a replay to report. It gives checkPayload
// the first record of each live segment.
func CheckVersion(fs volume.FS, dir, id string, checkPayload func([]byte) error) error {
	p := newPass(verifying, fs, dir, id, checkPayload)
	entries, _ := p.list() // what cannot be listed has no version to refuse
	if holdsObjects(entries) {
		return p.checkObjectsVersion()
	}
	image, err := p.readStart(p.dir.rangePath(), rangeFileBytes)
	if err != nil {
		return nil
	}
	if p.state, err = decodeRangeFile(image, id); errors.Is(err, errBadBlock) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", p.dir.rangePath(), err)
	}
	for _, e := range entries {
		if number, ok := parseSegmentName(e.Name); ok && p.state.live.has(number) {
			if err := p.checkFileVersion(p.dir.segmentPath(number), segmentMagic, number); err != nil {
				return fmt.Errorf("%s: %w", p.dir.segmentPath(number), err)
			}
		}
	}
	return nil
}

// checkObjectsVersion stops at the first record: one build wrote them all.
func (p *pass) checkObjectsVersion() error {
	live, err := p.readBounds()
	if errors.Is(err, errUnsupported) {
		return err
	}
	check, found := p.deliver, false
	p.deliver = func(payload []byte) error {
		found = true
		return check(payload)
	}
	entries, _ := p.list()
	for _, o := range objectsIn(entries) {
		if path := p.dir.objectPath(o.slot); !found && live.has(o.slot) {
			if err := p.checkFileVersion(path, groupMagic, o.slot); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	return nil
}

func (p *pass) checkFileVersion(path, magic string, number uint64) error {
	f, size, err := p.open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }() // only read
	r := p.newReader(f, path, size, number)
	header, err := r.peek(0, blockBytes)
	if err != nil {
		return nil
	}
	if _, err := decodeBlock(header, magic, p.dir.id); err != nil && !errors.Is(err, errBadBlock) {
		return err
	}
	if first, err := r.recordAt(blockBytes); err == nil && first.flaw == "" {
		return p.deliver(first.payload)
	}
	return nil
}
