package wal

// Broken returns why the log refuses writes, or nil if it takes them.
func (l *Log) Broken() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.broken
}
