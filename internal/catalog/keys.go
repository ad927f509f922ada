package catalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// The keys of the store. Every value is JSON; docs/formats/catalog.md has them.
const (
	instanceKey     = "instance"
	systemKey       = "system"
	namespacePrefix = "namespace/"
	tablePrefix     = "table/"
	userPrefix      = "user/"
	volumePrefix    = "volume/"
	runPrefix       = "run/"
	tabletPrefix    = "tablet/"
	opPrefix        = "op/"
	jointPrefix     = "joint/"
	candidatePrefix = "candidate/"
	// These are in a cluster only.
	memberPrefix = "member/"
	asidePrefix  = "aside/"
	editKey      = "edit"
)

// ErrEmpty says that a store holds no instance.
var ErrEmpty = errors.New("the catalog holds no instance")

// opID names a staged operation: the run that began it, and a number.
type opID string

func (op opID) run() RunID { return RunID(op[:max(strings.LastIndexByte(string(op), '-'), 0)]) }

// editRecord is rewritten by every change of a cluster's metadata, which puts
// those changes in one order.
type editRecord struct {
	// Staging is an operation that the other servers' edits wait for.
	Staging opID `json:"staging,omitempty"`
}

// storedTablet is a tablet's record with the marks of staged operations (K3).
type storedTablet struct {
	*Tablet
	CreatedBy opID       `json:"createdBy,omitempty"`
	RetiredBy opID       `json:"retiredBy,omitempty"`
	Becomes   *successor `json:"becomes,omitempty"`
}

// opRecord decides a staged operation.
type opRecord struct {
	Published bool `json:"published"`
}

func tabletKey(t *Tablet) string {
	return fmt.Sprintf("%s%s/%016x", tabletPrefix, t.Table, uint64(t.ID))
}

func put(key string, record any) Write {
	value, err := json.Marshal(record)
	if err != nil {
		panic(err) // records hold only strings, numbers and bytes
	}
	return Write{Key: key, Value: value}
}

// metaWrites returns the writes that turn before into after.
func metaWrites(before, after *Meta) []Write {
	var writes []Write
	if after.Instance != before.Instance {
		writes = append(writes, put(instanceKey, after.Instance))
	}
	if after.System != before.System {
		writes = append(writes, put(systemKey, after.System))
	}
	writes = appendDifference(writes, namespacePrefix, before.Namespaces, after.Namespaces)
	writes = appendDifference(writes, tablePrefix, before.Tables, after.Tables)
	writes = appendDifference(writes, userPrefix, before.Users, after.Users)
	writes = appendDifference(writes, volumePrefix, before.Volumes, after.Volumes)
	return appendDifference(writes, runPrefix, before.Runs, after.Runs)
}

func appendDifference[K ~string, R any](writes []Write, prefix string, before, after map[K]*R) []Write {
	for id, record := range after {
		if record != before[id] {
			writes = append(writes, put(prefix+string(id), record))
		}
	}
	for id := range before {
		if after[id] == nil {
			writes = append(writes, Write{Key: prefix + string(id)})
		}
	}
	return writes
}

// contents is a whole store, decoded, as of one revision.
type contents struct {
	meta       *Meta
	tablets    map[string]storedTablet
	ops        map[opID]*opRecord
	joints     map[JointID]*opRecord
	members    map[RunID]*Member
	asides     map[string]*Tablet
	edit       editRecord
	candidates map[string]*[]File
	versions   map[string]Version
}

func decode(items []Item) (*contents, error) {
	if err := checkFormat(items); err != nil {
		return nil, err
	}
	c := &contents{
		meta:       emptyMeta(),
		tablets:    map[string]storedTablet{},
		ops:        map[opID]*opRecord{},
		joints:     map[JointID]*opRecord{},
		members:    map[RunID]*Member{},
		asides:     map[string]*Tablet{},
		candidates: map[string]*[]File{},
		versions:   make(map[string]Version, len(items)),
	}
	for _, item := range items {
		if err := c.set(item); err != nil {
			return nil, err
		}
	}
	if err := c.meta.check(); err != nil {
		return nil, err
	}
	c.meta.indexNames()
	return c, nil
}

