package codec

import (
	"errors"

	"tabletd/cell"
)

// Why a mutation is [Invalid].
var (
	ErrNoFamily    = errors.New("an update has no column family")
	ErrNoQualifier = errors.New("an update has no column qualifier")
	ErrNoUpdates   = errors.New("a row has no updates")
)

// Updates holds the arguments of update or updateAndFlush. Its bytes point into
// the frame, and its slices are reused by the next decode. An absent argument is nil.
type Updates struct {
	Writer            []byte // of update
	Credential, Table []byte // of updateAndFlush

	// HasCells is false if the map of cells was absent.
	HasCells bool
	// Mutations has the usable entries of the map in the order sent. A repeated
	// row is a further mutation.
	Mutations []cell.Mutation
	// Invalid has the other entries.
	Invalid []Invalid

	updates []cell.Update // backs Mutations
}

// Invalid is a mutation that was well encoded, but cannot be applied.
type Invalid struct {
	Row []byte
	Err error
}

// DecodeUpdate decodes the arguments of update. After an error u has no
// mutations, but has the writer if that came before the damage.
func (u *Updates) DecodeUpdate(p Protocol, args []byte) error {
	u.Reset()
	r := newReader(p, args)
	for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
		switch {
		case id == 1 && k == kindBytes:
			u.Writer = r.bytes()
		case id == 2 && k == kindMap:
			u.readCells(&r)
		default:
			r.skip(k)
		}
	}
	return u.finish(&r)
}

// DecodeUpdateAndFlush decodes the arguments of updateAndFlush. After an error
// u has no mutations.
func (u *Updates) DecodeUpdateAndFlush(p Protocol, args []byte) error {
	u.Reset()
	r := newReader(p, args)
	for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
		switch {
		case id == 1 && k == kindBytes:
			u.Credential = r.bytes()
		case id == 2 && k == kindBytes:
			u.Table = r.bytes()
		case id == 3 && k == kindMap:
			u.readCells(&r)
		default:
			r.skip(k)
		}
	}
	return u.finish(&r)
}

// Reset empties u and lets go of the frame, keeping u's memory for reuse.
func (u *Updates) Reset() {
	u.Writer, u.Credential, u.Table = nil, nil, nil
	u.resetCells()
}

func (u *Updates) resetCells() {
	clear(u.Mutations)
	clear(u.Invalid)
	clear(u.updates)
	u.HasCells, u.Mutations, u.Invalid, u.updates = false, u.Mutations[:0], u.Invalid[:0], u.updates[:0]
}

func (u *Updates) finish(r *reader) error {
	err := r.finish()
	if err != nil {
		u.resetCells()
	}
	return err
}

func (u *Updates) readCells(r *reader) {
	u.resetCells()
	u.HasCells = true
	key, value, n := r.mapHeader()
	if n > 0 && (key != kindBytes || value != kindList) {
		r.fail("cells that are not a map from row to list")
	}
	for ; n > 0 && r.err == nil; n-- {
		row, start := r.bytes(), len(u.updates)
		if err := u.readUpdates(r); err != nil {
			clear(u.updates[start:])
			u.updates, u.Invalid = u.updates[:start], append(u.Invalid, Invalid{row, err})
			continue
		}
		// If updates has just moved, earlier mutations keep its old array.
		end := len(u.updates)
		u.Mutations = append(u.Mutations, cell.Mutation{Row: row, Updates: u.updates[start:end:end]})
	}
}

// readUpdates reads one row's list, and returns why it is invalid if it is.
func (u *Updates) readUpdates(r *reader) (invalid error) {
	n := r.structList()
	if n == 0 {
		return ErrNoUpdates
	}
	for ; n > 0 && invalid == nil; n-- {
		u.updates = append(u.updates, cell.Update{})
		invalid = r.update(&u.updates[len(u.updates)-1])
	}
	for ; n > 0 && r.err == nil; n-- {
		r.skip(kindStruct)
	}
	return invalid
}

