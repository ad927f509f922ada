package cell

// Mutation is a set of changes to one row, applied as a unit.
type Mutation struct {
	Row     []byte
	Updates []Update
}

// Update is one put or delete.
type Update struct {
	Family, Qualifier, Visibility, Value []byte
	// Timestamp counts only with HasTimestamp; otherwise the tablet assigns one.
	Timestamp    int64
	HasTimestamp bool
	Delete       bool
}

// Durability is how far a write has got when it is acknowledged. The values
// rise with strength, and are those of the Thrift enum.
type Durability uint8

const (
	// DurabilityDefault stands for the table's level.
	DurabilityDefault Durability = iota
	// DurabilityNone logs nothing.
	DurabilityNone
	// DurabilityLog hands the write to the log's buffer.
	DurabilityLog
	// DurabilityFlush hands it to the operating system.
	DurabilityFlush
	// DurabilitySync forces it to disk.
	DurabilitySync
)
