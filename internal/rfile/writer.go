package rfile

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"unicode/utf8"

	"tabletd/cell"
)

const (
	// These three are Accumulo's.
	defaultBlockBytes  = 100 << 10
	defaultIndexBytes  = 128 << 10
	maxDefaultFamilies = 1000

	// maxTargetBytes limits the options, and leaves room for an entry above them.
	maxTargetBytes = 64 << 20
	// maxEntryOverhead is above an entry's flags, lengths and timestamp.
	maxEntryOverhead = 64
)

var errFinished = errors.New("the RFile is finished")

// WriterOptions says how a file is written. The zero value suits every Accumulo from 1.8.
type WriterOptions struct {
	// Codec is one of [WriteCodecs], and gz if empty.
	Codec string
	// BlockBytes and IndexBytes are the sizes, before compression, at which a data
	// block and an index node end: 100 and 128 KiB if 0, and at most 64 MiB.
	BlockBytes, IndexBytes int
}

// Written describes a finished file.
type Written struct{ Bytes, Entries int64 }

// Writer writes one file of version 8: any named groups, and then the default one.
// It holds one block, a node of each level of the index, and the root of each group.
// Its first error is returned by every later call. It is for one goroutine, and
// may be dropped unfinished.
type Writer struct {
	out      *bufio.Writer
	options  WriterOptions
	compress compressor
	stored   []byte
	written  Written
	err      error

	// ended is the index of the groups before the current one, and groups their number.
	ended  encoder
	groups int
	// taken is the families of those groups.
	taken map[string]bool
	group *groupWriter

	block        encoder
	blockEntries int
}

type groupWriter struct {
	// header is the group's kind and name, encoded.
	header    encoder
	isDefault bool
	// families is in the order listed or met; places is nil once there are too many.
	families []Family
	places   map[string]int
	family   int
	first    *cell.Key
	last     cell.Key
	blocks   int
	// levels has the unfinished node of each level, from the leaf up.
	levels []*nodeWriter
}

// NewWriter starts a file. It buffers its writes to w until Finish.
func NewWriter(w io.Writer, o WriterOptions) (*Writer, error) {
	o.Codec = cmp.Or(o.Codec, "gz")
	o.BlockBytes, o.IndexBytes = cmp.Or(o.BlockBytes, defaultBlockBytes), cmp.Or(o.IndexBytes, defaultIndexBytes)
	codec, err := findCodec(o.Codec)
	if err != nil || codec.newCompressor == nil {
		return nil, fmt.Errorf("RFiles are written with one of %s, and not with %q", strings.Join(WriteCodecs(), ", "), o.Codec)
	}
	if min(o.BlockBytes, o.IndexBytes) < 0 || max(o.BlockBytes, o.IndexBytes) > maxTargetBytes {
		return nil, fmt.Errorf("an RFile's block sizes must be from 1 byte to %d MiB", maxTargetBytes>>20)
	}
	writer := &Writer{out: bufio.NewWriterSize(w, 64<<10), options: o, compress: codec.newCompressor(), taken: map[string]bool{}}
	writer.write([]byte(magic))
	return writer, nil
}

// StartGroup ends the current group, and begins a named one that holds only these families.
func (w *Writer) StartGroup(name string, families [][]byte) error {
	if w.err != nil {
		return w.err
	}
	g := &groupWriter{places: map[string]int{}}
	g.header.bool(false)
	switch {
	case w.group != nil && w.group.isDefault:
		return w.fail(errors.New("a named locality group cannot follow the default one"))
	case !utf8.ValidString(name) || !g.header.javaString(name):
		return w.fail(errors.New("a locality group's name must be text of less than 64 KiB"))
	}
	w.endGroup()
	for _, family := range families {
		if w.taken[string(family)] {
			return w.fail(fmt.Errorf("locality group %q has a family of an earlier one", name))
		}
		if _, repeated := g.places[string(family)]; !repeated {
			g.list(family)
		}
	}
	if w.groups+2 > maxGroups || len(w.taken)+len(g.families)+maxDefaultFamilies > maxFamilies {
		return w.fail(unsupportedf("the limits are %d locality groups, and %d families in them", maxGroups, maxFamilies))
	}
	w.group = g
	return w.err
}

