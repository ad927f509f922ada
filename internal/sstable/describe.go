package sstable

import (
	"context"

	"tabletd/cell"
	"tabletd/volume"
)

// Section describes one locality group of a file.
type Section struct {
	Group      string
	Compressed bool
	// Entries includes Deletes.
	Entries, Deletes int64
	// Families selects every family present. It is read-only.
	Families cell.Families
}

// Sections describes the file's groups, in the order stored.
func (f *File) Sections(ctx context.Context) ([]Section, error) {
	r := reader{ctx: ctx, file: f}
	defer r.close()
	t, err := r.trailer()
	if err != nil {
		return nil, r.fail(err)
	}
	sections := make([]Section, len(t.sections))
	for i, s := range t.sections {
		sections[i] = Section{s.group, s.codec == codecSnappy, s.entries, s.deletes, s.families}
	}
	return sections, nil
}

// HasMagic reports whether an object ends as a file of any version does.
func HasMagic(object volume.Object) bool {
	end := make([]byte, len(magic))
	n, _ := object.ReadAt(end, max(object.Size()-int64(len(end)), 0)) // what cannot be read has none
	return string(end[:n]) == magic
}
