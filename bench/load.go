package main

import (
	"errors"
	"fmt"
	"slices"

	"tabletd/bench/internal/peer"
	"tabletd/bench/internal/results"
	"tabletd/internal/cells"
)

const (
	peerTabletd    = "tabletd"
	peerPebble     = "pebble"
	peerPebbleBest = "pebble-best"
	peerLevelDB    = "goleveldb"
	peerAccumulo   = "accumulo"

	variantPrefixed = "prefixed"

	phaseSettle    = "settle"
	phaseFirstScan = "first_scan"
	phaseLookup    = "lookup"
)

var (
	// goPeers starts with tabletd and its yardstick.
	goPeers = []string{peerTabletd, peerPebble, peerPebbleBest, peerLevelDB}
	// allPeers take part in ingest and scan.
	allPeers = append(slices.Clip(goPeers), peerAccumulo)
)

func (r *run) open() (peer.Peer, error) {
	switch r.Peer {
	case peerPebble, peerPebbleBest:
		return peer.OpenPebble(r.dataDir, r.Peer == peerPebbleBest)
	case peerLevelDB:
		return peer.OpenLevelDB(r.dataDir)
	case peerAccumulo:
		return r.startAccumulo()
	}
	return r.startWithTable(nil, r.Tablets, connections)
}

// runLoad ingests into an empty store, checks it, and may go on to time reads.
func runLoad(r *run) (err error) {
	p, err := r.open()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	r.others = p.Processes
	set := cells.Set{Count: r.Cells, Prefixed: r.Variant == variantPrefixed}
	want := set.Digest()

	ingested, err := r.measureIngest(phaseIngest, p, set)
	if err != nil {
		return err
	}
	settled, err := r.measure(phaseSettle, 0, func() error { return p.Settle(r.ctx) })
	if err != nil {
		return err
	}
	ingested[metricSettleCPU] = settled[metricCPU]
	if _, err := r.measure(phaseFirstScan, set.Count, func() error { return r.scan(p, want) }); err != nil || r.Lookups == 0 {
		return err
	}
	if err := r.measureScans(p, want, 2); err != nil || r.Peer == peerAccumulo {
		return err
	}
	// Warming up with the timed rows themselves would measure the cache alone.
	if err := r.measureLookups("warm_up", p, set.Pick(r.Lookups, r.Lookups/4)); err != nil {
		return err
	}
	return r.measureLookups(phaseLookup, p, set.Pick(0, r.Lookups))
}

func (r *run) measureIngest(phase string, p peer.Peer, set cells.Set) (results.Sample, error) {
	var log cells.Log
	sample, err := r.measure(phase, set.Count, func() (err error) {
		log, err = p.Ingest(r.ctx, set, r.Writers)
		return err
	})
	if err != nil {
		return nil, err
	}
	addLatencies(sample, log.Milliseconds())
	return sample, r.addState(sample, p)
}

