// Package abi is what passes between the server and a WebAssembly module, as
// docs/formats/guest.md describes it. Both sides import it, so it stays light.
//
// Invariant: reading never panics or allocates by a stated length, whatever the
// bytes. The package holds no locks.
package abi

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"tabletd/cell"
)

// The functions that a module exports. Their names carry the interface's version.
const (
	ExportPrefix = "tabletd_v"
	BufferExport = ExportPrefix + "1_buffer"
	CallExport   = ExportPrefix + "1_call"
)

// Kind is what a request asks for, and what a class is.
type Kind uint32

// The kinds. No class is of kind Describe.
const (
	Describe Kind = iota
	Filter
	Transformer
	Combiner
	Constraint
)

// What a response begins with.
const (
	Done uint32 = iota
	Failed
)

// NoItem is a failure's item when it concerns none.
const NoItem = ^uint32(0)

const (
	entryHeaderBytes = 5*4 + 8

	updateDeletes      = 1
	updateHasTimestamp = 2
)

// ErrMalformed says that a message ended early, or went on past its end.
var ErrMalformed = errors.New("the message is not as long as its contents")

// Setup says which class a request is for, and where it runs.
type Setup struct {
	Class, Scope   string
	Partial        bool
	NowMillis      int64
	User           string
	Authorizations [][]byte
	Options        map[string]string
}

// AppendHeader begins a request. Its last four bytes are the number of items, 0.
func AppendHeader(dst []byte, kind Kind, s *Setup) []byte {
	var partial uint32
	if s.Partial {
		partial = 1
	}
	dst = AppendNumber(AppendNumber(dst, uint32(kind)), 0)
	start := len(dst)
	dst = AppendNumber(AppendField(AppendField(dst, s.Class), s.Scope), partial)
	dst = AppendField(binary.LittleEndian.AppendUint64(dst, uint64(s.NowMillis)), s.User)
	dst = AppendNumber(dst, uint32(len(s.Authorizations)))
	for _, authorization := range s.Authorizations {
		dst = AppendField(dst, authorization)
	}
	dst = AppendNumber(dst, uint32(len(s.Options)))
	for _, name := range slices.Sorted(maps.Keys(s.Options)) {
		dst = AppendField(AppendField(dst, name), s.Options[name])
	}
	SetNumber(dst[:start], len(dst)-start)
	return AppendNumber(dst, 0)
}

// AppendNumber appends a count, a length or a code.
func AppendNumber(dst []byte, n uint32) []byte { return binary.LittleEndian.AppendUint32(dst, n) }

// SetNumber overwrites the number that b ends with.
func SetNumber(b []byte, n int) { binary.LittleEndian.PutUint32(b[len(b)-4:], uint32(n)) }

// AppendField appends bytes after their length.
func AppendField[T string | []byte](dst []byte, field T) []byte {
	return append(AppendNumber(dst, uint32(len(field))), field...)
}

// AppendEntry appends an entry, without its Deleted flag.
func AppendEntry(dst []byte, e *cell.Entry) []byte {
	k := &e.Key
	start := len(dst)
	end := start + entryHeaderBytes + len(k.Row) + len(k.Family) + len(k.Qualifier) + len(k.Visibility) + len(e.Value)
	dst = slices.Grow(dst, end-start)[:end]
	header, rest := (*[entryHeaderBytes]byte)(dst[start:]), dst[start+entryHeaderBytes:]
	binary.LittleEndian.PutUint32(header[0:], uint32(len(k.Row)))
	binary.LittleEndian.PutUint32(header[4:], uint32(len(k.Family)))
	binary.LittleEndian.PutUint32(header[8:], uint32(len(k.Qualifier)))
	binary.LittleEndian.PutUint32(header[12:], uint32(len(k.Visibility)))
	binary.LittleEndian.PutUint32(header[16:], uint32(len(e.Value)))
	binary.LittleEndian.PutUint64(header[20:], uint64(k.Timestamp))
	rest = rest[copy(rest, k.Row):]
	rest = rest[copy(rest, k.Family):]
	rest = rest[copy(rest, k.Qualifier):]
	rest = rest[copy(rest, k.Visibility):]
	copy(rest, e.Value)
	return dst
}

// AppendMutation appends a mutation.
func AppendMutation(dst []byte, m *cell.Mutation) []byte {
	dst = AppendNumber(AppendField(dst, m.Row), uint32(len(m.Updates)))
	for i := range m.Updates {
		u := &m.Updates[i]
		var flags uint32
		var timestamp int64
		if u.Delete {
			flags |= updateDeletes
		}
		if u.HasTimestamp {
			flags, timestamp = flags|updateHasTimestamp, u.Timestamp
		}
		dst = binary.LittleEndian.AppendUint64(AppendNumber(dst, flags), uint64(timestamp))
		dst = AppendField(AppendField(AppendField(AppendField(dst, u.Family), u.Qualifier), u.Visibility), u.Value)
	}
	return dst
}

