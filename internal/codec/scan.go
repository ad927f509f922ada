package codec

import (
	"encoding/binary"
	"slices"

	"tabletd/cell"
	"tabletd/thrift/proxy"
)

// ReplyTooLarge is in the text of the AccumuloSecurityException that refuses a
// nextK whose reply would not fit a frame. The scanner stays where it was.
const ReplyTooLarge = "reply too large"

// DecodeNext decodes the arguments of nextK, or those of nextEntry, hasNext or
// closeScanner, which have no k. The scanner points into args.
func DecodeNext(p Protocol, args []byte) (scanner []byte, k int32, err error) {
	r := newReader(p, args)
	for id, t := r.field(0); t != kindStop; id, t = r.field(id) {
		switch {
		case id == 1 && t == kindBytes:
			scanner = r.bytes()
		case id == 2 && t == kindI32:
			k = r.i32()
		default:
			r.skip(t)
		}
	}
	return scanner, k, r.finish()
}

// AppendNextEntry appends the result of nextEntry, which is the first of s.
func AppendNextEntry(dst []byte, p Protocol, s Span, hasNext bool) []byte {
	dst = p.appendField(dst, 0, 0, kindStruct)
	dst = p.appendSpan(p.appendField(dst, 0, 1, kindStruct), s.list.Span(s.first, s.first+1))
	return appendStop(appendStop(p.appendBoolField(dst, 1, 2, hasNext)))
}

// AppendPage appends the result of nextK.
func AppendPage(dst []byte, p Protocol, spans []Span, more bool) []byte {
	count := 0
	for _, s := range spans {
		count += s.Len()
	}
	dst = p.appendStructList(p.appendField(p.appendField(dst, 0, 0, kindStruct), 0, 1, kindList), count)
	for _, s := range spans {
		dst = p.appendSpan(dst, s)
	}
	return appendStop(appendStop(p.appendBoolField(dst, 1, 2, more)))
}

func (p Protocol) appendEntry(dst []byte, e *cell.Entry) []byte {
	dst = p.appendKey(p.appendField(dst, 0, 1, kindStruct), &e.Key)
	return appendStop(p.appendBytesField(dst, 1, 2, e.Value))
}

func (p Protocol) appendKey(dst []byte, k *cell.Key) []byte {
	dst = p.appendBytesField(dst, 0, 1, k.Row)
	dst = p.appendBytesField(dst, 1, 2, k.Family)
	dst = p.appendBytesField(dst, 2, 3, k.Qualifier)
	dst = p.appendBytesField(dst, 3, 4, k.Visibility)
	return appendStop(p.appendI64Field(dst, 4, 5, k.Timestamp))
}

// The compact protocol's headers for a field whose number follows the last one's.
const (
	nextBytes  = 1<<4 | byte(kindBytes)
	nextI64    = 1<<4 | byte(kindI64)
	nextStruct = 1<<4 | byte(kindStruct)
)

// appendCompactEntry is Compact.appendEntry, with a short cut for keys whose
// fields' lengths take a byte each.
func appendCompactEntry(dst []byte, e *cell.Entry) []byte {
	k := &e.Key
	if len(k.Row)|len(k.Family)|len(k.Qualifier)|len(k.Visibility) >= 0x80 {
		return Compact.appendEntry(dst, e)
	}
	const mostOverhead = 14 + 2*binary.MaxVarintLen64
	at := len(dst)
	dst = slices.Grow(dst, len(k.Row)+len(k.Family)+len(k.Qualifier)+len(k.Visibility)+len(e.Value)+mostOverhead)
	dst = dst[:cap(dst)]
	dst[at] = nextStruct
	at = putShortField(dst, at+1, k.Row)
	at = putShortField(dst, at, k.Family)
	at = putShortField(dst, at, k.Qualifier)
	at = putShortField(dst, at, k.Visibility)
	dst[at] = nextI64
	at += 1 + binary.PutVarint(dst[at+1:], k.Timestamp)
	dst[at], dst[at+1] = byte(kindStop), nextBytes
	at += 2 + binary.PutUvarint(dst[at+2:], uint64(len(e.Value)))
	at += copy(dst[at:], e.Value)
	dst[at] = byte(kindStop)
	return dst[:at+1]
}

func putShortField(dst []byte, at int, field []byte) (end int) {
	dst[at], dst[at+1] = nextBytes, byte(len(field))
	if len(field) == 0 {
		return at + 2
	}
	return at + 2 + copy(dst[at+2:], field)
}

