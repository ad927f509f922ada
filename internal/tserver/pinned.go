package tserver

func (sc *scanner) PinnedBytes() int64 {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if sc.filling || sc.view == nil {
		return 0
	}
	return sc.view.snapshot.PinnedBytes()
}
