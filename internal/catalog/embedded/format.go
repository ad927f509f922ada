package embedded

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"tabletd/internal/catalog"
)

const FormatVersion = 1

// The database holds one summary, and an item under each prefixed key.
const (
	summaryKey = "s"
	itemPrefix = "i"
)

func checkFormatVersion(version uint32) error {
	switch {
	case version > FormatVersion:
		return fmt.Errorf("it has format version %d, and this tabletd reads up to %d: use a newer tabletd", version, FormatVersion)
	case version == 0:
		return fmt.Errorf("%w: format version 0", ErrDamaged)
	}
	return nil
}

// summary is rewritten by every batch. It is absent at revision 0.
type summary struct {
	revision catalog.Version
	checksum uint64 // the sum of all items' checksums
}

const summaryBytes = 20

func (s summary) encode() []byte {
	b := binary.BigEndian.AppendUint32(nil, FormatVersion)
	b = binary.BigEndian.AppendUint64(b, uint64(s.revision))
	return binary.BigEndian.AppendUint64(b, s.checksum)
}

func decodeSummary(b []byte) (summary, error) {
	if len(b) >= 4 {
		if err := checkFormatVersion(binary.BigEndian.Uint32(b)); err != nil {
			return summary{}, err
		}
	}
	if len(b) != summaryBytes {
		return summary{}, fmt.Errorf("%w: a summary of %d bytes", ErrDamaged, len(b))
	}
	return summary{catalog.Version(binary.BigEndian.Uint64(b[4:])), binary.BigEndian.Uint64(b[12:])}, nil
}

// item is a key's state. The zero value is an absent key.
type item struct {
	version catalog.Version
	value   []byte // never modified
}

func (it item) encode() []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, 8+len(it.value)), uint64(it.version)), it.value...)
}

func decodeItem(b []byte) (item, error) {
	if len(b) < 8 || int64(binary.BigEndian.Uint64(b)) <= 0 {
		return item{}, fmt.Errorf("%w: an item has no version", ErrDamaged)
	}
	return item{catalog.Version(binary.BigEndian.Uint64(b)), append([]byte{}, b[8:]...)}, nil
}

func (it item) checksum(key string) uint64 {
	if it.version == 0 {
		return 0
	}
	head := append(binary.BigEndian.AppendUint64(nil, uint64(len(key))), key...)
	h := sha256.New()
	h.Write(binary.BigEndian.AppendUint64(head, uint64(it.version)))
	h.Write(it.value)
	return binary.BigEndian.Uint64(h.Sum(nil))
}

// The high-water file has two slots, a page apart, that are overwritten in
// turn: a torn write spoils only a mark that was not yet acknowledged.
const (
	markFile       = "HIGHWATER"
	markMagic      = "TDHW"
	markBytes      = 20
	markSlotStride = 4096
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func encodeMark(revision catalog.Version) []byte {
	b := binary.BigEndian.AppendUint32([]byte(markMagic), FormatVersion)
	b = binary.BigEndian.AppendUint64(b, uint64(revision))
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

func encodeMarkFile(revision catalog.Version) []byte {
	file := make([]byte, markSlotStride)
	copy(file, encodeMark(revision))
	return append(file, encodeMark(revision)...)
}

// decodeMarkFile returns the highest revision in an intact slot.
func decodeMarkFile(file []byte) (catalog.Version, error) {
	highest := catalog.Version(-1)
	for _, offset := range []int{0, markSlotStride} {
		if len(file) < offset+markBytes {
			break
		}
		slot := file[offset:]
		if string(slot[:4]) != markMagic || binary.BigEndian.Uint32(slot[16:]) != crc32.Checksum(slot[:16], castagnoli) {
			continue
		}
		if err := checkFormatVersion(binary.BigEndian.Uint32(slot[4:])); err != nil {
			return 0, err
		}
		highest = max(highest, catalog.Version(binary.BigEndian.Uint64(slot[8:])))
	}
	if highest < 0 {
		return 0, fmt.Errorf("%w: %s has no intact slot", ErrDamaged, markFile)
	}
	return highest, nil
}
