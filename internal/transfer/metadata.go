package transfer

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"tabletd/cell"
	"tabletd/internal/rfile"
)

// MetadataName is the file that describes an export.
const MetadataName = "exportMetadata.zip"

// FormatVersion is that of what tabletd adds to an export.
const FormatVersion = 1

// The entries of that file.
const (
	infoEntry    = "accumulo_export_info.txt"
	configEntry  = "table_config.txt"
	tabletsEntry = "metadata.bin"
	// extrasEntry is ours. Accumulo passes over it.
	extrasEntry = "tabletd.json"
)

const (
	exportVersion = 1
	// dataVersion is that of Accumulo 1.10. No release imports a higher one than its own.
	dataVersion = 8

	maxTextBytes    = 16 << 20
	maxTabletsBytes = 256 << 20
	maxTablets      = 1_000_000
	// maxClock leaves a tablet's clock room to run without wrapping.
	maxClock = 1 << 62
)

// Metadata describes an exported table.
type Metadata struct {
	Instance, Table, TableID string
	Properties               map[string]string
	LogicalTime              bool
	// Tablets are in row order, and cover all rows.
	Tablets []Tablet
}

// Tablet is some rows, with the files that hold them.
type Tablet struct {
	Rows cell.Extent
	// Clock is the last timestamp that the tablet has given out.
	Clock int64
	// Files are in order of name. Of identical keys, a later file's counts as later.
	Files []File
}

// File is an RFile in the directory.
type File struct {
	Name string
	// Bytes and Entries are only for Accumulo to read.
	Bytes, Entries int64
	// Time, with SetTime, replaces every timestamp.
	Time    int64
	SetTime bool
}

// extras has the properties that table_config.txt cannot, or that Accumulo would refuse.
type extras struct {
	Format     int               `json:"format"`
	Properties map[string]string `json:"properties"`
}

