package manager

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"
	"strconv"
	"strings"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/tserver"
)

// Accumulo's system tables are views, computed from the catalog: accumulo.metadata
// has a row for each tablet, and accumulo.root one for the only tablet of that.
var (
	metadataTable = &catalog.Table{ID: "!0", Namespace: catalog.SystemNamespace, Name: "metadata", LogicalTime: true}
	rootTable     = &catalog.Table{ID: "+r", Namespace: catalog.SystemNamespace, Name: "root", LogicalTime: true}

	views = map[string]*catalog.Table{"accumulo.metadata": metadataTable, "accumulo.root": rootTable}
)

func isView(t *catalog.Table) bool { return t == metadataTable || t == rootTable }

// view is the tablets that a system table shows, in the order of their rows.
type view struct {
	meta *catalog.Meta
	// locate returns the address of a tablet's owner, or "" if that has ended.
	locate  func(owner catalog.RunID) string
	tablets []*catalog.Tablet
}

func (m *Manager) snapshotView(id catalog.TableID) *view {
	v := &view{meta: m.catalog.Meta(), locate: func(catalog.RunID) string { return m.address }}
	if id == rootTable.ID {
		v.tablets = []*catalog.Tablet{{Table: metadataTable.ID, Owner: "0"}} // any server serves it
		return v
	}
	if m.cluster != nil {
		addresses := map[catalog.RunID]string{}
		for _, member := range m.catalog.Members() {
			addresses[member.Run] = member.Address
		}
		v.locate = func(owner catalog.RunID) string { return addresses[owner] }
	}
	byRow := func(a, b catalog.TableID) int { return cmp.Compare(a+";", b+";") }
	for _, table := range slices.SortedFunc(maps.Keys(v.meta.Tables), byRow) {
		v.tablets = append(v.tablets, m.catalog.Tablets(table, cell.Extent{})...)
	}
	return v
}

func viewRow(t *catalog.Tablet) []byte {
	if t.Rows.EndRow == nil {
		return []byte(t.Table + "<")
	}
	return append([]byte(t.Table+";"), t.Rows.EndRow...)
}

// entries returns a tablet's row in Accumulo's layout, sorted.
func (v *view) entries(t *catalog.Tablet) []cell.Entry {
	row := viewRow(t)
	var entries []cell.Entry
	add := func(family, qualifier, value string) {
		key := cell.Key{Row: row, Family: []byte(family), Qualifier: []byte(qualifier)}
		entries = append(entries, cell.Entry{Key: key, Value: []byte(value)})
	}
	sizes := map[string]int64{}
	for _, ref := range t.Flushed() {
		sizes[v.path(ref.File)] += ref.Bytes
	}
	for path, size := range sizes {
		add("file", path, fmt.Sprintf("%d,0", size)) // the catalog does not count entries
	}
	if address := v.locate(t.Owner); t.Owner != "" && address != "" {
		add("loc", string(t.Owner), address)
	}
	directory, clock, previous := "default_tablet", "M", "\x00"
	if t.Rows.EndRow != nil {
		directory = "t-" + t.ID.String()
	}
	if tableWithID(v.meta, t.Table).LogicalTime {
		clock = "L"
	}
	if t.Rows.PrevEndRow != nil {
		previous = "\x01" + string(t.Rows.PrevEndRow)
	}
	add("srv", "dir", directory)
	add("srv", "time", clock+strconv.FormatInt(t.Clock, 10))
	add("~tab", "~pr", previous)
	if t.FlushID > 0 {
		add("srv", "flush", strconv.FormatUint(t.FlushID, 10))
	}
	if t.CompactionID > 0 {
		add("srv", "compact", strconv.FormatUint(t.CompactionID, 10))
	}
	slices.SortFunc(entries, func(a, b cell.Entry) int { return a.Key.Compare(&b.Key) })
	return entries
}

func (v *view) path(f catalog.File) string {
	if volume := v.meta.Volumes[f.Volume]; volume != nil {
		return strings.TrimSuffix(volume.URI, "/") + "/" + f.Name
	}
	return f.Name
}

// viewSource is an iterator over some columns of a view. It makes one row at a time.
type viewSource struct {
	view     *view
	columns  []tserver.Column
	progress *guard.Progress

	span     cell.Range
	families cell.Families
	tablets  []*catalog.Tablet
	row      []cell.Entry
}

func (s *viewSource) Seek(r cell.Range, families cell.Families) error {
	all := s.view.tablets
	first := sort.Search(len(all), func(i int) bool { return r.Start == nil || bytes.Compare(viewRow(all[i]), r.Start.Row) >= 0 })
	s.span, s.families, s.tablets, s.row = r, families, all[first:], nil
	return nil
}

func (s *viewSource) Next() (*cell.Entry, error) {
	for len(s.row) > 0 || len(s.tablets) > 0 {
		s.progress.Tick()
		if len(s.row) == 0 {
			s.row, s.tablets = s.view.entries(s.tablets[0]), s.tablets[1:]
		}
		e := &s.row[0]
		s.row = s.row[1:]
		if s.span.AfterStop(&e.Key) {
			s.row, s.tablets = nil, nil
		} else if !s.span.BeforeStart(&e.Key) && s.families.Has(e.Key.Family) && s.fetches(&e.Key) {
			return e, nil
		}
	}
	return nil, nil
}

func (s *viewSource) fetches(k *cell.Key) bool {
	return len(s.columns) == 0 || slices.ContainsFunc(s.columns, func(c tserver.Column) bool {
		return bytes.Equal(c.Family, k.Family) && (!c.HasQualifier || bytes.Equal(c.Qualifier, k.Qualifier))
	})
}
