package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"tabletd/internal/catalog"
	"tabletd/internal/datadir"
)

const replicasDir = "replicas"

// DataDir is the server's private volume.
func (s *Server) DataDir() string { return filepath.Join(s.cluster.Dir, s.Name) }

// Layout is where the catalog has everything, at one revision.
type Layout struct {
	Tablets []*catalog.Tablet
	Members []*catalog.Member
	// Tables has the ids by name.
	Tables map[string]catalog.TableID
	// leftOver are the keys that a cluster at rest does not have.
	leftOver []string
}

// Layout reads it straight from etcd.
func (c *Cluster) Layout(ctx context.Context) (*Layout, error) {
	items, err := c.Records(ctx, "")
	if err != nil {
		return nil, err
	}
	return layoutOf(items)
}

func layoutOf(items []catalog.Item) (*Layout, error) {
	l := &Layout{Tables: map[string]catalog.TableID{}}
	for _, item := range items {
		var err error
		switch kind, name, _ := strings.Cut(item.Key, "/"); kind {
		case "tablet":
			l.Tablets = append(l.Tablets, new(catalog.Tablet))
			err = json.Unmarshal(item.Value, l.Tablets[len(l.Tablets)-1])
		case "member":
			l.Members = append(l.Members, new(catalog.Member))
			err = json.Unmarshal(item.Value, l.Members[len(l.Members)-1])
		case "table":
			var table catalog.Table
			err = json.Unmarshal(item.Value, &table)
			l.Tables[table.Name] = table.ID
		case "op", "candidate", "aside":
			l.leftOver = append(l.leftOver, item.Key)
		case "run":
			if !slices.ContainsFunc(items, func(other catalog.Item) bool { return other.Key == "member/"+name }) {
				l.leftOver = append(l.leftOver, item.Key)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("record %s: %w", item.Key, err)
		}
	}
	return l, nil
}

// Of returns a table's tablets, in no order.
func (l *Layout) Of(table string) []*catalog.Tablet {
	return slices.DeleteFunc(slices.Clone(l.Tablets), func(t *catalog.Tablet) bool { return t.Table != l.Tables[table] })
}

// Member returns a server's live run, or nil.
func (l *Layout) Member(s *Server) *catalog.Member {
	if i := slices.IndexFunc(l.Members, func(m *catalog.Member) bool { return m.Address == s.Address }); i >= 0 {
		return l.Members[i]
	}
	return nil
}

// AwaitStandbys waits until each tablet of a table has count of them, all ready.
func (c *Cluster) AwaitStandbys(ctx context.Context, table string, count int) (l *Layout, _ error) {
	err := Await(ctx, "see the standbys of table "+table+" ready", func(ctx context.Context) (err error) {
		if l, err = c.Layout(ctx); err != nil {
			return err
		}
		for _, t := range l.Of(table) {
			if len(t.Standbys) != count || slices.ContainsFunc(t.Standbys, func(s catalog.Standby) bool { return !s.Ready }) {
				return fmt.Errorf("tablet %s has %v", t.ID, t.Standbys)
			}
		}
		return nil
	})
	return l, err
}

// holdings is what a server has on its private volume, and for the copies that it is the source of.
type holdings struct {
	// names has one for each replica, and for each file in the other directories.
	names             []string
	sessions, anchors int
}

func (s *Server) holdings(ctx context.Context) (h holdings, err error) {
	metrics, err := s.Metrics(ctx)
	if err != nil {
		return h, err
	}
	h.sessions, h.anchors = int(metrics["tabletd_copy_sessions"]), int(metrics["tabletd_wal_anchors"])
	err = fs.WalkDir(os.DirFS(s.DataDir()), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name == "aside": // it is the operator's
			return fs.SkipDir
		case entry.IsDir() && path.Dir(name) == replicasDir:
			h.names = append(h.names, name)
			return fs.SkipDir
		case !entry.IsDir() && path.Dir(name) != ".":
			h.names = append(h.names, name)
		}
		return nil
	})
	return h, err
}

// auditPrivate is the look for leaks of a cluster that shares no volume. A pin that has
// leaked shows as a file that stays.
func (c *Cluster) auditPrivate(ctx context.Context) error {
	l, err := c.Layout(ctx)
	if err != nil {
		return err
	}
	faults := l.audit()
	if len(faults) > 0 { // this spares the servers a scrape
		return sumUp(faults)
	}
	for _, s := range c.Servers {
		member := l.Member(s)
		if member == nil {
			return errors.New(s.Name + " is no member")
		}
		h, err := s.holdings(ctx)
		if err != nil {
			return err
		}
		for _, fault := range l.auditServer(member, h) {
			faults = append(faults, s.Name+": "+fault)
		}
	}
	return sumUp(faults)
}

func (l *Layout) audit() (faults []string) {
	for _, key := range l.leftOver {
		faults = append(faults, "record "+key+" is left over")
	}
	for _, t := range l.Tablets {
		if !slices.Contains(slices.Collect(maps.Values(l.Tables)), t.Table) {
			faults = append(faults, fmt.Sprintf("tablet %s of a deleted table is left over", t.ID))
		} else if t.MovingTo != "" || len(t.Former) > 0 {
			faults = append(faults, fmt.Sprintf("the move of tablet %s has not ended", t.ID))
		}
	}
	return faults
}

func (l *Layout) auditServer(m *catalog.Member, h holdings) (faults []string) {
	due, followers := map[string]bool{}, 0
	for _, t := range l.Tablets {
		if t.Owner == m.Run {
			followers += len(t.Standbys)
		}
		standby := t.Standby(m.Home()) != nil
		if standby {
			due[replicasDir+"/"+t.ID.String()] = true
		}
		for _, ref := range t.Files {
			if standby {
				due[ref.CopyOn(m.Home()).Name] = true
			} else if ref.Volume == m.Home() {
				due[ref.Name] = true
			}
		}
	}
	for _, name := range h.names {
		if run := datadir.LogOf(name); !due[name] && run != m.Run && (run == "" || path.Base(name) != "fence") {
			faults = append(faults, name+" is left over")
		}
		delete(due, name)
	}
	for name := range due {
		faults = append(faults, name+" is listed, and missing")
	}
	if h.sessions != followers || h.anchors != followers {
		faults = append(faults, fmt.Sprintf("%d sessions and %d anchors for %d standbys", h.sessions, h.anchors, followers))
	}
	return faults
}