// ReadMetadata reads the description of the export in a directory.
func (d *Dir) ReadMetadata(ctx context.Context) (*Metadata, error) {
	var m *Metadata
	err := d.job.guarded(ctx, func(context.Context, func()) error {
		file, info, err := d.openFile(MetadataName)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }() // only read
		if m, err = parseMetadata(file, info.Size()); err != nil {
			return refusal{d.named(MetadataName, err)}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

func parseMetadata(source io.ReaderAt, size int64) (*Metadata, error) {
	if size > maxTabletsBytes {
		return nil, fmt.Errorf("it is over the limit of %d MiB", maxTabletsBytes>>20)
	}
	archive, err := zip.NewReader(source, size)
	if err != nil {
		return nil, err
	}
	m, ours := &Metadata{}, false
	for _, entry := range []struct {
		name  string
		limit int64
		parse func([]byte) error
	}{
		{infoEntry, maxTextBytes, func(b []byte) (err error) { ours, err = m.parseInfo(b); return err }},
		{configEntry, maxTextBytes, func(b []byte) (err error) { m.Properties, err = parseLines(b, "="); return err }},
		{extrasEntry, maxTextBytes, m.parseExtras},
		{tabletsEntry, maxTabletsBytes, m.parseTablets},
	} {
		i := slices.IndexFunc(archive.File, func(f *zip.File) bool { return f.Name == entry.name })
		if i < 0 && entry.name == extrasEntry && !ours {
			continue
		} else if i < 0 {
			return nil, fmt.Errorf("it has no entry %s", entry.name)
		}
		content, err := readEntry(archive.File[i], entry.limit)
		if err == nil {
			err = entry.parse(content)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", entry.name, err)
		}
	}
	return m, nil
}

func readEntry(f *zip.File, limit int64) ([]byte, error) {
	if f.UncompressedSize64 > uint64(limit) { // the reader yields no more than this says
		return nil, fmt.Errorf("it is over the limit of %d MiB", limit>>20)
	}
	r, err := f.Open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }() // only read
	return io.ReadAll(r)
}

// parseLines also takes the text as an editor may have saved it.
func parseLines(text []byte, separator string) (map[string]string, error) {
	pairs, number := map[string]string{}, 0
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\uFEFF")) {
		number++
		if line = strings.TrimRight(line, "\r\n"); line == "" {
			continue
		}
		name, value, ok := strings.Cut(line, separator)
		if !ok {
			return nil, fmt.Errorf("line %d has no %q", number, separator)
		}
		pairs[name] = value
	}
	return pairs, nil
}

// parseInfo also reports whether tabletd wrote the export.
func (m *Metadata) parseInfo(text []byte) (ours bool, _ error) {
	info, err := parseLines(text, ":")
	if version := info["exportVersion"]; err == nil && version != strconv.Itoa(exportVersion) {
		return false, fmt.Errorf("the export has version %.20q, and this tabletd reads version %d, which Accumulo 1.10 and 2.1 write", version, exportVersion)
	}
	m.Instance, m.Table, m.TableID = info["srcInstanceID"], info["srcTableName"], info["srcTableID"]
	return info["srcCodeVersion"] == "tabletd", err
}

func (m *Metadata) parseExtras(text []byte) error {
	var e extras
	err := json.Unmarshal(text, &e)
	if e.Format > FormatVersion {
		return fmt.Errorf("it has format version %d, and this tabletd reads version %d: use the release that wrote it, or a later one", e.Format, FormatVersion)
	}
	maps.Copy(m.Properties, e.Properties)
	return err
}

// parseTablets relies on each tablet's last column being its previous end row.
func (m *Metadata) parseTablets(b []byte) error {
	var t Tablet
	var row []byte
	timed := false
	for len(b) > 0 {
		e, rest, ok := rfile.CutPair(b)
		if b = rest; row == nil {
			row = e.Key.Row
		}
		var err error
		switch column := string(e.Key.Family) + ":" + string(e.Key.Qualifier); {
		case !ok:
			err = errors.New("is cut short or malformed")
		case !bytes.Equal(row, e.Key.Row):
			err = errors.New("has no previous end row")
		case string(e.Key.Family) == "file":
			err = t.parseFile(string(e.Key.Qualifier), string(e.Value))
		case string(e.Key.Family) == "log":
			err = errors.New("has writes that are only in a write-ahead log")
		case column == "srv:time":
			timed, err = true, m.parseTime(&t, string(e.Value))
		case column == "~tab:~pr" && !timed:
			err = errors.New("has no time")
		case column == "~tab:~pr":
			if err = m.addTablet(t, row, e.Value); err == nil && m.Tablets[len(m.Tablets)-1].Rows.EndRow == nil {
				return nil
			}
			t, row, timed = Tablet{}, nil, false
		}
		if err != nil {
			return fmt.Errorf("tablet %d %w", len(m.Tablets)+1, err)
		}
	}
	return errors.New("it ends before the table's last tablet")
}

func (t *Tablet) parseFile(path, value string) error {
	f := File{Name: path[strings.LastIndexByte(path, '/')+1:], Time: -1}
	if fields := strings.Split(value, ","); len(fields) > 2 {
		var err error
		if f.Time, err = strconv.ParseInt(fields[2], 10, 64); err != nil {
			return fmt.Errorf("has a malformed time for the file %.300q", f.Name)
		}
	}
	if f.SetTime = f.Time >= 0; !f.SetTime {
		f.Time = 0
	}
	t.Files = append(t.Files, f)
	return nil
}

func (m *Metadata) parseTime(t *Tablet, value string) (err error) {
	logical := strings.HasPrefix(value, "L")
	if t.Clock, err = strconv.ParseInt(value[min(1, len(value)):], 10, 64); err != nil || !logical && value[0] != 'M' || t.Clock > maxClock {
		return errors.New("has a malformed time")
	}
	if len(m.Tablets) > 0 && logical != m.LogicalTime {
		return errors.New("has another type of time than the first")
	}
	m.LogicalTime = logical
	return nil
}

func (m *Metadata) addTablet(t Tablet, row, previous []byte) error {
	if _, end, bounded := bytes.Cut(row, []byte(";")); bounded {
		t.Rows.EndRow = append([]byte{}, end...)
	} else if !bytes.HasSuffix(row, []byte("<")) {
		return errors.New("has a malformed row")
	}
	want := []byte{0}
	if n := len(m.Tablets); n > 0 {
		t.Rows.PrevEndRow = m.Tablets[n-1].Rows.EndRow
		want = append([]byte{1}, t.Rows.PrevEndRow...)
	}
	slices.SortFunc(t.Files, func(a, b File) int { return cmp.Compare(a.Name, b.Name) })
	for i := 1; i < len(t.Files); i++ {
		if t.Files[i].Name == t.Files[i-1].Name {
			return fmt.Errorf("has two files named %.300q", t.Files[i].Name)
		}
	}
	if _, holdsRows := t.Rows.Intersect(cell.Extent{}); !holdsRows || !bytes.Equal(previous, want) {
		return errors.New("does not begin where the one before it ends")
	} else if len(m.Tablets) == maxTablets {
		return errors.New("is over the limit")
	}
	m.Tablets = append(m.Tablets, t)
	return nil
}

// write returns the keys of the properties that Accumulo will not see. Paths begin with dir.
func (m *Metadata) write(w io.Writer, dir string) (withheld []string, _ error) {
	var config []byte
	ours := extras{Format: FormatVersion, Properties: map[string]string{}}
	for _, key := range slices.Sorted(maps.Keys(m.Properties)) {
		value := m.Properties[key]
		if !portable(key, value) {
			withheld, ours.Properties[key] = append(withheld, key), value
			continue
		}
		theirs := portableValue(key, value)
		if config = fmt.Appendf(config, "%s=%s\n", key, theirs); theirs != value {
			ours.Properties[key] = value
		}
	}
	extra, err := json.Marshal(ours)
	if err != nil {
		return nil, err
	}
	info := fmt.Appendf(nil, "exportVersion:%d\nsrcInstanceName:tabletd\nsrcInstanceID:%s\nsrcZookeepers:\nsrcTableName:%s\nsrcTableID:%s\nsrcDataVersion:%d\nsrcCodeVersion:tabletd\n",
		exportVersion, m.Instance, m.Table, m.TableID, dataVersion)
	archive := zip.NewWriter(w)
	for _, entry := range []struct {
		name    string
		content []byte
	}{{infoEntry, info}, {configEntry, config}, {tabletsEntry, m.encodeTablets(dir)}, {extrasEntry, extra}} {
		// Create deflates, as Java needs of an entry whose size follows it.
		to, err := archive.Create(entry.name)
		if err == nil {
			_, err = to.Write(entry.content)
		}
		if err != nil {
			return nil, err
		}
	}
	return withheld, archive.Close()
}

func (m *Metadata) encodeTablets(dir string) (b []byte) {
	timeType := 'M'
	if m.LogicalTime {
		timeType = 'L'
	}
	for _, t := range m.Tablets {
		row, previous := []byte(m.TableID+"<"), []byte{0}
		if t.Rows.EndRow != nil {
			row = append([]byte(m.TableID+";"), t.Rows.EndRow...)
		}
		if t.Rows.PrevEndRow != nil {
			previous = append([]byte{1}, t.Rows.PrevEndRow...)
		}
		add := func(family, qualifier string, value []byte) {
			b = rfile.AppendPair(b, &cell.Entry{Key: cell.Key{Row: row, Family: []byte(family), Qualifier: []byte(qualifier)}, Value: value})
		}
		for _, f := range t.Files {
			add("file", dir+"/"+f.Name, fmt.Appendf(nil, "%d,%d", f.Bytes, f.Entries))
		}
		add("srv", "time", fmt.Appendf(nil, "%c%d", timeType, t.Clock))
		add("~tab", "~pr", previous)
	}
	return b
}