// StartDefaultGroup ends the named groups, and begins the one for all other
// families. A file with no named groups needs no such call.
func (w *Writer) StartDefaultGroup() error {
	if w.err == nil && (w.group == nil || !w.group.isDefault) {
		w.endGroup()
		w.group = &groupWriter{isDefault: true, places: map[string]int{}}
		w.group.header.bool(true)
	}
	return w.err
}

// Add appends a cell to the current group. Within a group, keys must not decrease.
func (w *Writer) Add(e *cell.Entry) error {
	if w.err != nil || w.group == nil && w.StartDefaultGroup() != nil {
		return w.err
	}
	g, k := w.group, &e.Key
	entryBytes := keyBytes(k) + len(e.Value) + maxEntryOverhead
	switch {
	case keyBytes(k) > maxKeyBytes || entryBytes > maxBlockBytes:
		return w.fail(unsupportedf("a key of %d bytes has a value of %d, and the limits are %d MiB for a key and %d MiB for both",
			keyBytes(k), len(e.Value), maxKeyBytes>>20, maxBlockBytes>>20))
	case g.first != nil && k.Compare(&g.last) < 0:
		return w.fail(ErrOrder)
	case (g.first == nil || !bytes.Equal(k.Family, g.last.Family)) && !w.enterFamily(k.Family):
		return w.fail(errors.New("a cell was added to a locality group that its family is not in"))
	}
	// A block ends only now, since the index must know whether another follows it.
	if len(w.block) > w.options.BlockBytes || len(w.block)+entryBytes > maxBlockBytes {
		w.endBlock(false)
	}
	if g.first == nil {
		g.first = k.Clone()
	}
	if w.blockEntries == 0 {
		w.block.entry(nil, e)
	} else {
		w.block.entry(&g.last, e)
	}
	g.last.Set(k)
	if g.places != nil {
		g.families[g.family].Entries++
	}
	w.blockEntries++
	w.written.Entries++
	return w.err
}

// enterFamily makes a family the current one, and reports whether the group may hold it.
func (w *Writer) enterFamily(family []byte) (listed bool) {
	g := w.group
	switch g.family, listed = g.places[string(family)]; {
	case listed:
	case !g.isDefault || w.taken[string(family)]:
		return false
	case g.places == nil || len(g.families) == maxDefaultFamilies || len(family) > frameBytes:
		g.families, g.places = nil, nil
	default:
		g.list(family)
	}
	return true
}

func (g *groupWriter) list(family []byte) {
	g.family = len(g.families)
	g.places[string(family)] = g.family
	g.families = append(g.families, Family{Name: bytes.Clone(family)})
}

// Finish ends the file and flushes it. It does not sync or close.
func (w *Writer) Finish() (Written, error) {
	if err := w.StartDefaultGroup(); err != nil {
		return Written{}, err
	}
	w.endGroup()

	var groups, data, tail encoder
	groups.int32(groupIndexMagic)
	groups.int32(8)
	groups.int32(w.groups)
	groups.bytes(w.ended)
	groups.bool(false) // no samples
	groupsRegion := w.writeBlock(groups)
	data.bcString(w.options.Codec)
	data.bcLong(0)
	dataRegion := w.writeBlock(data)

	tail.bcLong(2)
	list := func(name string, r region) {
		tail.bcString(metaPrefix + name)
		tail.bcString(w.options.Codec)
		tail.region(r)
	}
	list(dataIndexName, dataRegion)
	list(groupIndexName, groupsRegion)
	tail.int64(w.written.Bytes)
	tail.int32(1 << 16) // container 1.0, the only one that Accumulo 1 and 2 both read
	tail.bytes([]byte(magic))
	w.write(tail)

	if w.err != nil || w.fail(w.out.Flush()) != nil {
		return Written{}, w.err
	}
	w.err = errFinished
	return w.written, nil
}

