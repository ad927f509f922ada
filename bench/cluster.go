package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"tabletd/bench/internal/results"
	"tabletd/cell"
	"tabletd/internal/cells"
	"tabletd/internal/services"
	"tabletd/internal/stress/rig"
	"tabletd/thrift/proxy"
)

const (
	variantS3   = "s3"
	variantFile = "file"

	noBalancing = "manager.balance.interval=0"

	metricLease     = "lease ended s"
	metricUnflushed = "unflushed MiB"
	metricLogMiB    = "log MiB"

	// A server that is killed has this many tablets.
	victimTablets = 4
	manyCallers   = 64
)

var (
	volumeVariants = []string{variantFile, variantS3}
	routes         = []string{"direct", "forwarded"}
	victims        = []string{"a server", "the manager"}
)

// clusterRun is a run with three servers.
type clusterRun struct {
	*run
	*rig.Cluster
	tables int
}

// onCluster runs do on a new cluster, whose volume the trial's variant names.
func (r *run) onCluster(properties []string, do func(*clusterRun) error) (err error) {
	ctx, fail := context.WithCancelCause(r.ctx)
	defer fail(nil)
	r.ctx = ctx
	o := rig.Options{Program: r.server.Binary, Env: os.Environ(), Dir: r.dataDir, Private: r.Variant == variantPrivate, Properties: properties, Fail: fail}
	if r.Variant == variantS3 {
		if o.Store, err = services.StartS3(ctx, filepath.Join(r.dataDir, "s3")); err != nil {
			return err
		}
		defer o.Store.Stop()
	}
	c := &clusterRun{run: r}
	if c.Cluster, err = rig.Start(ctx, o); err != nil {
		return err
	}
	defer c.Close()
	r.others = func() (pids []int) {
		for _, s := range c.Servers {
			pids = append(pids, s.Command.Process.Pid)
		}
		return pids
	}
	if err = errors.Join(do(c), context.Cause(ctx)); err != nil {
		for _, s := range c.Servers {
			log, _ := os.ReadFile(s.LogFile())
			err = fmt.Errorf("%w\nThe log of %s ends:\n%s", err, s.Name, log[max(len(log)-2<<10, 0):])
		}
	}
	return err
}

// withTable gives do a new table, through one server. place says where the tablet that holds each row goes.
func (c *clusterRun) withTable(through *rig.Server, connections int, splits [][]byte, place map[string]*rig.Server, do func(*cells.Table) error) error {
	c.tables++
	t, hangUp, err := c.open(through, fmt.Sprint("bench", c.tables), connections)
	if err != nil {
		return err
	}
	defer hangUp()
	root := t.Clients[0]
	if err := root.Proxy.CreateTable(c.ctx, root.Credential, t.Name, true, proxy.TimeType_MILLIS); err != nil {
		return err
	}
	if err := root.Proxy.AddSplits(c.ctx, root.Credential, t.Name, append([][]byte{}, splits...)); err != nil {
		return err
	}
	for row, s := range place {
		if err := s.Take(c.ctx, t.Name, []byte(row)); err != nil {
			return err
		}
	}
	if err := do(t); err != nil {
		return err
	}
	return root.Proxy.DeleteTable(c.ctx, root.Credential, t.Name)
}

func (c *clusterRun) open(s *rig.Server, table string, connections int) (t *cells.Table, hangUp func(), err error) {
	t = &cells.Table{Name: table}
	hangUp = func() {
		for _, client := range t.Clients {
			_ = client.Close() // no call is under way
		}
	}
	for range connections {
		client, err := s.Dial(c.ctx)
		if err != nil {
			hangUp()
			return nil, nil, err
		}
		t.Clients = append(t.Clients, client)
	}
	return t, hangUp, nil
}

func (c *clusterRun) want(t *cells.Table, set cells.Set) error {
	got, err := t.Scan(c.ctx)
	if err != nil {
		return err
	}
	return got.Check(set.Digest())
}

// onEachVolume runs a trial once on each kind. Its rounds take the place of runs.
func (s *sheet) onEachVolume(t trial) (trials []trial) {
	t.Rounds = cmp.Or(s.runs, usualRuns)
	for _, t.Variant = range volumeVariants {
		s.attempt(t, 0)
		trials = append(trials, t)
	}
	return trials
}

func failover(s *sheet) {
	t := trial{Kind: "failover", Cells: s.size(800_000)}
	s.describe(fmt.Sprintf("Default settings. From kill -9 of a server with %d unflushed cells in %d tablets, until another has acknowledged a write to each and read from each.",
		t.Cells, victimTablets), metricSeconds, metricLease, metricUnflushed, metricLogMiB)
	for _, t := range s.onEachVolume(t) {
		for _, victim := range victims {
			name := t.Variant + ", " + victim
			s.atMost(10, s.row(name, t, victim).Max(metricSeconds), "s", "slowest failover: "+name)
		}
	}
}

func runFailover(r *run) error {
	return r.onCluster(nil, func(c *clusterRun) error {
		for round := range r.Rounds * len(victims) {
			victim, err := c.Servers[0].Manager(c.ctx)
			if err != nil {
				return err
			}
			if round%2 == 0 {
				victim = c.Others(victim)[0]
			}
			if err := c.failOver(victim, victims[round%2]); err != nil {
				return err
			}
		}
		return nil
	})
}

