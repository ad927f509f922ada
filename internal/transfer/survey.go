package transfer

import (
	"bytes"
	"context"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"tabletd/cell"
	"tabletd/internal/rfile"
)

const (
	rfileSuffix = ".rf"
	// A file is marked at most once in minMarkBytes, and some 64 times if it is large.
	minMarkBytes = 1 << 20
	markShare    = 16
	maxMarkBytes = 256
	// maxNamed bounds the names in one warning.
	maxNamed = 10
)

// source is what an RFile's index says. The file is not kept open.
type source struct {
	name    string
	stat    fs.FileInfo
	entries int64
	// first and last are rows.
	first, last []byte
	// heldBytes is the most that its blocks and index take in memory at once.
	heldBytes int64
	marks     []mark
}

// mark says that this many bytes, before compression, lie shortly before a row.
type mark struct {
	row   []byte
	bytes int64
}

func (s *source) overlaps(rows cell.Extent) bool {
	return s.entries > 0 && (rows.PrevEndRow == nil || bytes.Compare(s.last, rows.PrevEndRow) > 0) &&
		(rows.EndRow == nil || bytes.Compare(s.first, rows.EndRow) <= 0)
}

// Sources are RFiles whose indexes have been read.
type Sources struct {
	dir    *Dir
	byName map[string]*source
	// whole says that every cell of every file is to be imported.
	whole bool
}

// Len returns the number of files.
func (s *Sources) Len() int { return len(s.byName) }

// SurveyFiles reads the index of each RFile in the directory.
func (d *Dir) SurveyFiles(ctx context.Context) (*Sources, error) {
	entries, err := d.List(ctx)
	if err != nil {
		return nil, err
	}
	var names, skipped []string
	for _, e := range entries {
		switch name := e.Name(); {
		case strings.HasSuffix(name, rfileSuffix) && !e.IsDir() && !strings.HasPrefix(name, "._"): // macOS puts those beside a copy
			names = append(names, name)
		case !strings.HasPrefix(name, ".") && name != "_SUCCESS": // Hadoop's checksums, and its mark of a finished job
			skipped = append(skipped, name)
		}
	}
	if len(names) == 0 {
		return nil, d.named("", refusef("it holds no files named *%s; subdirectories are not searched", rfileSuffix))
	}
	if len(skipped) > 0 {
		d.job.Warnf("what is not a file named *%s is passed over (%d in all): %.100q", rfileSuffix, len(skipped), skipped[:min(len(skipped), maxNamed)])
	}
	return d.survey(ctx, names, true)
}

// SurveyExport reads the index of each RFile that an export lists.
func (d *Dir) SurveyExport(ctx context.Context, m *Metadata) (*Sources, error) {
	var names []string
	for _, t := range m.Tablets {
		for _, f := range t.Files {
			names = append(names, f.Name)
		}
	}
	slices.Sort(names)
	return d.survey(ctx, slices.Compact(names), false)
}

func (d *Dir) survey(ctx context.Context, names []string, whole bool) (*Sources, error) {
	found := make([]*source, len(names))
	err := d.job.each(ctx, len(names), func(_ context.Context, i int, tick func()) (err error) {
		found[i], err = d.surveyFile(names[i], tick)
		return err
	})
	if err != nil {
		return nil, err
	}
	s := &Sources{dir: d, byName: make(map[string]*source, len(found)), whole: whole}
	for _, file := range found {
		s.byName[file.name] = file
		d.job.Expected.Add(file.entries)
	}
	return s, nil
}

func (d *Dir) surveyFile(name string, tick func()) (*source, error) {
	file, stat, opened, err := d.openRFile(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // only read
	info := opened.Info()
	s := &source{name: name, stat: stat, entries: info.Entries}
	if info.Entries > 0 {
		s.first, s.last = bytes.Clone(info.First.Row), bytes.Clone(info.Last.Row)
	}
	stride := max(minMarkBytes, stat.Size()/markShare)
	var unmarked int64
	s.heldBytes, err = opened.Survey(func(row []byte, rawBytes int64) {
		tick()
		if unmarked += rawBytes; unmarked >= stride {
			s.marks, unmarked = append(s.marks, mark{append([]byte{}, row[:min(len(row), maxMarkBytes)]...), unmarked}), 0
		}
	})
	if err != nil {
		return nil, d.named(name, err)
	}
	return s, nil
}

// openRFile returns a file for the caller to close.
func (d *Dir) openRFile(name string) (*os.File, fs.FileInfo, *rfile.File, error) {
	file, stat, err := d.openFile(name)
	if err != nil {
		return nil, nil, nil, err
	}
	opened, err := rfile.Open(file, stat.Size())
	if err != nil {
		_ = file.Close() // only read
		return nil, nil, nil, d.named(name, err)
	}
	return file, stat, opened, nil
}

// Span returns rows that hold every cell of the files, and whether there is a cell.
func (s *Sources) Span() (rows cell.Extent, ok bool) {
	var first []byte
	for _, file := range s.byName {
		if file.entries == 0 {
			continue
		}
		if !ok || bytes.Compare(file.first, first) < 0 {
			first = file.first
		}
		if !ok || bytes.Compare(file.last, rows.EndRow) > 0 {
			rows.EndRow = append([]byte{}, file.last...)
		}
		ok = true
	}
	rows.PrevEndRow = RowBefore(first)
	return rows, ok
}

// RowBefore returns a row that sorts a little before this one, or nil if none does.
func RowBefore(row []byte) []byte {
	if len(row) == 0 {
		return nil
	}
	before, last := bytes.Clone(row), len(row)-1
	if before[last] == 0 {
		return before[:last]
	}
	before[last]--
	return append(before, 0xff)
}

// Assign gives tablets, which are in row order and cover all rows, the files that
// overlap them. With setTime a tablet's cells get its Clock.
func (s *Sources) Assign(tablets []Tablet, setTime bool) {
	holding := func(row []byte) int {
		i, _ := slices.BinarySearchFunc(tablets[:len(tablets)-1], row, func(t Tablet, row []byte) int { return bytes.Compare(t.Rows.EndRow, row) })
		return i
	}
	for _, name := range slices.Sorted(maps.Keys(s.byName)) {
		if file := s.byName[name]; file.entries > 0 {
			for i, last := holding(file.first), holding(file.last); i <= last; i++ {
				tablets[i].Files = append(tablets[i].Files, File{Name: name, Time: tablets[i].Clock, SetTime: setTime})
			}
		}
	}
}