// checkFormat comes first, so that a newer catalog is not reported as damaged.
func checkFormat(items []Item) error {
	if len(items) == 0 {
		return ErrEmpty
	}
	for _, item := range items {
		if item.Key != instanceKey {
			continue
		}
		var root struct{ Format int }
		if err := json.Unmarshal(item.Value, &root); err != nil {
			return fmt.Errorf("catalog record %q: %w", item.Key, err)
		}
		if root.Format != FormatVersion {
			return fmt.Errorf("the catalog has format version %d, and this tabletd reads version %d: use the release that wrote it, or a later one",
				root.Format, FormatVersion)
		}
		return nil
	}
	return errors.New("the catalog has lost its instance record")
}

// splitKey returns a key's prefix, or the whole of a key that has none, and the rest.
func splitKey(key string) (kind, id string) {
	if slash := strings.IndexByte(key, '/'); slash >= 0 {
		return key[:slash+1], key[slash+1:]
	}
	return key, ""
}

// set stores an item, or removes it if its value is nil. It alters no record in place.
func (c *contents) set(item Item) error {
	if c.versions[item.Key] = item.Version; item.Value == nil {
		delete(c.versions, item.Key)
	}
	if err := c.setRecord(item); err != nil {
		return fmt.Errorf("catalog record %q: %w", item.Key, err)
	}
	return nil
}

func (c *contents) setRecord(item Item) error {
	switch kind, id := splitKey(item.Key); kind {
	case instanceKey:
		c.meta.Instance = nil
		return json.Unmarshal(item.Value, &c.meta.Instance)
	case systemKey:
		c.meta.System = nil
		return json.Unmarshal(item.Value, &c.meta.System)
	case editKey:
		c.edit = editRecord{}
		return json.Unmarshal(item.Value, &c.edit)
	case namespacePrefix:
		return decodeInto(c.meta.Namespaces, id, item.Value)
	case tablePrefix:
		return decodeInto(c.meta.Tables, id, item.Value)
	case userPrefix:
		return decodeInto(c.meta.Users, id, item.Value)
	case volumePrefix:
		return decodeInto(c.meta.Volumes, id, item.Value)
	case runPrefix:
		return decodeInto(c.meta.Runs, id, item.Value)
	case opPrefix:
		return decodeInto(c.ops, id, item.Value)
	case jointPrefix:
		return decodeInto(c.joints, id, item.Value)
	case candidatePrefix:
		return decodeInto(c.candidates, id, item.Value)
	case memberPrefix:
		return decodeInto(c.members, id, item.Value)
	case asidePrefix:
		return decodeInto(c.asides, id, item.Value)
	case tabletPrefix:
		if item.Value == nil {
			delete(c.tablets, item.Key)
			return nil
		}
		t := storedTablet{Tablet: new(Tablet)}
		err := json.Unmarshal(item.Value, &t)
		c.tablets[item.Key] = t
		return err
	}
	return errors.New("unknown kind of record")
}

func decodeInto[K ~string, R any](records map[K]*R, id string, value []byte) error {
	if value == nil {
		delete(records, K(id))
		return nil
	}
	record := new(R)
	records[K(id)] = record
	return json.Unmarshal(value, record)
}

func (m *Meta) check() error {
	if m.System == nil {
		return errors.New("the catalog has lost its system record")
	}
	for _, t := range m.Tables {
		if m.Namespaces[t.Namespace] == nil {
			return fmt.Errorf("table %s is in namespace %s, which the catalog lacks", t.ID, t.Namespace)
		}
	}
	return nil
}

func (c *contents) published(op opID) bool { return c.ops[op] != nil && c.ops[op].Published }

// staged reports whether t awaits the publication of the operation that made it.
func (c *contents) staged(t storedTablet) bool { return t.CreatedBy != "" && !c.published(t.CreatedBy) }

// live reports whether t is one of a table's tablets.
func (c *contents) live(t storedTablet) bool {
	return !c.staged(t) && !c.published(t.RetiredBy) && c.meta.Tables[t.Table] != nil
}
