package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"tabletd/cell"
	"tabletd/internal/rfile"
	"tabletd/internal/sstable"
	"tabletd/internal/status"
)

// fileView leaves out what its file's format does not record.
type fileView struct {
	Format           string      `json:"format"`
	Version          int         `json:"version"`
	ContainerVersion int         `json:"containerVersion,omitzero"`
	Codec            string      `json:"codec"`
	Checksummed      bool        `json:"checksummed"`
	Bytes            int64       `json:"bytes"`
	Entries          int64       `json:"entries"`
	Deletes          *int64      `json:"deletes,omitzero"`
	First            *status.Key `json:"first,omitzero"`
	Last             *status.Key `json:"last,omitzero"`
	Groups           []groupView `json:"groups"`
	MetaBlocks       []string    `json:"metaBlocks,omitzero"`
	Sampled          bool        `json:"sampled,omitzero"`
	Spill            bool        `json:"spill,omitzero"`
	Verified         bool        `json:"verified"`
}

type groupView struct {
	// Name is empty for the default group.
	Name    string `json:"name"`
	Entries int64  `json:"entries"`
	// Families is null if the file does not list them.
	Families    []string `json:"families"`
	Blocks      int      `json:"blocks,omitzero"`
	IndexLevels int      `json:"indexLevels,omitzero"`
}

func escapeText(text string) string { return cell.Escape([]byte(text)) }

func viewFileKey(k *cell.Key) *status.Key {
	if k == nil {
		return nil
	}
	return new(status.NewKey(k))
}

func (f accumuloFile) describe(context.Context) (*fileView, error) {
	info := f.Info()
	return &fileView{
		Format: "rfile", Version: info.Version, ContainerVersion: info.ContainerVersion, Codec: info.Codec, Checksummed: info.Checksummed,
		Bytes: info.Bytes, Entries: info.Entries, First: viewFileKey(info.First), Last: viewFileKey(info.Last),
		MetaBlocks: viewEach(info.MetaBlocks, escapeText), Sampled: info.Sampled,
		Groups: viewEach(info.Groups, func(g rfile.Group) groupView {
			view := groupView{Name: escapeText(g.Name), Entries: g.Entries, Blocks: g.Blocks, IndexLevels: g.IndexLevels}
			if g.Families != nil {
				names := viewEach(g.Families, func(f rfile.Family) []byte { return f.Name })
				slices.SortFunc(names, bytes.Compare)
				view.Families = viewEach(names, cell.Escape)
			}
			return view
		}),
	}, nil
}

func (f ownFile) describe(ctx context.Context) (*fileView, error) {
	info, err := f.Info(ctx)
	if err != nil {
		return nil, err
	}
	sections, err := f.Sections(ctx)
	if err != nil {
		return nil, err
	}
	view := &fileView{
		Format: "tabletd", Version: sstable.FormatVersion, Codec: "none", Checksummed: true,
		Bytes: info.Bytes, Entries: info.Entries, Deletes: &info.Deletes, Spill: info.Raw,
		Groups: viewEach(sections, func(s sstable.Section) groupView {
			view := groupView{Name: escapeText(s.Group), Entries: s.Entries}
			if s.Families.Only {
				view.Families = viewEach(s.Families.Names, cell.Escape)
			}
			return view
		}),
	}
	if slices.ContainsFunc(sections, func(s sstable.Section) bool { return s.Compressed }) {
		view.Codec = "snappy"
	}
	return view, nil
}

func (v *fileView) writeText(text *bytes.Buffer) {
	line := func(label, format string, args ...any) {
		fmt.Fprintf(text, "%-12s %s\n", label+":", fmt.Sprintf(format, args...))
	}
	switch {
	case v.Format == "rfile":
		line("Format", "RFile version %d, in container version %d", v.Version, v.ContainerVersion)
	case v.Spill:
		line("Format", "tabletd version %d, a spill", v.Version)
	default:
		line("Format", "tabletd version %d", v.Version)
	}
	line("Size", "%s, with codec %s", status.Bytes(v.Bytes), v.Codec)
	if v.Deletes != nil {
		line("Cells", "%d, of which deletes: %d", v.Entries, *v.Deletes)
	} else {
		line("Cells", "%d", v.Entries)
	}
	for i, k := range []*status.Key{v.First, v.Last} {
		if k != nil {
			line([]string{"First key", "Last key"}[i], "%s %s:%s [%s] %d", k.Row, k.Family, k.Qualifier, k.Visibility, k.Timestamp)
		}
	}
	if v.MetaBlocks != nil {
		line("Meta blocks", "%s", strings.Join(v.MetaBlocks, ", "))
	}
	if v.Sampled {
		line("Samples", "present, and not read")
	}
	for _, g := range v.Groups {
		g.writeText(text)
	}
	if v.Verified && v.Checksummed {
		text.WriteString("No damage was found.\n")
	} else if v.Verified {
		fmt.Fprintf(text, "No damage was found. Codec %s need not have checksums, so a changed key or value could go unnoticed.\n", v.Codec)
	}
}

func (g *groupView) writeText(text *bytes.Buffer) {
	const shownFamilies = 20
	title := "Group " + g.Name
	if g.Name == "" {
		title = "Default group"
	}
	fmt.Fprintf(text, "%s\n  cells: %d", title, g.Entries)
	if g.Blocks > 0 {
		fmt.Fprintf(text, ", blocks: %d, index levels: %d", g.Blocks, g.IndexLevels)
	}
	shown := viewEach(g.Families[:min(len(g.Families), shownFamilies)], func(name string) string { return `"` + name + `"` })
	switch more := len(g.Families) - len(shown); {
	case g.Families == nil:
		shown = []string{"too many for the file to list"}
	case len(shown) == 0:
		shown = []string{"none"}
	case more > 0:
		shown = append(shown, fmt.Sprintf("and %d more, which --json lists", more))
	}
	fmt.Fprintf(text, "\n  families: %s\n", strings.Join(shown, ", "))
}
