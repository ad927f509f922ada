package tserver

// Totals is the server's figures that cost no visit to each tablet.
type Totals struct {
	BudgetBytes, MemoryBytes, ReservedBytes, SpilledBytes int64
	// Writes are held once LogBytes reaches LogLimitBytes.
	LogBytes, LogLimitBytes              int64
	LogSegments, HeldWrites, QueuedMajcs int
	// These count since the start, for the tables that still exist.
	CompletedMincs, FailedMincs, CompletedMajcs, FailedMajcs uint64
}

// Add makes t the sum of two servers' totals.
func (t *Totals) Add(other Totals) {
	t.BudgetBytes += other.BudgetBytes
	t.MemoryBytes += other.MemoryBytes
	t.ReservedBytes += other.ReservedBytes
	t.SpilledBytes += other.SpilledBytes
	t.LogBytes += other.LogBytes
	t.LogLimitBytes += other.LogLimitBytes
	t.LogSegments += other.LogSegments
	t.HeldWrites += other.HeldWrites
	t.QueuedMajcs += other.QueuedMajcs
	t.CompletedMincs += other.CompletedMincs
	t.FailedMincs += other.FailedMincs
	t.CompletedMajcs += other.CompletedMajcs
	t.FailedMajcs += other.FailedMajcs
}

// Totals returns the server's figures as they are now.
func (s *Server) Totals() Totals {
	limits, log := s.limits(), s.log.Stats()
	totals := Totals{
		BudgetBytes: limits.MemoryBytes, MemoryBytes: s.budget.used.Load(), ReservedBytes: s.budget.reserved.Load(),
		LogBytes: s.logBytes(), LogSegments: int(log.Current - log.Oldest + 1),
		HeldWrites: int(s.budget.held.Load()),
	}
	totals.QueuedMajcs, _ = s.majcs.Load()
	_, totals.LogLimitBytes = logLimits(limits)
	sums := map[*tableCounter]uint64{}
	for _, t := range s.allTables() {
		totals.SpilledBytes += t.spilledBytes.Load()
		for c, n := range t.counts() {
			sums[c.metric] += n
		}
	}
	totals.CompletedMincs, totals.FailedMincs = sums[mincsDone], sums[mincFailed]
	totals.CompletedMajcs, totals.FailedMajcs = sums[majcsDone], sums[majcFailed]
	return totals
}
