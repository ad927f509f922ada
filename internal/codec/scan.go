package codec

import (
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

// AppendNextEntry appends the result of nextEntry.
func AppendNextEntry(dst []byte, p Protocol, e *cell.Entry, hasNext bool) []byte {
	dst = p.appendField(dst, 0, 0, kindStruct)
	dst = p.appendEntry(p.appendField(dst, 0, 1, kindStruct), e)
	return appendStop(appendStop(p.appendBoolField(dst, 1, 2, hasNext)))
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

const (
	maxListHeader = 6
	maxPageEnd    = 6
)

// PageWriter builds the result of nextK, one entry at a time.
type PageWriter struct {
	protocol Protocol
	out      []byte
	list     int // where the list's header goes
	count    int
}

// NewPageWriter starts a result at the end of dst.
func NewPageWriter(dst []byte, p Protocol) PageWriter {
	dst = p.appendField(p.appendField(dst, 0, 0, kindStruct), 0, 1, kindList)
	return PageWriter{protocol: p, list: len(dst), out: append(dst, make([]byte, maxListHeader)...)}
}

// Add copies an entry into the page.
func (w *PageWriter) Add(e *cell.Entry) {
	w.out = w.protocol.appendEntry(w.out, e)
	w.count++
}

// Len returns how many entries were added.
func (w *PageWriter) Len() int { return w.count }

// Size returns the most that Finish would now return, dst included.
func (w *PageWriter) Size() int { return len(w.out) + maxPageEnd }

// Finish ends the page, and returns dst with the result appended.
func (w *PageWriter) Finish(more bool) []byte {
	var room [maxListHeader]byte
	out := slices.Replace(w.out, w.list, w.list+maxListHeader, w.protocol.appendStructList(room[:0], w.count)...)
	return appendStop(appendStop(w.protocol.appendBoolField(out, 1, 2, more)))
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
				g.Entries = append(g.Entries, cell.Entry{})
				r.entry(&g.Entries[len(g.Entries)-1])
			}
		case id == 2 && (k == kindTrue || k == kindFalse):
			g.More = k == kindTrue
		default:
			r.skip(k)
		}
	}
}

func (r *reader) entry(e *cell.Entry) {
	e.Key.Timestamp = cell.MaxTimestamp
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
