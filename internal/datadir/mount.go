package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/config"
)

// errUnmounted is a place where a volume in use was, and nothing is now.
var errUnmounted = errors.New("it had data in use and now has no marker: is its disk mounted?")

// Mount checks the markers of the configured volumes. With claim, it marks the
// new ones and records them all in the catalog; without, it writes nothing.
func (d *Dir) Mount(ctx context.Context, limits config.Server, claim bool) (*Volumes, error) {
	vs, err := d.mount(ctx, limits, claim)
	if err != nil || !claim {
		return vs, err
	}
	return vs, d.Catalog.Update(ctx, func(meta *catalog.Meta) error {
		for _, v := range vs.All {
			record := catalog.Volume{ID: v.ID, URI: v.URI}
			if d.clustered && !v.Shared {
				record.Server = d.address
			}
			if known := meta.Volumes[v.ID]; known == nil || *known != record {
				meta.Volumes[v.ID] = &record
			}
		}
		return nil
	})
}

type mounter struct {
	dir     *Dir
	s3      config.S3
	claim   bool
	volumes *Volumes
}

// role is what a volume is mounted as.
type role int

const (
	asHome role = iota
	forLog
	forFiles
)

func (d *Dir) mount(ctx context.Context, limits config.Server, claim bool) (*Volumes, error) {
	m := &mounter{dir: d, s3: limits.S3, claim: claim, volumes: &Volumes{catalog: d.Catalog}}
	home, err := m.mount(ctx, d.Path, asHome)
	if err != nil {
		return nil, err
	}
	vs := m.volumes
	if vs.Log = home; limits.LogVolume != "" {
		if vs.Log, err = m.mount(ctx, limits.LogVolume, forLog); err != nil {
			return nil, fmt.Errorf("tserver.wal.volume: %w", err)
		}
	}
	if len(limits.Volumes) == 0 {
		vs.ForFiles = []*Volume{home}
	}
	for _, uri := range limits.Volumes {
		switch v, err := m.mountForFiles(ctx, uri); {
		case errors.Is(err, errUnmounted) || !claim && errors.Is(err, fs.ErrNotExist):
			vs.Missing = append(vs.Missing, err) // the tablets that need it say so; the others serve
		case err != nil:
			return nil, fmt.Errorf("instance.volumes: %w", err)
		case !slices.Contains(vs.ForFiles, v):
			vs.ForFiles = append(vs.ForFiles, v)
		}
	}
	return vs, nil
}

// mountForFiles does not let a known volume that hangs or fails stop a server's
// start. Only the tablets that need it wait, and they load once it works.
func (m *mounter) mountForFiles(ctx context.Context, location string) (*Volume, error) {
	s, err := m.dir.locate(location, m.s3)
	if err != nil {
		return nil, err
	}
	id := m.expectedAt(s.uri)
	mounted := slices.ContainsFunc(m.volumes.All, func(v *Volume) bool { return v.ID == id })
	if !m.claim || id == "" || mounted || !s.unreachable(ctx) {
		return m.mount(ctx, location, forFiles)
	}
	expected := marker{Format: MarkerFormat, Instance: m.dir.Catalog.Meta().Instance.ID, Volume: id}
	v := s.volume(id, m.dir.clustered)
	v.Volume = &unverified{Volume: s.objects, site: s, expected: expected}
	m.volumes.All = append(m.volumes.All, v)
	return v, nil
}

// isAt leaves out another server's data directory, which may have the path of anything here.
func isAt(v *catalog.Volume, uri string) bool { return v != nil && v.URI == uri && v.Server == "" }

// expectedAt returns the volume that should be at uri, or "" if that is not clear.
func (m *mounter) expectedAt(uri string) (expected catalog.VolumeID) {
	var seen []catalog.VolumeID
	for id, v := range m.dir.Catalog.Meta().Volumes {
		if isAt(v, uri) {
			seen = append(seen, id)
		}
	}
	for _, id := range seen {
		if len(seen) == 1 || m.inUse(func(used catalog.VolumeID) bool { return used == id }) {
			return id
		}
	}
	return ""
}

