package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"tabletd/bench/internal/peer"
	"tabletd/bench/internal/results"
)

// How often a trial runs, unless -runs says.
const (
	usualRuns = 3
	slowRuns  = 1
)

// suite runs trials, and remembers them, so that workloads can share them.
type suite struct {
	options
	ctx  context.Context
	self string
	// accumulo builds it when it is first needed.
	accumulo func() (peer.AccumuloBuild, error)
	// launch runs a trial once.
	launch   func(trial) (outcome, error)
	outcomes map[trial][]outcome
	failed   map[trial]bool
}

func newSuite(ctx context.Context, o options) (s *suite, err error) {
	s = &suite{options: o, ctx: ctx, outcomes: map[trial][]outcome{}, failed: map[trial]bool{}}
	s.launch, s.accumulo = s.inFreshProcess, sync.OnceValues(s.buildAccumulo)
	if s.self, err = os.Executable(); err != nil {
		return nil, err
	}
	switch {
	case o.profile != "":
		s.server, err = s.self, os.MkdirAll(o.profile, 0o755)
	case o.server == "":
		s.server, err = buildServer(ctx, o.dir)
	}
	return s, err
}

// size scales a count.
func (s *suite) size(full int) int { return max(int(float64(full)*s.scale), 2) }

func (s *suite) inFreshProcess(t trial) (o outcome, err error) {
	dir, err := os.MkdirTemp(s.dir, "trial")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	j := job{Trial: t, Dir: dir, Server: s.server, Profile: s.profile}
	if t.Peer == peerAccumulo {
		if j.Accumulo, err = s.accumulo(); err != nil {
			return nil, err
		}
	}
	order, err := json.Marshal(j)
	if err != nil {
		return nil, err
	}
	// What the last run left unwritten, or deleted, must not be charged to this one.
	syscall.Sync() //nolint:errcheck,nolintlint // it returns an error only on some systems

	ctx, cancel := context.WithTimeout(s.ctx, trialLimit+time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	worker := exec.CommandContext(ctx, s.self, "trial", string(order))
	worker.Stdout, worker.Stderr = &stdout, &stderr
	// A group of its own lets one signal end the worker and its server.
	worker.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	worker.Cancel = func() error { return syscall.Kill(-worker.Process.Pid, syscall.SIGKILL) }
	if err := worker.Run(); err != nil {
		if worker.Process != nil {
			_ = worker.Cancel() // a worker that crashed has left its server running
		}
		_, _ = os.Stderr.Write(stderr.Bytes())
		reason, _, _ := strings.Cut(strings.TrimPrefix(stderr.String(), "bench: "), "\n")
		return nil, errors.New(cmp.Or(reason, err.Error()))
	}
	return o, json.Unmarshal(stdout.Bytes(), &o)
}

// samples returns every run's measurements of a phase: none if any run failed.
func (s *suite) samples(t trial, phase string) (all results.Samples) {
	if s.failed[t] {
		return nil
	}
	for _, o := range s.outcomes[t] {
		all = append(all, o[phase]...)
	}
	return all
}

// entrant is one side of a comparison. If it has several trials, they are ways
// to ingest: the first round runs them all, and later rounds the fastest.
type entrant struct {
	trials []trial
	runs   int
}

func each(runs int, trials ...trial) []entrant {
	entrants := make([]entrant, len(trials))
	for i, t := range trials {
		entrants[i] = entrant{[]trial{t}, runs}
	}
	return entrants
}

// fastest goes by the first round alone, so its answer does not change later.
func (s *suite) fastest(e entrant) trial {
	firstRate := func(t trial) float64 {
		if all := s.samples(t, phaseIngest); len(all) > 0 {
			return all[0][metricRate]
		}
		return math.Inf(-1)
	}
	return slices.MaxFunc(e.trials, func(a, b trial) int { return cmp.Compare(firstRate(a), firstRate(b)) })
}

// sheet is a workload's results as they are filled in.
type sheet struct {
	*suite
	*results.Workload
}

// race runs the entrants in turns. Each round starts with another, so that none
// always follows the same one.
func (s *sheet) race(entrants ...entrant) {
	for round := range cmp.Or(s.runs, usualRuns) {
		for i := range entrants {
			e := entrants[(i+round)%len(entrants)]
			switch {
			case round == 0:
				for _, t := range e.trials {
					s.attempt(t, round)
				}
			case round < cmp.Or(s.runs, e.runs):
				s.attempt(s.fastest(e), round)
			}
		}
	}
}

func (s *sheet) attempt(t trial, round int) {
	if !slices.Contains(s.peers, cmp.Or(t.Peer, peerTabletd)) || len(s.outcomes[t]) > round || s.failed[t] || s.ctx.Err() != nil {
		return
	}
	fmt.Fprintf(os.Stderr, "%s, run %d of %s: ", s.Name, round+1, t)
	start := time.Now()
	o, err := s.launch(t)
	if err != nil {
		s.failed[t] = true
		s.Errors = append(s.Errors, fmt.Sprintf("%s: %v", t, err))
		return
	}
	fmt.Fprintf(os.Stderr, "%.1f s\n", time.Since(start).Seconds())
	s.outcomes[t] = append(s.outcomes[t], o)
}

func (s *sheet) describe(about string, columns ...string) { s.About, s.Columns = about, columns }

// row shows a phase of a trial, if it ran, and returns its samples.
func (s *sheet) row(label string, t trial, phase string) results.Samples {
	all := s.samples(t, phase)
	if len(all) > 0 {
		s.Rows = append(s.Rows, results.Row{Label: label, Samples: all})
	}
	return all
}

// atLeast shows a figure with its goal, or with none if that is zero.
func (s *sheet) atLeast(goal, value float64, unit, name string) {
	s.Figures = append(s.Figures, results.Figure{Name: name, Value: results.Known(value), Unit: unit, AtLeast: goal})
}

func (s *sheet) atMost(goal, value float64, unit, name string) {
	s.Figures = append(s.Figures, results.Figure{Name: name, Value: results.Known(value), Unit: unit, AtMost: goal})
}

// ratio divides two medians.
func ratio(a, b results.Samples, metric string) float64 { return a.Median(metric) / b.Median(metric) }