// failOver puts all the cells in the victim's tablets. The others get as many empty
// ones, which leaves the manager nothing to balance.
func (c *clusterRun) failOver(victim *rig.Server, phase string) error {
	set, others := cells.Set{Count: c.Cells, Prefixed: true}, c.Others(victim)
	prefix := string(cells.NewGenerator(set, 1).Batch(0)[0].Row[:16])
	var splits [][]byte
	place := map[string]*rig.Server{}
	for i := range rig.Size * victimTablets {
		end, owner := prefix+"z"+string(rune('a'+i)), others[i%len(others)]
		if i < victimTablets-1 {
			end = prefix + string(cells.Splits(victimTablets)[i])
		}
		if i < victimTablets {
			owner = victim
		}
		splits, place[end] = append(splits, []byte(end)), owner
	}
	return c.withTable(others[0], 1, splits[:len(splits)-1], place, func(t *cells.Table) error {
		sample, err := c.fill(victim, t.Name, set)
		if err != nil {
			return err
		}
		killed := time.Now()
		victim.Kill()
		if err := c.AwaitEviction(c.ctx, victim); err != nil {
			return err
		}
		sample[metricLease] = time.Since(killed).Seconds()
		more := cells.Set{First: set.Count, Count: cells.PerBatch, Prefixed: true}
		err = rig.Await(c.ctx, "write and read after the failover", func(ctx context.Context) error {
			if _, err := t.Write(ctx, cells.Feed{Set: more, Workers: 1}); err != nil { // a repeat has the same keys
				return err
			}
			got, err := t.Lookup(ctx, more, 1)
			if err == nil && got != more.Digest() {
				return rig.ErrWrong
			}
			return err
		})
		if err != nil {
			return err
		}
		sample[metricSeconds] = time.Since(killed).Seconds()
		c.outcome[phase] = append(c.outcome[phase], sample)
		set.Count += more.Count
		if err := cmp.Or(c.want(t, set), victim.Start(c.ctx)); err != nil {
			return err
		}
		return c.AwaitWhole(c.ctx)
	})
}

// fill writes a set through a server, with no flush, and says what the server then has to lose.
func (c *clusterRun) fill(s *rig.Server, table string, set cells.Set) (results.Sample, error) {
	t, hangUp, err := c.open(s, table, connections)
	if err != nil {
		return nil, err
	}
	defer hangUp()
	if _, err := t.Write(c.ctx, cells.Feed{Set: set, Workers: connections}); err != nil {
		return nil, err
	}
	servers, err := t.Clients[0].Admin.Servers(c.ctx, t.Clients[0].Credential)
	for _, info := range servers {
		if info.Address == s.Address {
			return results.Sample{metricUnflushed: float64(info.MemoryUsedBytes) / (1 << 20), metricLogMiB: float64(info.LogBytes) / (1 << 20)}, nil
		}
	}
	return nil, errors.Join(err, fmt.Errorf("%s is not among the servers", s.Name))
}

func (s *sheet) forwardingTrial() trial {
	return trial{Kind: "forwarding", Cells: s.size(1_500_000), Calls: s.size(500)}
}

func forwarding(s *sheet) {
	t := s.forwardingTrial()
	s.describe(fmt.Sprintf("%d cells into one tablet, in batches of %d on %d connections, final flush included. They go to the tablet's server, or to another, in turns.",
		t.Cells, cells.PerBatch, connections), metricRate, metricServerCPU, metricP50, metricP99)
	var direct []results.Samples
	for _, t := range s.onEachVolume(t) {
		base := s.row(t.Variant+", "+routes[0], t, routes[0])
		s.atLeast(0.6, ratio(s.row(t.Variant+", "+routes[1], t, routes[1]), base, metricRate), results.Times, "forwarded against direct: "+t.Variant)
		direct = append(direct, base)
	}
	s.atLeast(0, ratio(direct[1], direct[0], metricRate), results.Times, "direct on s3 against file")
}

func commitPhase(route string, callers int) string {
	return fmt.Sprintf("%s, connections: %d", route, callers)
}

func clusterCommit(s *sheet) {
	s.describe("One synced cell a call, into one tablet.", metricRate, metricP50, metricP99)
	for _, t := range s.onEachVolume(s.forwardingTrial()) {
		for _, callers := range []int{1, manyCallers} {
			for _, route := range routes {
				s.row(t.Variant+", "+commitPhase(route, callers), t, commitPhase(route, callers))
			}
		}
		s.atMost(0, s.samples(t, commitPhase(routes[0], 1)).Median(metricP50), "ms", "median direct commit: "+t.Variant)
	}
}

func runForwarding(r *run) error {
	return r.onCluster([]string{noBalancing}, func(c *clusterRun) error {
		onFirst := map[string]*rig.Server{"": c.Servers[0]}
		for round := range r.Rounds {
			for i := range routes {
				route := (i + round) % len(routes) // and the number of the server that is called
				err := c.withTable(c.Servers[route], connections, nil, onFirst, func(t *cells.Table) error { return c.ingest(t, routes[route]) })
				for callers, calls := range map[int]int{1: r.Calls, manyCallers: 10 * r.Calls} {
					if err == nil {
						err = c.withTable(c.Servers[route], callers, nil, onFirst, func(t *cells.Table) error {
							return c.commit(t, commitPhase(routes[route], callers), calls)
						})
					}
				}
				if err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (c *clusterRun) ingest(t *cells.Table, phase string) error {
	set := cells.Set{Count: c.Cells}
	var log cells.Log
	sample, err := c.measure(phase, set.Count, func() (err error) {
		log, err = t.Ingest(c.ctx, set, connections)
		return err
	})
	if err != nil {
		return err
	}
	addLatencies(sample, log.Milliseconds())
	return c.want(t, set)
}

func (c *clusterRun) commit(t *cells.Table, phase string, calls int) error {
	c.Writers = len(t.Clients)
	err := c.measureCalls(phase, calls, func(worker int, batch []cell.Mutation) error {
		return t.Clients[worker].Write(c.ctx, t.Name, batch)
	})
	if err != nil {
		return err
	}
	return c.want(t, cells.Set{Count: calls})
}
