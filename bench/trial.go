package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"tabletd/bench/internal/peer"
	"tabletd/bench/internal/results"
	"tabletd/internal/cells"
)

// trialLimit bounds every wait of one run.
const trialLimit = 20 * time.Minute

// Metrics, named as their columns are headed.
const (
	metricRate       = "per second"
	metricSeconds    = "seconds"
	metricCPU        = "CPU s" // of all processes
	metricServerCPU  = "server CPU s"
	metricCore       = "server % of a core"
	metricPeak       = "peak MiB" // of the store: its server, or else this process
	metricClientPeak = "client MiB"
	metricDisk       = "disk MiB"
	metricFiles      = "files MiB"
	metricRuns       = "sorted runs"
	metricOwing      = "owing"
	metricSettleCPU  = "CPU s to settle"
	metricTablets    = "tablets"
	metricP50        = "p50 ms"
	metricP99        = "p99 ms"
	metricLongest    = "longest ms"
	metricLog        = "largest log MiB"
	metricSpilled    = "spilled MiB"
	metricOtherRate  = "other table's per second"
	metricRetryDue   = "retry was due in s"
	metricFailures   = "failed attempts"
)

// trial is what one process measures. Equal trials share their runs.
type trial struct {
	Kind string
	// Peer is empty where only tabletd takes part.
	Peer    string
	Variant string
	Writers int
	Cells   int
	Tablets int
	Labels  int
	// Lookups, if not zero, adds timed reads to a load.
	Lookups int
	Idle    time.Duration
	// Rounds is how often a trial that keeps its cluster repeats its phases.
	Rounds int
	// Calls is how many a lone caller makes in a phase.
	Calls int
}

// String names the trial in progress lines and in the names of profiles.
func (t trial) String() string {
	name := strings.Join(strings.Fields(t.Kind+" "+t.Peer+" "+t.Variant), "-")
	for _, part := range []struct {
		n    int
		unit string
	}{{t.Cells, "c"}, {t.Writers, "w"}, {t.Tablets, "t"}, {t.Labels, "l"}} {
		if part.n > 0 {
			name += fmt.Sprintf("-%d%s", part.n, part.unit)
		}
	}
	return name
}

var kinds = map[string]func(*run) error{
	"load": runLoad, "backlog": runBacklog, "labels": runLabels, "replay": runReplay, "metrics": runMetrics,
	"commit": runCommit, "next_entry": runNextEntry, "wasm": runWasm, "import": runImport,
	"splits": runSplits, "split_pause": runSplitPause, "restart": runRestart, "empty": runEmpty,
	"repair": runRepair, "repair_hung": runRepairHung, "isolation": runIsolation, "idle_broken": runIdleBroken,
	"failover": runFailover, "forwarding": runForwarding, "catalog": runCatalog, "etcd": runEtcd,
	"copy": runCopy, "copy_retry": runCopyRetry, "handover": runHandOver, "standby_lag": runStandbyLag,
}

// job is what a worker process is told.
type job struct {
	Trial                trial
	Dir, Server, Profile string
	Accumulo             peer.AccumuloBuild
}

// outcome is what one run measured, by phase.
type outcome map[string]results.Samples

// run is a trial under way, in its own process.
type run struct {
	trial
	ctx               context.Context
	dataDir, profiles string
	server            *peer.Server
	accumulo          peer.AccumuloBuild
	// clients and others list the processes whose work counts: this one and any
	// that does a client's work for it, and the servers.
	clients []int
	others  func() []int
	// warmUpMiB is what a warm-up has left on disk.
	warmUpMiB float64
	profiler  peer.Profiler
	outcome   outcome
}

