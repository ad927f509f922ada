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
	image, err := p.readStart(p.dir.rangePath(), rangeFileBytes)
	if err != nil {
		return nil
	}
	if p.state, err = decodeRangeFile(image, id); errors.Is(err, errBadBlock) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", p.dir.rangePath(), err)
	}
	entries, _ := p.dir.fs.ReadDir(p.dir.path) // what cannot be listed has no version to refuse
	for _, e := range entries {
		if number, ok := parseSegmentName(e.Name); ok && p.state.live.oldest <= number && number <= p.state.live.last {
			if err := p.checkSegmentVersion(number); err != nil {
				return fmt.Errorf("%s: %w", p.dir.segmentPath(number), err)
			}
		}
	}
	return nil
}

func (p *pass) checkSegmentVersion(number uint64) error {
	path := p.dir.segmentPath(number)
	f, size, err := p.open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }() // only read
	r := &segmentReader{file: f, path: path, size: size, key: newSegmentKey(p.dir.id, p.state.salt, number), seed: idSeed(p.dir.id)}
	header, err := r.peek(0, blockBytes)
	if err != nil {
		return nil
	}
	if _, err := decodeBlock(header, segmentMagic, p.dir.id); err != nil && !errors.Is(err, errBadBlock) {
		return err
	}
	if first, err := r.recordAt(blockBytes); err == nil && first.flaw == "" {
		return p.deliver(first.payload)
	}
	return nil
}
