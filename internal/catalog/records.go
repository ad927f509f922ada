package catalog

import (
	"fmt"
	"slices"

	"tabletd/cell"
)

// FormatVersion is the version of the records that this build writes.
const FormatVersion = 1

type (
	// TableID is lower-case base 36. It survives a rename and is never reused.
	TableID string
	// NamespaceID is like a TableID.
	NamespaceID string
	// UserID is never reused, so a dropped user's grants and tokens stay dead.
	UserID uint64
	// TabletID is never reused: it holds the number of the run that made it.
	TabletID uint64
	// RunID names one run of a server, and its log.
	RunID string
	// VolumeID is the id in a volume's marker.
	VolumeID string
)

func (id TabletID) String() string { return fmt.Sprintf("%x", uint64(id)) }

// The namespaces that always exist.
const (
	DefaultNamespace NamespaceID = "+default"
	SystemNamespace  NamespaceID = "+accumulo"
)

// Permissions is a set: bit n stands for the permission whose Thrift value is n.
type Permissions uint32

// Instance is the root record.
type Instance struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	// TokenKey signs login tokens.
	TokenKey []byte `json:"tokenKey"`
	// PeerSecret is what the servers of a cluster prove to each other.
	PeerSecret []byte `json:"peerSecret,omitempty"`
	// LastName is the last number given to a table or a namespace.
	LastName uint64 `json:"lastName"`
	LastUser UserID `json:"lastUser"`
	LastRun  uint32 `json:"lastRun"`
}

// System holds the properties set for the whole instance.
type System struct {
	Properties map[string]string `json:"properties,omitempty"`
}

// Namespace is a group of tables.
type Namespace struct {
	ID         NamespaceID            `json:"id"`
	Name       string                 `json:"name"`
	Properties map[string]string      `json:"properties,omitempty"`
	Grants     map[UserID]Permissions `json:"grants,omitempty"`
}

// Table is a table's record. Its tablets have their own.
type Table struct {
	ID        TableID     `json:"id"`
	Namespace NamespaceID `json:"namespace"`
	// Name lacks the namespace; see [Meta.FullName].
	Name        string `json:"name"`
	LogicalTime bool   `json:"logicalTime,omitempty"`
	Offline     bool   `json:"offline,omitempty"`
	// GoingOffline records a request that failing mincs have put off. The table
	// serves until it is carried out.
	GoingOffline bool                   `json:"goingOffline,omitempty"`
	Properties   map[string]string      `json:"properties,omitempty"`
	Grants       map[UserID]Permissions `json:"grants,omitempty"`
	FlushID      uint64                 `json:"flushId,omitempty"`
	// LastCompaction is the id of the latest compaction asked for.
	LastCompaction uint64 `json:"lastCompaction,omitempty"`
	// Compactions are the ones not yet finished or cancelled, oldest first.
	Compactions []Compaction `json:"compactions,omitempty"`
}

// Compaction is a user's request for a full majc of the tablets that overlap Rows.
type Compaction struct {
	ID         uint64     `json:"id"`
	Rows       Rows       `json:"rows"`
	Iterators  []Iterator `json:"iterators,omitempty"`
	Selector   *Plugin    `json:"selector,omitempty"`
	Configurer *Plugin    `json:"configurer,omitempty"`
}

// Iterator is the stored form of an iterator.Setting, and converts to one.
type Iterator struct {
	Priority int               `json:"priority"`
	Name     string            `json:"name"`
	Class    string            `json:"class"`
	Options  map[string]string `json:"options,omitempty"`
}

// Plugin is a class with its options.
type Plugin struct {
	Class   string            `json:"class"`
	Options map[string]string `json:"options,omitempty"`
}

// Owed returns the oldest compaction that a tablet of t has yet to run.
func (t *Table) Owed(tablet *Tablet) *Compaction {
	for i := range t.Compactions {
		c := &t.Compactions[i]
		if _, overlaps := c.Rows.Extent().Intersect(tablet.Rows.Extent()); overlaps && c.ID > tablet.CompactionID {
			return c
		}
	}
	return nil
}

// User is a login. Its table and namespace permissions are in their records.
type User struct {
	ID             UserID      `json:"id"`
	Name           string      `json:"name"`
	PasswordHash   string      `json:"passwordHash"`
	Authorizations [][]byte    `json:"authorizations,omitempty"`
	System         Permissions `json:"system,omitempty"`
}

