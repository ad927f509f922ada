package rfile

import (
	"io"

	"tabletd/cell"
)

const (
	groupIndexMagic = 0x20637474
	// familiesNotRecorded stands for the number of a default group's families.
	familiesNotRecorded = -1
	// maxFamilyEntries keeps the sum over all families from overflowing.
	maxFamilyEntries = 1 << 42
)

// Info describes a file, as its index does. Its keys and slices are read-only.
type Info struct {
	Version, ContainerVersion int
	// Codec is that of the data blocks, by Accumulo's name.
	Codec string
	// Checksummed is whether that codec always has checksums. If not, a damaged
	// value can pass unnoticed.
	Checksummed bool
	// Bytes is the file's size. Entries includes deletes.
	Bytes, Entries int64
	// First and Last are nil if there are no entries.
	First, Last *cell.Key
	// Groups are the named locality groups and then, usually, the default one.
	Groups []Group
	// MetaBlocks names the indexes, and any bloom filter or summaries.
	MetaBlocks []string
	// Sampled is whether the file also has samples, which are never read.
	Sampled bool
}

// Group describes a locality group.
type Group struct {
	// Name is empty for the default group, which holds the families that no other does.
	Name    string
	Default bool
	// Families is nil only for a default group that had too many to record.
	Families []Family
	Entries  int64
	// First and Last are nil if there are no entries.
	First, Last         *cell.Key
	Blocks, IndexLevels int
}

// Family is a column family with its number of entries, which can be 0.
type Family struct {
	Name    []byte
	Entries int64
}

// File is an open RFile. It needs no closing, and is safe for concurrent use.
type File struct {
	container *container
	info      Info
	// roots has the top of each group's index.
	roots    []node
	families map[string]familyPlace
}

// familyPlace is an index into Info.Groups, and one into that group's Families.
type familyPlace struct{ group, number int }

// Open reads a file's index, and no data. source must stay readable while the
// file is in use. Its errors are passed on, so it is how a read is cancelled.
func Open(source io.ReaderAt, size int64) (*File, error) {
	c, err := openContainer(source, size)
	if err != nil {
		return nil, err
	}
	f := &File{container: c, families: map[string]familyPlace{}, info: Info{
		ContainerVersion: c.version, Codec: c.codec.name, Checksummed: c.codec.checksummed,
		Bytes: size, MetaBlocks: c.metaNames(),
	}}
	index, err := c.readMeta(groupIndexName)
	if err != nil {
		return nil, err
	}
	if err := f.decodeGroups(&decoder{b: index}); err != nil {
		return nil, err
	}
	if err := f.total(); err != nil {
		return nil, err
	}
	return f, nil
}

// Info describes the file.
func (f *File) Info() Info { return f.info }

var errGroupIndex = corruptf("%s is malformed", groupIndexName)

func (f *File) decodeGroups(d *decoder) error {
	if d.int32() != groupIndexMagic {
		return errGroupIndex
	}
	switch f.info.Version = int(d.int32()); f.info.Version {
	case 3, 4, 6, 7, 8:
	default:
		return unsupportedf("unknown version %d", f.info.Version)
	}
	n := d.count(1)
	if n > maxGroups {
		return unsupportedf("it has %d locality groups, and the limit is %d", n, maxGroups)
	}
	if err := f.decodeEach(d, n); err != nil {
		return err
	}
	// Forks of Accumulo append fields of their own, so the block need not end here.
	// But if a group follows, the count was damaged, and its cells would be lost.
	if rest := *d; f.scratch().decodeEach(&rest, 1) == nil {
		return errGroupIndex
	}
	if f.info.Sampled = f.info.Version == 8 && d.bool(); f.info.Sampled {
		if err := f.scratch().decodeEach(d, n); err != nil {
			return err
		}
	}
	if d.bad {
		return errGroupIndex
	}
	return nil
}

// scratch is where to decode groups that are no part of the content.
func (f *File) scratch() *File {
	return &File{container: f.container, info: Info{Version: f.info.Version}, families: map[string]familyPlace{}}
}

func (f *File) decodeEach(d *decoder, groups int) error {
	for number := range groups {
		if err := f.decodeGroup(d, number == groups-1); err != nil {
			return err
		}
	}
	return nil
}

func (f *File) decodeGroup(d *decoder, last bool) error {
	g := Group{Default: d.bool()}
	if !g.Default {
		g.Name = d.javaString()
	}
	var startBlock int64
	if f.info.Version < 8 {
		startBlock = d.int32()
	}
	if err := f.decodeFamilies(d, &g); err != nil {
		return err
	}
	if d.bool() {
		g.First = new(d.key())
	}
	var root node
	if f.info.Version < 6 {
		root.decodeFlat(d, f.info.Version == 4, f.container.listed, startBlock)
		g.Blocks = root.len()
	} else {
		g.Blocks = int(d.int32())
		root.decode(d)
	}
	g.IndexLevels = root.level + 1
	switch empty := root.len() == 0; {
	case d.bad, g.Default && !last, root.blocksBefore != 0, root.hasNext,
		empty != (g.First == nil), empty && g.Entries > 0, g.Blocks < root.len(), root.level == 0 && g.Blocks != root.len():
		return errGroupIndex
	case !empty:
		g.Last = new(root.entry(root.len() - 1).key)
		if g.First.Compare(new(root.entry(0).key)) > 0 {
			return errGroupIndex
		}
	}
	f.info.Groups, f.roots = append(f.info.Groups, g), append(f.roots, root)
	return nil
}

func (f *File) decodeFamilies(d *decoder, g *Group) error {
	n := d.int32()
	switch {
	case n == familiesNotRecorded && g.Default:
		return nil
	case n < 0 || n > int64(d.left()/(4+8)):
		return errGroupIndex
	case int(n)+len(f.families) > maxFamilies:
		return unsupportedf("its groups list more than %d families", maxFamilies)
	}
	g.Families = make([]Family, n)
	for i := range g.Families {
		family := Family{Name: d.take(d.int32()), Entries: d.int64()}
		if _, repeated := f.families[string(family.Name)]; repeated || d.bad || uint64(family.Entries) > maxFamilyEntries {
			return errGroupIndex
		}
		f.families[string(family.Name)] = familyPlace{len(f.info.Groups), i}
		g.Families[i] = family
		g.Entries += family.Entries
	}
	return nil
}

// total fills in what the groups add up to.
func (f *File) total() error {
	for i := range f.info.Groups {
		g := &f.info.Groups[i]
		if g.Families == nil {
			walk := f.walkIndex(i, &loader{container: f.container}, nil)
			for walk.next() {
				g.Entries += walk.block.entries
			}
			if walk.err != nil {
				return walk.err
			}
		}
		if g.First == nil {
			continue
		}
		f.info.Entries += g.Entries
		if f.info.First == nil || g.First.Compare(f.info.First) < 0 {
			f.info.First = g.First
		}
		if f.info.Last == nil || g.Last.Compare(f.info.Last) > 0 {
			f.info.Last = g.Last
		}
	}
	return nil
}