func (r *run) measureScans(p peer.Peer, want cells.Digest, passes int) error {
	sample, err := r.measure(phaseScan, passes*want.Count, func() error {
		for range passes {
			if err := r.scan(p, want); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return r.addState(sample, p)
}

func (r *run) measureLookups(phase string, p peer.Peer, picks cells.Set) error {
	want := picks.Digest()
	sample, err := r.measure(phase, picks.Count, func() error {
		got, err := p.Lookup(r.ctx, picks, connections)
		if err != nil {
			return err
		}
		return got.Check(want)
	})
	if err != nil {
		return err
	}
	return r.addState(sample, p)
}

func (r *run) addState(sample results.Sample, p peer.Peer) error {
	state, err := p.State(r.ctx)
	if err != nil {
		return err
	}
	sample[metricFiles] = float64(state.FileBytes) / peer.MiB
	sample[metricRuns], sample[metricOwing] = float64(state.SortedRuns), float64(state.Owing)
	if state.Tablets > 0 {
		sample[metricTablets] = float64(state.Tablets)
	}
	disk, err := diskMiB(r.dataDir)
	sample[metricDisk] = disk - r.warmUpMiB
	return err
}

var (
	ingestColumns = []string{
		metricRate, metricCPU, metricServerCPU, metricPeak, metricClientPeak,
		metricDisk, metricFiles, metricRuns, metricOwing, metricSettleCPU, metricP99, metricLongest,
	}
	readColumns = []string{metricRate, metricCPU, metricServerCPU, metricPeak, metricClientPeak, metricFiles, metricRuns}
)

// loads returns an entrant for each peer, with every number of writers.
func (s *suite) loads(variant string, peers []string) (entrants []entrant) {
	t := trial{Kind: "load", Variant: variant, Cells: s.size(ingestCells)}
	if variant == "" && (slices.Contains(s.only, "scan") || slices.Contains(s.only, "lookup")) {
		t.Lookups = max(s.size(300_000), 4)
	}
	for _, t.Peer = range peers {
		e, writers := entrant{runs: usualRuns}, []int{1, 2, connections}
		if t.Peer == peerAccumulo { // its batch takes several round trips, which more writers may hide
			writers = append(writers, 2*connections)
		}
		for _, t.Writers = range writers {
			e.trials = append(e.trials, t)
		}
		entrants = append(entrants, e)
	}
	return entrants
}

// compare races tabletd, the yardstick and any further peers, and shows one phase.
func (s *sheet) compare(phase string, goal float64, entrants []entrant) {
	s.race(entrants...)
	var ours results.Samples
	for _, e := range entrants {
		best := s.fastest(e)
		label := best.Peer
		if phase == phaseIngest {
			label = fmt.Sprintf("%s, writers: %d", best.Peer, best.Writers)
		}
		switch samples := s.row(label, best, phase); {
		case best.Peer == peerTabletd:
			ours = samples
		case best.Peer == peerPebble:
			s.atLeast(goal, ratio(ours, samples, metricRate), results.Times, "rate against "+best.Peer)
		case best.Peer == peerAccumulo && !s.quick: // if it was left out, the report says so
			s.atLeast(accumuloGoal, ratio(ours, samples, metricRate), results.Times, "rate against "+best.Peer)
		case len(samples) > 0:
			s.atLeast(0, ratio(ours, samples, metricRate), results.Times, "rate against "+best.Peer)
		}
	}
	for _, e := range entrants {
		for _, t := range e.trials {
			if phase == phaseIngest && t != s.fastest(e) {
				s.row(fmt.Sprintf("(%s, writers: %d)", t.Peer, t.Writers), t, phase)
			}
		}
	}
}

func ingest(s *sheet) {
	s.describe(fmt.Sprintf("%d cells in synced batches of 1,000, final flush included. Rows in brackets lost the first round.", s.size(ingestCells)), ingestColumns...)
	s.compare(phaseIngest, 2, s.loads("", allPeers))
	floor := s.Figures[0]
	floor.Name, floor.AtLeast = "the same, against the least acceptable", 1.5
	s.Figures = slices.Insert(s.Figures, 1, floor)
}

func ingestPrefixed(s *sheet) {
	s.describe("As ingest, with every row starting with the same 16 bytes.", ingestColumns...)
	s.compare(phaseIngest, 2, s.loads(variantPrefixed, goPeers[:2]))
}

func scan(s *sheet) {
	s.describe("Cells of the whole table, read twice by one reader, warm, once ingest's compactions have ended.", readColumns...)
	s.compare(phaseScan, 1, s.loads("", allPeers))
}

func lookup(s *sheet) {
	s.describe("Random rows, by four readers, warm: 1,000 to a batch scanner for tabletd, and Get with the whole key for the others.", readColumns...)
	s.compare(phaseLookup, 1.2, s.loads("", goPeers))
}

// tenfold returns a peer's fastest way to ingest, and the same with ten times the cells.
func (s *sheet) tenfold(name string) (small, large trial) {
	e := s.loads("", []string{name})[0]
	e.runs = slowRuns
	s.race(e)
	small = s.fastest(e)
	large = small
	large.Cells, large.Lookups = 10*small.Cells, 0
	return small, large
}

func ingestSustained(s *sheet) {
	_, ours := s.tenfold(peerTabletd)
	_, theirs := s.tenfold(peerPebble)
	s.describe(fmt.Sprintf("As ingest, with %d cells, so that splits and compactions run. Each peer has the writers that won ingest.", ours.Cells),
		slices.Concat(ingestColumns, []string{metricTablets})...)
	s.compare(phaseIngest, 2, each(usualRuns, ours, theirs))
	s.atLeast(2, s.samples(ours, phaseIngest).Min(metricTablets), "tablets", "at the end, or nothing split")
}

func scaling(s *sheet) {
	small, large := s.tenfold(peerTabletd)
	s.describe("tabletd's runs of ingest and ingest_sustained, and the scan that checks each.",
		metricSeconds, metricRate, metricCPU, metricPeak, metricDisk, metricRuns, metricTablets)
	s.race(each(slowRuns, large)...)
	for _, phase := range []string{phaseIngest, phaseFirstScan} {
		before := s.row(fmt.Sprintf("%s, %d cells", phase, small.Cells), small, phase)
		after := s.row(fmt.Sprintf("%s, %d cells", phase, large.Cells), large, phase)
		s.atMost(aboutTen, ratio(after, before, metricSeconds), results.Times, "time of "+phase+" for ten times the cells")
	}
	s.atMost(memoryGoalMiB(peer.MemtableBytes), s.samples(large, phaseFirstScan).Max(metricPeak), "MiB", "peak resident memory")
}

func labels(s *sheet) {
	plain := trial{Kind: "labels", Cells: s.size(1_000_000)}
	one, many := plain, plain
	one.Labels, many.Labels = 1, 36
	s.describe(fmt.Sprintf("%d cells, scanned ten times, warm. A label is like `staff&(team07|audit)`, and the reader may see all.", plain.Cells), readColumns...)
	s.race(each(usualRuns, plain, one, many)...)
	base := s.row("no label", plain, phaseScan)
	s.atMost(1.25, ratio(s.row("one label", one, phaseScan), base, metricSeconds), results.Times, "time with one label against none")
	s.atMost(1.25, ratio(s.row("36 labels", many, phaseScan), base, metricSeconds), results.Times, "time with 36 labels against none")
}

func runLabels(r *run) error {
	t, err := r.startWithTable(nil, 1, connections)
	if err != nil {
		return err
	}
	set := cells.Set{Count: r.Cells, Labels: r.Labels}
	if t.Authorizations = set.Authorizations(); r.Labels > 0 {
		if err := r.server.Proxy.ChangeUserAuthorizations(r.ctx, r.server.Credential, "root", t.Authorizations); err != nil {
			return err
		}
	}
	if _, err := t.Ingest(r.ctx, set, connections); err != nil {
		return err
	}
	// Labelled cells fill more files. One file each leaves the label as the only difference.
	if err := r.server.Proxy.CompactTable(r.ctx, r.server.Credential, t.Name, nil, nil, nil, false, true, nil, nil); err != nil {
		return err
	}
	want := set.Digest()
	if err := r.scan(t, want); err != nil {
		return err
	}
	return r.measureScans(t, want, 10)
}

func replay(s *sheet) {
	t := trial{Kind: "replay", Cells: s.size(2_000_000)}
	s.describe(fmt.Sprintf("%d cells are written with a budget so large that none is flushed, then the server is killed. "+
		"Replay is timed from the start of the process until it is ready.", t.Cells), metricRate, metricSeconds, metricServerCPU, metricPeak)
	s.race(each(usualRuns, t)...)
	written := s.row("ingest, with no flush", t, phaseIngest)
	s.atLeast(1, ratio(s.row("replay", t, phaseStart), written, metricRate), results.Times, "rate of replay against ingest")
}

func runReplay(r *run) error {
	t, err := r.startWithTable(map[string]string{"tserver.memory.maps.max": fmt.Sprint(peer.MemtableBytes + 8*r.Cells*cells.Bytes)}, 1, connections)
	if err != nil {
		return err
	}
	set := cells.Set{Count: r.Cells}
	if _, err := r.measure(phaseIngest, set.Count, func() error {
		_, err := t.Write(r.ctx, cells.Feed{Set: set, Workers: connections})
		return err
	}); err != nil {
		return err
	}
	if state, err := t.State(r.ctx); err != nil {
		return err
	} else if state.SortedRuns > 0 {
		return errors.New("some cells were flushed, so not all would be replayed")
	}
	r.server.Kill()
	if err := r.measureStart(set.Count); err != nil {
		return err
	}
	if t, err = r.server.Open(r.ctx, t.Name, 1); err != nil {
		return err
	}
	return r.scan(t, set.Digest())
}