func (r *reader) update(u *cell.Update) (invalid error) {
	for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
		switch {
		case id == 1 && k == kindBytes:
			u.Family = r.bytes()
		case id == 2 && k == kindBytes:
			u.Qualifier = r.bytes()
		case id == 3 && k == kindBytes:
			u.Visibility = r.bytes()
		case id == 4 && k == kindI64:
			u.Timestamp, u.HasTimestamp = r.i64(), true
		case id == 5 && k == kindBytes:
			u.Value = r.bytes()
		case id == 6 && (k == kindTrue || k == kindFalse):
			u.Delete = k == kindTrue
		default:
			r.skip(k)
		}
	}
	switch {
	case u.Family == nil:
		return ErrNoFamily
	case u.Qualifier == nil:
		return ErrNoQualifier
	}
	return nil
}

// UpdateWriter returns the writer named by the first bytes of update's
// arguments, or nil if they do not get that far.
func UpdateWriter(p Protocol, argsPrefix []byte) []byte {
	r := newReader(p, argsPrefix)
	for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
		if id == 1 && k == kindBytes {
			return r.bytes()
		}
		r.skip(k)
	}
	return nil
}

// ConditionalRows returns the rows in the arguments of updateRowsConditionally,
// without decoding their updates. They point into args.
func ConditionalRows(p Protocol, args []byte) (rows [][]byte, err error) {
	r := newReader(p, args)
	for id, k := r.field(0); k != kindStop; id, k = r.field(id) {
		if id != 2 || k != kindMap {
			r.skip(k)
			continue
		}
		key, value, n := r.mapHeader()
		if n > 0 && (key != kindBytes || value != kindStruct) {
			r.fail("updates that are not a map from row to struct")
		}
		for rows = rows[:0]; n > 0 && r.err == nil; n-- {
			rows = append(rows, r.bytes())
			r.skip(kindStruct)
		}
	}
	return rows, r.finish()
}

// AppendUpdate appends the arguments of update.
func AppendUpdate(dst []byte, p Protocol, writer string, mutations []cell.Mutation) []byte {
	dst = p.appendBytesField(dst, 0, 1, []byte(writer))
	return appendStop(p.appendCells(p.appendField(dst, 1, 2, kindMap), mutations))
}

// AppendUpdateAndFlush appends the arguments of updateAndFlush. A nil family or
// qualifier is sent as empty.
func AppendUpdateAndFlush(dst []byte, p Protocol, credential []byte, table string, mutations []cell.Mutation) []byte {
	dst = p.appendBytesField(dst, 0, 1, credential)
	dst = p.appendBytesField(dst, 1, 2, []byte(table))
	return appendStop(p.appendCells(p.appendField(dst, 2, 3, kindMap), mutations))
}

func (p Protocol) appendCells(dst []byte, mutations []cell.Mutation) []byte {
	if p == Binary {
		dst = p.appendSize(append(dst, binaryTypes[kindBytes], binaryTypes[kindList]), len(mutations))
	} else if dst = p.appendSize(dst, len(mutations)); len(mutations) > 0 {
		dst = append(dst, byte(kindBytes<<4|kindList))
	}
	for i := range mutations {
		m := &mutations[i]
		dst = p.appendStructList(p.appendBytes(dst, m.Row), len(m.Updates))
		for j := range m.Updates {
			dst = p.appendColumnUpdate(dst, &m.Updates[j])
		}
	}
	return dst
}

func (p Protocol) appendColumnUpdate(dst []byte, u *cell.Update) []byte {
	dst = p.appendBytesField(dst, 0, 1, u.Family)
	dst = p.appendBytesField(dst, 1, 2, u.Qualifier)
	last := byte(2)
	if len(u.Visibility) > 0 {
		dst, last = p.appendBytesField(dst, last, 3, u.Visibility), 3
	}
	if u.HasTimestamp {
		dst, last = p.appendI64Field(dst, last, 4, u.Timestamp), 4
	}
	if len(u.Value) > 0 {
		dst, last = p.appendBytesField(dst, last, 5, u.Value), 5
	}
	if u.Delete {
		dst = p.appendBoolField(dst, last, 6, true)
	}
	return appendStop(dst)
}