// Volume records where a volume was last seen, for error messages.
type Volume struct {
	ID  VolumeID `json:"id"`
	URI string   `json:"uri"`
	// Server is the address of the one server of a cluster that can reach it, if it is private.
	Server string `json:"server,omitempty"`
}

// Run records a run of a server until its log and its stray files are gone.
type Run struct {
	ID        RunID    `json:"id"`
	LogVolume VolumeID `json:"logVolume"`

	// The rest is for a cluster.
	Address string `json:"address,omitempty"`
	// Volumes are those that may hold its log, or files that it never committed.
	Volumes []VolumeID `json:"volumes,omitempty"`
	// Draining says that its tablets are to leave it.
	Draining bool `json:"draining,omitempty"`
	// End is where every replay of its log stops, once that is fenced (L5).
	End LogEnd `json:"end,omitzero"`
}

// LogEnd is the stored form of a wal.End, and converts to and from one.
type LogEnd struct {
	Segment uint64 `json:"segment"`
	Offset  int64  `json:"offset"`
}

// Rows is the stored form of a cell.Extent, and converts to and from one.
type Rows struct {
	PrevEndRow []byte `json:"prev"`
	EndRow     []byte `json:"end"`
}

// Extent returns r as an extent.
func (r Rows) Extent() cell.Extent { return cell.Extent(r) }

// Tablet is a tablet's record.
type Tablet struct {
	ID    TabletID `json:"id"`
	Table TableID  `json:"table"`
	Rows  Rows     `json:"rows"`
	// Owner is the run that loaded it last or, in a cluster, is to load it. A
	// clean close clears it, or hands it to another run.
	Owner RunID  `json:"owner,omitempty"`
	Epoch uint64 `json:"epoch,omitempty"`
	// Unloaded keeps it from being loaded until a user asks.
	Unloaded bool `json:"unloaded,omitempty"`
	// Logs may hold writes above FlushedSeq. They are in the order they were written.
	Logs         []RunID `json:"logs,omitempty"`
	FlushedSeq   uint64  `json:"flushedSeq,omitempty"`
	Clock        int64   `json:"clock,omitempty"`
	FlushID      uint64  `json:"flushId,omitempty"`
	CompactionID uint64  `json:"compactionId,omitempty"`
	// Files are newest first, which puts the spills in front.
	Files []Ref `json:"files,omitempty"`

	// The rest is for a cluster whose servers have private volumes.
	Standbys []Standby `json:"standbys,omitempty"`
	// MovingTo is the private volume that a hand-over is having a copy made on.
	MovingTo VolumeID `json:"movingTo,omitempty"`
	// Former is Files as they were before a hand-over, until the new owner has opened it.
	Former []Ref `json:"former,omitempty"`
}

// Clone returns a copy whose lists may be edited.
func (t *Tablet) Clone() *Tablet {
	c := *t
	c.Logs, c.Files, c.Standbys = slices.Clone(t.Logs), slices.Clone(t.Files), slices.Clone(t.Standbys)
	return &c
}

// Spills returns the references to raw files.
func (t *Tablet) Spills() []Ref {
	n := 0
	for n < len(t.Files) && t.Files[n].Raw {
		n++
	}
	return t.Files[:n]
}

// Flushed returns the references that are not spills.
func (t *Tablet) Flushed() []Ref { return t.Files[len(t.Spills()):] }

// File names a stored file.
type File struct {
	Volume VolumeID `json:"volume"`
	Name   string   `json:"name"`
}

// Ref is a tablet's reference to some rows of a file (K4).
type Ref struct {
	File
	// Size is the whole file's length, and Bytes an estimate of what Rows holds.
	Size  int64 `json:"size"`
	Bytes int64 `json:"bytes"`
	// Rows only ever shrinks: widening it would bring deleted cells back.
	Rows Rows `json:"rows"`
	// Age is the sequence number of the newest write that the file can hold.
	Age uint64 `json:"age"`
	// Raw marks a spill, whose cells have passed through no iterator.
	Raw bool `json:"raw,omitempty"`
}

// Same reports whether r and o refer to the same rows of one file.
func (r Ref) Same(o Ref) bool { return r.File == o.File && r.Rows.Extent().Equal(o.Rows.Extent()) }

// TotalBytes sums the estimates of refs.
func TotalBytes(refs []Ref) int64 {
	var total int64
	for _, r := range refs {
		total += r.Bytes
	}
	return total
}