func (m *mounter) mount(ctx context.Context, location string, as role) (*Volume, error) {
	s, err := m.dir.locate(location, m.s3)
	if err != nil {
		return nil, err
	}
	mark, err := m.marker(ctx, s, as)
	if other := m.dir.mountedBy(s.uri, mark.Volume); err == nil && other != "" && as != asHome {
		err = fmt.Errorf("the server %s has another volume there, so it is not one place that all servers share: mount the shared one", other)
	}
	if err == nil && m.claim && s.dir != "" && m.dir.Catalog.Meta().Volumes[mark.Volume] == nil {
		err = s.fs.SyncDir(s.dir) // whoever wrote the marker may have been killed before this
	}
	if err == nil && as == forLog && s.dir == "" && m.claim {
		err = s.checkFences(ctx, mark)
	}
	if err != nil {
		return nil, fmt.Errorf("volume %s: %w", s.uri, err)
	}
	for _, v := range m.volumes.All {
		if v.ID != mark.Volume {
			continue
		}
		if v.URI != s.uri {
			return nil, fmt.Errorf("%s and %s are one volume, or copies of one: name it in one way only", v.URI, s.uri)
		}
		return v, nil
	}
	v := s.volume(mark.Volume, m.dir.clustered && as != asHome)
	m.volumes.All = append(m.volumes.All, v)
	return v, nil
}

func (m *mounter) marker(ctx context.Context, s site, as role) (marker, error) {
	d := m.dir
	instance := d.Catalog.Meta().Instance.ID
	mark, err := s.readMarker(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		switch {
		case m.inUseAt(s.uri, as):
			// Another server may have marked it, and begun to use it, since it was read.
			if mark, err = s.readMarker(ctx); errors.Is(err, fs.ErrNotExist) {
				return mark, errUnmounted
			}
		case m.claim:
			mark = newMarker(instance)
			mark.Private = d.clustered && as == asHome
			if d.beforeMarking != nil {
				if err := d.beforeMarking(mark.Volume); err != nil {
					return mark, err
				}
			}
			mark, err = s.mark(ctx, mark, d.clustered && as != asHome)
		}
	}
	if err == nil && as != asHome {
		err = d.checkNamed(s, mark, true)
	}
	if err != nil {
		return mark, err
	}
	return mark, mark.checkOwner(s.uri, instance)
}

// inUseAt reports whether a volume that was last seen at uri is needed. A cluster's
// servers may all have one path for their data directories, so there the address counts too.
func (m *mounter) inUseAt(uri string, as role) bool {
	meta := m.dir.Catalog.Meta()
	if m.dir.clustered && as == asHome {
		return m.inUse(func(id catalog.VolumeID) bool {
			v := meta.Volumes[id]
			return v != nil && v.URI == uri && v.Server == m.dir.address
		})
	}
	return m.dir.mountedBy(uri, "") != "" || m.inUse(func(id catalog.VolumeID) bool { return isAt(meta.Volumes[id], uri) })
}

// mountedBy returns the address of a live server that has a shared volume other than this one at uri, or "".
func (d *Dir) mountedBy(uri string, except catalog.VolumeID) string {
	for _, member := range d.Catalog.Members() {
		if slices.ContainsFunc(member.Volumes, func(id catalog.VolumeID) bool { return id != except && isAt(d.Catalog.Meta().Volumes[id], uri) }) {
			return member.Address
		}
	}
	return ""
}

func (m *mounter) inUse(matches func(catalog.VolumeID) bool) bool {
	meta := m.dir.Catalog.Meta()
	for table := range meta.Tables {
		for _, t := range m.dir.Catalog.Tablets(table, cell.Extent{}) {
			if slices.ContainsFunc(t.Files, func(r catalog.Ref) bool { return matches(r.Volume) }) ||
				slices.ContainsFunc(t.Logs, func(id catalog.RunID) bool { return meta.Runs[id] != nil && matches(meta.Runs[id].LogVolume) }) {
				return true
			}
		}
	}
	return false
}