// Page is a decoded result of nextK. Its bytes point into the frame, and
// Entries is reused by the next Decode.
type Page struct {
	Entries []cell.Entry
	More    bool
}

// Decode reads the result of nextK. An exception in it is returned as the error.
func (g *Page) Decode(p Protocol, result []byte) error {
	g.Entries, g.More = g.Entries[:0], false
	r := newReader(p, result)
	var raised error
	found := false
	for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
		switch {
		case id == 0 && k == kindStruct:
			found = true
			g.read(&r)
		case id == 1 && k == kindStruct:
			raised = &proxy.NoMoreEntriesException{Msg: r.exceptionText()}
		case id == 2 && k == kindStruct:
			raised = &proxy.UnknownScanner{Msg: r.exceptionText()}
		case id == 3 && k == kindStruct:
			raised = &proxy.AccumuloSecurityException{Msg: r.exceptionText()}
		default:
			r.skip(k)
		}
	}
	if !found && raised == nil {
		r.fail("a reply with no result") // it must not look like the end of the scan
	}
	if err := r.finish(); err != nil {
		raised = err
	}
	if raised != nil {
		g.Entries, g.More = g.Entries[:0], false
	}
	return raised
}

func (g *Page) read(r *reader) {
	g.Entries, g.More = g.Entries[:0], false
	for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
		switch {
		case id == 1 && k == kindList:
			g.Entries = g.Entries[:0]
			for n := r.structList(); n > 0 && r.err == nil; n-- {
				g.Entries = slices.Grow(g.Entries, 1)[:len(g.Entries)+1]
				r.entry(&g.Entries[len(g.Entries)-1])
			}
		case id == 2 && (k == kindTrue || k == kindFalse):
			g.More = k == kindTrue
		default:
			r.skip(k)
		}
	}
}

// usualEntry reads an entry that is laid out as appendCompactEntry's short cut
// does it. Otherwise it reports false, has not moved, and may have changed e.
func (r *reader) usualEntry(e *cell.Entry) bool {
	b := r.data[r.pos:]
	if r.protocol != Compact || len(b) == 0 || b[0] != nextStruct {
		return false
	}
	k, at := &e.Key, 1
	k.Row, at = shortField(b, at)
	k.Family, at = shortField(b, at)
	k.Qualifier, at = shortField(b, at)
	k.Visibility, at = shortField(b, at)
	if at >= len(b) || b[at] != nextI64 {
		return false
	}
	zigzag, n := binary.Uvarint(b[at+1:])
	if at += 1 + n; n <= 0 || at+2 >= len(b) || b[at] != byte(kindStop) || b[at+1] != nextBytes {
		return false
	}
	size, n := binary.Uvarint(b[at+2:])
	if at += 2 + n; n <= 0 || size >= uint64(len(b)-at) || b[at+int(size)] != byte(kindStop) {
		return false
	}
	end := at + int(size)
	k.Timestamp, k.Deleted, e.Value = int64(zigzag>>1)^-int64(zigzag&1), false, b[at:end:end]
	r.pos += end + 1
	return true
}

// shortField reads what putShortField wrote, or else returns the end of b.
func shortField(b []byte, at int) (field []byte, end int) {
	if at+1 < len(b) && b[at] == nextBytes && b[at+1] < 0x80 {
		if end = at + 2 + int(b[at+1]); end <= len(b) {
			return b[at+2 : end : end], end
		}
	}
	return nil, len(b)
}

func (r *reader) entry(e *cell.Entry) {
	if r.usualEntry(e) {
		return
	}
	*e = cell.Entry{Key: cell.Key{Timestamp: cell.MaxTimestamp}}
	for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
		switch {
		case id == 1 && k == kindStruct:
			r.key(&e.Key)
		case id == 2 && k == kindBytes:
			e.Value = r.bytes()
		default:
			r.skip(k)
		}
	}
}

func (r *reader) key(key *cell.Key) {
	*key = cell.Key{Timestamp: cell.MaxTimestamp}
	for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
		switch {
		case id == 1 && k == kindBytes:
			key.Row = r.bytes()
		case id == 2 && k == kindBytes:
			key.Family = r.bytes()
		case id == 3 && k == kindBytes:
			key.Qualifier = r.bytes()
		case id == 4 && k == kindBytes:
			key.Visibility = r.bytes()
		case id == 5 && k == kindI64:
			key.Timestamp = r.i64()
		default:
			r.skip(k)
		}
	}
}

func (r *reader) exceptionText() (text string) {
	for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
		if id == 1 && k == kindBytes {
			text = string(r.bytes())
		} else {
			r.skip(k)
		}
	}
	return text
}