// Reader takes a message apart. What it returns shares the message's memory, with
// no room to append into. Past the end it returns zeros, and is no longer OK.
type Reader struct {
	message []byte
	at      int
	short   bool
}

// NewReader returns a reader at the start of message.
func NewReader(message []byte) Reader { return Reader{message: message} }

// OK reports whether all that was read was there.
func (r *Reader) OK() bool { return !r.short }

// End returns an error unless exactly the whole message has been read.
func (r *Reader) End() error {
	if r.short || r.at < len(r.message) {
		return ErrMalformed
	}
	return nil
}

// Bytes reads n bytes.
func (r *Reader) Bytes(n uint64) []byte {
	if n > uint64(len(r.message)-r.at) {
		r.at, r.short = len(r.message), true
		return nil
	}
	start := r.at
	r.at += int(n)
	return r.message[start:r.at:r.at]
}

// Number reads what AppendNumber wrote.
func (r *Reader) Number() uint32 {
	if b := r.Bytes(4); len(b) == 4 {
		return binary.LittleEndian.Uint32(b)
	}
	return 0
}

func (r *Reader) time() int64 { return int64(uint64(r.Number()) | uint64(r.Number())<<32) }

// Count reads the number of items in a list, each of which takes a byte or more.
func (r *Reader) Count() int {
	n := r.Number()
	if uint64(n) > uint64(len(r.message)-r.at) {
		r.at, r.short = len(r.message), true
		return 0
	}
	return int(n)
}

// Field reads what AppendField wrote.
func (r *Reader) Field() []byte { return r.Bytes(uint64(r.Number())) }

// Entry reads into e. It runs in the guest for each cell, where calls are dear, and so makes none.
func (r *Reader) Entry(e *cell.Entry) {
	if rest := r.message[r.at:]; len(rest) >= entryHeaderBytes {
		header := (*[entryHeaderBytes]byte)(rest)
		row := entryHeaderBytes + uint64(binary.LittleEndian.Uint32(header[0:]))
		family := row + uint64(binary.LittleEndian.Uint32(header[4:]))
		qualifier := family + uint64(binary.LittleEndian.Uint32(header[8:]))
		label := qualifier + uint64(binary.LittleEndian.Uint32(header[12:]))
		value := label + uint64(binary.LittleEndian.Uint32(header[16:]))
		if value <= uint64(len(rest)) {
			k := &e.Key
			k.Row, k.Family, k.Qualifier = rest[entryHeaderBytes:row:row], rest[row:family:family], rest[family:qualifier:qualifier]
			k.Visibility, e.Value = rest[qualifier:label:label], rest[label:value:value]
			k.Timestamp, k.Deleted = int64(binary.LittleEndian.Uint64(header[20:])), false
			r.at += int(value)
			return
		}
	}
	*e, r.at, r.short = cell.Entry{}, len(r.message), true
}

// Mutation reads into m, reusing its updates.
func (r *Reader) Mutation(m *cell.Mutation) {
	m.Row, m.Updates = r.Field(), m.Updates[:0]
	for n := r.Count(); n > 0 && r.OK(); n-- {
		flags := r.Number()
		m.Updates = append(m.Updates, cell.Update{
			Delete: flags&updateDeletes != 0, HasTimestamp: flags&updateHasTimestamp != 0, Timestamp: r.time(),
			Family: r.Field(), Qualifier: r.Field(), Visibility: r.Field(), Value: r.Field(),
		})
	}
}

// ParseSetup reads a request's setup field, and ignores what a later server adds at its end.
func ParseSetup(field []byte) (Setup, error) {
	r := NewReader(field)
	s := Setup{
		Class: string(r.Field()), Scope: string(r.Field()), Partial: r.Number() != 0, NowMillis: r.time(),
		User: string(r.Field()), Options: map[string]string{},
	}
	for n := r.Count(); n > 0 && r.OK(); n-- {
		s.Authorizations = append(s.Authorizations, slices.Clone(r.Field()))
	}
	for n := r.Count(); n > 0 && r.OK(); n-- {
		name := string(r.Field())
		s.Options[name] = string(r.Field())
	}
	if !r.OK() {
		return Setup{}, ErrMalformed
	}
	return s, nil
}