func (w *Writer) endGroup() {
	g := w.group
	if g == nil {
		return
	}
	root := new(nodeWriter)
	if g.first != nil {
		w.endBlock(true)
		root = g.levels[len(g.levels)-1]
	}
	w.ended.bytes(g.header)
	if g.places == nil {
		w.ended.int32(familiesNotRecorded)
	} else {
		w.ended.int32(len(g.families))
	}
	for _, family := range g.families {
		w.ended.int32(len(family.Name))
		w.ended.bytes(family.Name)
		w.ended.int64(family.Entries)
		w.taken[string(family.Name)] = true
	}
	if w.ended.bool(g.first != nil); g.first != nil {
		w.ended.key(g.first)
	}
	w.ended.int32(g.blocks)
	w.ended.node(root, false)
	w.group, w.groups = nil, w.groups+1
}

// endBlock writes the block, and each node that it fills. After a group's last
// block, that is every node but the root.
func (w *Writer) endBlock(last bool) {
	g := w.group
	e := indexEntry{key: g.last, entries: int64(w.blockEntries), region: w.writeBlock(w.block)}
	if g.blocks == math.MaxInt32 {
		_ = w.fail(unsupportedf("a group has more than %d blocks", g.blocks)) // kept in w.err
	}
	g.blocks++
	for level := 0; ; level++ {
		if level == len(g.levels) {
			g.levels = append(g.levels, &nodeWriter{level: level})
		}
		n := g.levels[level]
		n.add(&e)
		if last && level == len(g.levels)-1 || !last && !n.full(w.options.IndexBytes) {
			break
		}
		w.block = w.block[:0]
		w.block.node(n, !last)
		e.entries, e.region = 0, w.writeBlock(w.block)
		n.positions, n.table, n.blocksBefore = n.positions[:0], n.table[:0], g.blocks
	}
	w.block, w.blockEntries = reuse(w.block, int64(w.options.BlockBytes)), 0
}

func (w *Writer) writeBlock(raw []byte) region {
	if len(raw) > maxBlockBytes {
		_ = w.fail(unsupportedf("the index needs a block of more than %d MiB", maxBlockBytes>>20)) // kept in w.err
	}
	if w.err == nil {
		w.stored, w.err = w.compress(reuse(w.stored, int64(len(raw))), raw)
	}
	r := region{w.written.Bytes, int64(len(w.stored)), int64(len(raw))}
	w.write(w.stored)
	return r
}

func (w *Writer) write(b []byte) {
	if w.err == nil {
		_, w.err = w.out.Write(b)
		w.written.Bytes += int64(len(b))
	}
}

// fail keeps the first error, and returns it.
func (w *Writer) fail(err error) error {
	w.err = cmp.Or(w.err, err)
	return w.err
}

// nodeWriter is an index node that is being filled.
type nodeWriter struct {
	level, blocksBefore int
	positions, table    encoder
}

func (n *nodeWriter) add(e *indexEntry) {
	n.positions.int32(len(n.table))
	n.table.key(&e.key)
	n.table.int32(int(e.entries))
	n.table.region(e.region)
}

// full wants two entries, or a long key would make each level as wide as the one below.
func (n *nodeWriter) full(limitBytes int) bool {
	return len(n.positions)+len(n.table) > limitBytes && len(n.positions) >= 2*4
}

func (e *encoder) node(n *nodeWriter, hasNext bool) {
	e.int32(n.level)
	e.int32(n.blocksBefore)
	e.bool(hasNext)
	e.int32(len(n.positions) / 4)
	e.bytes(n.positions)
	e.int32(len(n.table))
	e.bytes(n.table)
}
