package catalog

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
)

// CopiesDir is where a private volume has the files that came from other servers.
const CopiesDir = "copies"

// Standby is a server that is to keep a copy of a tablet. Its private volume names
// it, since that outlasts its runs.
type Standby struct {
	Volume VolumeID `json:"volume"`
	// Ready is the standby's own word that it could take over, and has caught up once.
	Ready bool `json:"ready,omitempty"`
}

// Base names a file's contents: no two files share it, and a copy keeps it.
func (f File) Base() string { return path.Base(f.Name) }

// CopyOn returns the file as a private volume has it after a copy.
func (f File) CopyOn(private VolumeID) File {
	return File{Volume: private, Name: CopiesDir + "/" + f.Base()}
}

// IsCopy reports whether a file came to its volume by a copy.
func (f File) IsCopy() bool { return path.Dir(f.Name) == CopiesDir }

// Private reports whether only one server of a cluster reaches a volume.
func (m *Meta) Private(id VolumeID) bool { return m.ServerOf(id) != "" }

// ServerOf returns the address of the server that a volume is private to, if any.
func (m *Meta) ServerOf(id VolumeID) string {
	if v := m.Volumes[id]; v != nil {
		return v.Server
	}
	return ""
}

// WritesPrivately reports whether a run, if known, puts its log or files on its own private
// volume. Those of other servers it lists only for the sake of its imports.
func (m *Meta) WritesPrivately(run *Run) bool {
	return run != nil && slices.ContainsFunc(run.Volumes, func(id VolumeID) bool { return m.Private(id) && m.Volumes[id].Server == run.Address })
}

// CopiedTo returns references as a server has them once it has copied the private ones.
func (m *Meta) CopiedTo(private VolumeID, refs []Ref) []Ref {
	refs = slices.Clone(refs)
	for i, ref := range refs {
		if m.Private(ref.Volume) {
			refs[i].File = ref.CopyOn(private)
		}
	}
	return refs
}

// VolumesOf returns the volume of each of a tablet's files and logs.
func (m *Meta) VolumesOf(t *Tablet) []VolumeID {
	needed := make([]VolumeID, 0, 8)
	for _, ref := range t.Files {
		needed = append(needed, ref.Volume)
	}
	for _, id := range t.Logs {
		if run := m.Runs[id]; run != nil {
			needed = append(needed, run.LogVolume)
		}
	}
	return needed
}

// HomeOf returns the private volume that a tablet needs, or "" if there is none.
func (m *Meta) HomeOf(t *Tablet) VolumeID {
	for _, id := range m.VolumesOf(t) {
		if m.Private(id) {
			return id
		}
	}
	return ""
}

// Home returns the member's private volume.
func (m *Member) Home() VolumeID { return m.Volumes[0] }

// MemberAt returns the live run that has a private volume, or nil.
func (c *Catalog) MemberAt(private VolumeID) *Member {
	for _, m := range slices.Backward(c.Members()) {
		if m.Home() == private {
			return m
		}
	}
	return nil
}

// SourceOf returns the member that a tablet can be copied from: its owner or, if it
// has none, the one with its private files. It is nil if that server is down.
func (c *Catalog) SourceOf(t *Tablet) *Member {
	if owner := c.Member(t.Owner); owner != nil {
		return owner
	}
	return c.MemberAt(c.Meta().HomeOf(t))
}

// Standby returns the entry of a private volume, or nil.
func (t *Tablet) Standby(private VolumeID) *Standby {
	for i := range t.Standbys {
		if t.Standbys[i].Volume == private {
			return &t.Standbys[i]
		}
	}
	return nil
}

// HeirsStandbys returns the list for a tablet that is made from this one's files, which
// those servers have already.
func (t *Tablet) HeirsStandbys() (standbys []Standby) {
	for _, s := range t.Standbys {
		standbys = append(standbys, Standby{Volume: s.Volume})
	}
	return standbys
}

// DropStandby takes a private volume off the list.
func (t *Tablet) DropStandby(private VolumeID) {
	t.Standbys = slices.DeleteFunc(t.Standbys, func(s Standby) bool { return s.Volume == private })
}

// Targets returns the private volumes that are to have a copy.
func (t *Tablet) Targets() (targets []VolumeID) {
	for _, s := range t.Standbys {
		targets = append(targets, s.Volume)
	}
	if t.MovingTo != "" && t.Standby(t.MovingTo) == nil {
		targets = append(targets, t.MovingTo)
	}
	return targets
}

// CopiesTo reports whether a private volume is among the Targets.
func (t *Tablet) CopiesTo(private VolumeID) bool {
	return t.MovingTo == private || t.Standby(private) != nil
}

// kept yields the references that keep files from being deleted.
func (t *Tablet) kept(yield func(Ref) bool) {
	for _, refs := range [][]Ref{t.Files, t.Former} {
		for _, ref := range refs {
			if !yield(ref) {
				return
			}
		}
	}
}

// add also counts the copies that the tablet's targets may have. So a target keeps
// them for as long as a hand-over to it can commit, whatever it knows of that.
func (u *Usage) add(t *Tablet) {
	for ref := range t.kept {
		u.Files[ref.File] = true
	}
	for _, target := range t.Targets() {
		for _, ref := range t.Files {
			u.Files[ref.CopyOn(target)] = true
		}
	}
	for _, log := range t.Logs {
		u.Logs[log] = true
	}
}

// SetAside keeps, in the same write, the private files and the logs of a record that
// a promotion replaces, until their server has put them out of the way.
func (e *Edit) SetAside(replaced *Tablet) {
	t := replaced.Clone()
	t.Files = slices.DeleteFunc(t.Files, func(r Ref) bool { return !e.Meta.Private(r.Volume) })
	t.Standbys, t.MovingTo, t.Former = nil, "", nil
	if home := e.Meta.HomeOf(t); home != "" {
		e.asides = append(e.asides, put(fmt.Sprintf("%s%s-%s-%d-%s", asidePrefix, t.Table, t.ID, t.Epoch, home), t))
	}
}

// Asides returns, by name, the records that promotions have replaced. They are read-only.
func (c *Catalog) Asides() map[string]*Tablet {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return maps.Clone(c.cluster.stored.asides)
}

// DropAside lets one of those records go, and its files and logs with it.
func (c *Catalog) DropAside(ctx context.Context, name string) error {
	key := asidePrefix + name
	c.mu.RLock()
	t, version := c.cluster.stored.asides[name], c.cluster.stored.versions[key]
	c.mu.RUnlock()
	if t == nil {
		return nil
	}
	writes := []Write{{Key: key}}
	if files := droppedFiles([]*Tablet{t}, nil); len(files) > 0 {
		writes = append(writes, c.candidates(files))
	}
	if err := c.removeGarbage(ctx, &contents{versions: map[string]Version{key: version}}, []step{{writes: writes}}); err != nil {
		return err
	}
	return c.Refresh(ctx)
}