// work is the main function of a worker process.
func work(order string) error {
	var j job
	if err := json.Unmarshal([]byte(order), &j); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(j.Dir, "server.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), trialLimit)
	defer cancel()
	r := &run{trial: j.Trial, ctx: ctx, dataDir: filepath.Join(j.Dir, "data"), profiles: j.Profile, outcome: outcome{}}
	r.server = &peer.Server{Binary: j.Server, Profiled: j.Profile != "", Dir: r.dataDir, Log: log}
	r.accumulo, r.clients, r.others = j.Accumulo, []int{os.Getpid()}, r.server.Processes
	defer r.server.Kill()
	if err := kinds[r.Kind](r); err != nil {
		if text, _ := os.ReadFile(log.Name()); len(text) > 0 {
			return fmt.Errorf("%w\nThe server's log ends:\n%s", err, text[max(len(text)-4<<10, 0):])
		}
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(r.outcome)
}

// measure times a phase that does count things, and records it. The caller may
// add to the sample.
func (r *run) measure(phase string, count int, do func() error) (results.Sample, error) {
	if err := r.profile(phase); err != nil {
		return nil, err
	}
	ownBefore, othersBefore, err := r.usage()
	if err != nil {
		return nil, err
	}
	start := time.Now()
	if err := do(); err != nil {
		return nil, fmt.Errorf("%s: %w", phase, err)
	}
	seconds := time.Since(start).Seconds()
	own, others, err := r.usage()
	if err != nil {
		return nil, err
	}
	serverCPU := others.cpuSeconds - othersBefore.cpuSeconds
	sample := results.Sample{metricSeconds: seconds, metricCPU: own.cpuSeconds - ownBefore.cpuSeconds + serverCPU, metricPeak: own.peakMiB}
	if count > 0 {
		sample[metricRate] = float64(count) / seconds
	}
	if len(r.others()) > 0 {
		sample[metricServerCPU], sample[metricCore] = serverCPU, 100*serverCPU/seconds
		sample[metricPeak], sample[metricClientPeak] = others.peakMiB, own.peakMiB
	}
	r.outcome[phase] = append(r.outcome[phase], sample)
	return sample, r.profile("")
}

func (r *run) usage() (own, others usage, err error) {
	own, ownErr := usageOf(r.clients...)
	others, err = usageOf(r.others()...)
	return own, others, errors.Join(ownErr, err)
}

// profile starts the profiles of a phase or, with no phase, ends them.
func (r *run) profile(phase string) error {
	return errors.Join(r.server.Profile(r.profilePath(phase, "server")), r.profiler.Switch(r.profilePath(phase, "client")))
}

func (r *run) profilePath(phase, side string) string {
	if r.profiles == "" || phase == "" {
		return ""
	}
	return filepath.Join(r.profiles, r.String()+"."+phase+"."+side)
}

// start starts a server, with these properties if any, and logs in.
func (r *run) start(properties map[string]string) error {
	r.server.Properties = properties
	if err := r.server.Start(r.ctx, ""); err != nil {
		return err
	}
	return r.server.Login(r.ctx)
}

// startWithTable is start, and creates a table too.
func (r *run) startWithTable(properties map[string]string, tablets, connections int) (*peer.Table, error) {
	if err := r.start(properties); err != nil {
		return nil, err
	}
	return r.server.Create(r.ctx, "bench", tablets, connections)
}

// measureStart times the server from the start of its process until it is ready.
func (r *run) measureStart(count int) error {
	_, err := r.measure(phaseStart, count, func() error { return r.server.Start(r.ctx, r.profilePath(phaseStart, "server")) })
	if err != nil {
		return err
	}
	return r.server.Login(r.ctx)
}

// measureIdle makes no call to the server for a while.
func (r *run) measureIdle() (results.Sample, error) {
	return r.measure(phaseIdle, 0, func() error {
		time.Sleep(r.Idle)
		return nil
	})
}

// scan reads all of a table, and fails unless it holds the cells wanted.
func (r *run) scan(p peer.Peer, want cells.Digest) error {
	got, err := p.Scan(r.ctx)
	if err != nil {
		return err
	}
	return got.Check(want)
}

func addLatencies(sample results.Sample, milliseconds []float64) {
	sample[metricP50] = results.Percentile(milliseconds, 50)
	sample[metricP99] = results.Percentile(milliseconds, 99)
	sample[metricLongest] = results.Percentile(milliseconds, 100)
}
