package main

import (
	"fmt"

	"tabletd/bench/internal/peer"
	"tabletd/bench/internal/results"
	"tabletd/cell"
	"tabletd/internal/cells"
	"tabletd/thrift/proxy"
)

const (
	phaseEmpty = "empty"
	phaseCalls = "calls"
)

var callColumns = []string{metricRate, metricCPU, metricServerCPU, metricP50, metricP99}

func commitCalls(s *sheet) {
	t := trial{Kind: "commit", Cells: s.size(100_000), Writers: 64}
	s.describe(fmt.Sprintf("%d calls over 64 connections. The empty call is systemNamespace, which takes no credential.", t.Cells), callColumns...)
	s.race(each(usualRuns, t)...)
	base := s.row("empty call", t, phaseEmpty)
	s.atLeast(0.5, ratio(s.row("one synced cell", t, phaseCalls), base, metricRate), results.Times, "rate against empty calls")
}

func runCommit(r *run) error {
	t, err := r.startWithTable(nil, 1, r.Writers)
	if err != nil {
		return err
	}
	if err := r.compareWithEmpty(t, func(worker int, batch []cell.Mutation) error {
		return t.Clients[worker].Write(r.ctx, t.Name, batch)
	}); err != nil {
		return err
	}
	return r.scan(t, cells.Set{Count: r.Cells}.Digest())
}

func nextEntry(s *sheet) {
	t := trial{Kind: "next_entry", Cells: s.size(30_000), Writers: 1}
	s.describe(fmt.Sprintf("%d calls on one connection, through the generated client, from a flushed table.", t.Cells), callColumns...)
	s.race(each(usualRuns, t)...)
	base := s.row("empty call", t, phaseEmpty)
	s.atMost(1.2, ratio(s.row("nextEntry", t, phaseCalls), base, metricSeconds), results.Times, "time against an empty call")
}

func runNextEntry(r *run) error {
	t, err := r.startWithTable(nil, 1, 1)
	if err != nil {
		return err
	}
	set := cells.Set{Count: r.Cells}
	if _, err := t.Ingest(r.ctx, set, 1); err != nil {
		return err
	}
	client := t.Clients[0]
	scanner, err := client.Proxy.CreateScanner(r.ctx, client.Credential, t.Name, &proxy.ScanOptions{})
	if err != nil {
		return err
	}
	var got cells.Digest
	if err := r.compareWithEmpty(t, func(int, []cell.Mutation) error {
		next, err := client.Proxy.NextEntry(r.ctx, scanner)
		if err != nil {
			return err
		}
		k := next.KeyValue.Key
		got.Add(&cell.Key{Row: k.Row, Family: k.ColFamily, Qualifier: k.ColQualifier, Visibility: k.ColVisibility, Timestamp: k.Timestamp}, next.KeyValue.Value)
		if next.HasNext != (got.Count < set.Count) {
			return fmt.Errorf("wrong result: hasNext is %t after %d of %d cells", next.HasNext, got.Count, set.Count)
		}
		return nil
	}); err != nil {
		return err
	}
	return got.Check(set.Digest())
}

// compareWithEmpty times an empty call for each cell, then a real one, through the same loop.
func (r *run) compareWithEmpty(t *peer.Table, call func(worker int, batch []cell.Mutation) error) error {
	emptyCall := func(worker int, _ []cell.Mutation) error {
		_, err := t.Clients[worker].Proxy.SystemNamespace(r.ctx)
		return err
	}
	if err := r.measureCalls("warm_up", r.Cells/10+1, emptyCall); err != nil {
		return err
	}
	if err := r.measureCalls(phaseEmpty, r.Cells, emptyCall); err != nil {
		return err
	}
	return r.measureCalls(phaseCalls, r.Cells, call)
}

func (r *run) measureCalls(phase string, count int, call func(int, []cell.Mutation) error) error {
	var log cells.Log
	sample, err := r.measure(phase, count, func() (err error) {
		log, err = cells.Feed{Set: cells.Set{Count: count}, Workers: r.Writers, Size: 1}.Run(r.ctx, call)
		return err
	})
	if err == nil {
		addLatencies(sample, log.Milliseconds())
	}
	return err
}
