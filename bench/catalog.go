package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"tabletd/bench/internal/results"
	"tabletd/cell"
	"tabletd/internal/cells"
	"tabletd/internal/services"
	"tabletd/internal/stress/rig"
	"tabletd/thrift/admin"
)

const (
	metricCommits     = "commits"
	metricRequests    = "other requests"
	metricBytesIn     = "bytes in"
	metricBytesOut    = "bytes out"
	metricWatchBytes  = "bytes of one watch"
	metricRecordBytes = "bytes of a tablet's record"

	// mostFiles is how many mincs each tablet does, with no majc.
	mostFiles = 10
	// etcdValueBytes is about the record of a tablet with several files.
	etcdValueBytes = 1024
)

// The phases of the catalog's trial, named for what their figures are divided by.
const (
	eachIdleSecond = "an idle second of one server"
	eachNewTablet  = "a new tablet"
	eachFirstMinc  = "a tablet's first minc"
	eachLastMinc   = "a tablet's tenth minc"
	eachMove       = "a move, with ten files"
	eachFailover   = "a tablet's failover, with ten files"
	eachLoneWrite  = "a write, on 1 connection"
	eachBusyWrite  = "a write, on 64 connections"
)

func catalogTraffic(s *sheet) {
	t := trial{Kind: "catalog", Variant: variantFile, Tablets: max(s.size(999), 2*rig.Size), Calls: s.size(1000), Idle: max(time.Duration(s.scale*float64(10*time.Second)), time.Second)}
	s.describe(fmt.Sprintf("Three servers and %d tablets, by etcd's own counters and history. Other requests are reads, checks of ownership among them, and writes that lost. "+
		"Bytes out includes the watches of all three servers.", t.Tablets),
		metricCommits, metricRequests, metricBytesIn, metricBytesOut, metricWatchBytes, metricRecordBytes)
	s.race(each(slowRuns, t)...)
	for _, phase := range []string{eachIdleSecond, eachNewTablet, eachFirstMinc, eachLastMinc, eachMove, eachFailover, eachLoneWrite, eachBusyWrite} {
		s.row(phase, t, phase)
	}
	empty, full := s.samples(t, eachNewTablet).Median(metricRecordBytes), s.samples(t, eachLastMinc).Median(metricRecordBytes)
	s.atMost(0, (full-empty)/mostFiles, "bytes", "growth of a record with each file")
}

func dialEtcd(ctx context.Context, e *services.Etcd) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Context: ctx, Endpoints: []string{e.Address}, Logger: zap.NewNop()})
}

// meter reads etcd's counters. Its own requests come between the phases.
type meter struct {
	*clusterRun
	etcd *clientv3.Client
}

const revisionMetric = "etcd_debugging_mvcc_current_revision"

var etcdCounters = map[string]string{
	metricCommits:  revisionMetric,
	metricRequests: "grpc_server_started_total",
	metricBytesIn:  "etcd_network_client_grpc_received_bytes_total",
	metricBytesOut: "etcd_network_client_grpc_sent_bytes_total",
}

// during records what do costs etcd, divided by the count that it returns.
func (m *meter) during(phase string, do func() (count float64, err error)) error {
	before, err := rig.Scrape(m.ctx, m.Etcd.Address)
	if err != nil {
		return err
	}
	count, err := do()
	if err != nil {
		return fmt.Errorf("%s: %w", phase, err)
	}
	after, err := rig.Scrape(m.ctx, m.Etcd.Address)
	if err != nil {
		return err
	}
	sample := results.Sample{}
	for metric, name := range etcdCounters {
		if after[name] == 0 {
			return fmt.Errorf("etcd has no metric %s", name)
		}
		sample[metric] = (after[name] - before[name]) / count
	}
	sample[metricRequests] -= sample[metricCommits]
	watched, err := m.historyBytes(int64(before[revisionMetric]), int64(after[revisionMetric]))
	if err != nil {
		return err
	}
	sample[metricWatchBytes] = float64(watched) / count
	tablets, err := m.Records(m.ctx, "tablet/")
	if len(tablets) == m.Tablets {
		for _, item := range tablets {
			sample[metricRecordBytes] += float64(len(item.Key)+len(item.Value)) / float64(len(tablets))
		}
	}
	m.outcome[phase] = results.Samples{sample}
	return err
}

// historyBytes is the size of the events after one revision, up to another.
func (m *meter) historyBytes(after, last int64) (size int, err error) {
	if after == last {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(m.ctx, rig.Patience)
	defer cancel()
	for reply := range m.etcd.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(after+1)) {
		if err := reply.Err(); err != nil {
			return 0, err
		}
		for _, event := range reply.Events {
			if after = event.Kv.ModRevision; after <= last {
				size += proto.Size(event)
			}
		}
		if after >= last {
			return size, nil
		}
	}
	return 0, fmt.Errorf("etcd's history ends at revision %d, before %d", after, last)
}

func runCatalog(r *run) error {
	return r.onCluster([]string{"table.compaction.major.ratio=1000"}, func(c *clusterRun) (err error) {
		m := &meter{clusterRun: c}
		if m.etcd, err = dialEtcd(c.ctx, c.Etcd); err != nil {
			return err
		}
		defer func() { _ = m.etcd.Close() }()
		return c.withTable(c.Servers[0], manyCallers, nil, nil, m.measureAll)
	})
}

func (m *meter) measureAll(t *cells.Table) error {
	root, splits, tablets := t.Clients[0], cells.Splits(m.Tablets), float64(m.Tablets)
	// touch writes one cell to each tablet.
	touch := func(ctx context.Context) error {
		var mutations []cell.Mutation
		for _, row := range append(splits, []byte("z")) {
			mutations = append(mutations, cell.Mutation{Row: row, Updates: []cell.Update{{Value: []byte("v")}}})
		}
		return root.Write(ctx, t.Name, mutations)
	}
	err := m.during(eachNewTablet, func() (float64, error) {
		if err := root.Proxy.AddSplits(m.ctx, root.Credential, t.Name, splits); err != nil {
			return 0, err
		}
		return tablets, cmp.Or(m.awaitBalance(t), touch(m.ctx))
	})
	if err != nil {
		return err
	}
	// From here on the manager must move nothing but a dead server's tablets.
	if err := root.Admin.UpdateConfig(m.ctx, root.Credential, &admin.ConfigScope{}, &admin.ConfigChange{ToSet: map[string]string{"manager.balance.interval": "0"}}); err != nil {
		return err
	}
	flush := func() (float64, error) {
		return tablets, root.Proxy.FlushTable(m.ctx, root.Credential, t.Name, nil, nil, true)
	}
	for file := 1; file <= mostFiles; file++ {
		phase := map[int]string{1: eachFirstMinc, mostFiles: eachLastMinc}[file]
		if err := cmp.Or(touch(m.ctx), m.during(cmp.Or(phase, "another minc"), flush)); err != nil {
			return err
		}
	}
	write := func(callers, calls int) func() (float64, error) {
		return func() (float64, error) {
			_, err := t.Write(m.ctx, cells.Feed{Set: cells.Set{Count: calls}, Workers: callers, Size: 1})
			return float64(calls), err
		}
	}
	for _, step := range []struct {
		phase string
		do    func() (float64, error)
	}{
		{eachIdleSecond, func() (float64, error) {
			time.Sleep(m.Idle)
			return m.Idle.Seconds() * rig.Size, nil
		}},
		{eachMove, func() (float64, error) { return m.moveSome(t) }},
		{eachFailover, func() (float64, error) {
			held, err := m.holdings(t)
			victim := m.Servers[1]
			victim.Kill()
			return float64(len(held[victim.Address])), errors.Join(err, rig.Await(m.ctx, "write after the failover", touch))
		}},
		{eachLoneWrite, write(1, m.Calls)},
		{eachBusyWrite, write(manyCallers, 10*m.Calls)},
	} {
		if err := m.during(step.phase, step.do); err != nil {
			return err
		}
	}
	return nil
}

// holdings returns the open tablets of each server.
func (m *meter) holdings(t *cells.Table) (map[string][]*admin.TabletInfo, error) {
	tablets, err := t.Clients[0].Admin.Tablets(m.ctx, t.Clients[0].Credential, t.Name)
	held := map[string][]*admin.TabletInfo{}
	for _, tablet := range tablets {
		if tablet.State == "open" {
			held[tablet.Server] = append(held[tablet.Server], tablet)
		}
	}
	return held, err
}

// awaitBalance asks seldom, since its own calls are counted.
func (m *meter) awaitBalance(t *cells.Table) error {
	return rig.Await(m.ctx, "see the tablets balanced", func(context.Context) error {
		time.Sleep(time.Second)
		held, err := m.holdings(t)
		for _, s := range m.Servers {
			if n := len(held[s.Address]); n < m.Tablets/rig.Size {
				err = errors.Join(err, fmt.Errorf("%s has %d", s.Name, n))
			}
		}
		return err
	})
}

// moveSome moves a tenth of the last server's tablets to the first.
func (m *meter) moveSome(t *cells.Table) (float64, error) {
	held, err := m.holdings(t)
	if err != nil {
		return 0, err
	}
	root, from := t.Clients[0], held[m.Servers[rig.Size-1].Address]
	from = from[:(len(from)+9)/10]
	for _, tablet := range from {
		if err := root.Admin.Move(m.ctx, root.Credential, t.Name, append(tablet.PrevEndRow, 0), m.Servers[0].Address, 0); err != nil {
			return 0, err
		}
	}
	return float64(len(from)), nil
}

func etcdPhase(call string, callers int) string { return fmt.Sprintf("%s, callers: %d", call, callers) }

func etcdRates(s *sheet) {
	t := trial{Kind: "etcd", Calls: s.size(1000)}
	s.describe(fmt.Sprintf("One etcd alone, with no watch. A commit is a conditional write of %d bytes, and a read is linearizable.", etcdValueBytes),
		metricRate, metricP50, metricP99)
	s.race(each(usualRuns, t)...)
	for _, call := range []string{"commit", "read"} {
		s.row(etcdPhase(call, 1), t, etcdPhase(call, 1))
		s.atLeast(0, s.row(etcdPhase(call, manyCallers), t, etcdPhase(call, manyCallers)).Median(metricRate), "a second", call+"s")
	}
}

func runEtcd(r *run) error {
	e, err := services.StartEtcd(r.ctx, r.dataDir)
	if err != nil {
		return err
	}
	defer e.Stop()
	client, err := dialEtcd(r.ctx, e)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	value, versions := string(make([]byte, etcdValueBytes)), make([]int64, manyCallers)
	call := func(write bool) func(int, []cell.Mutation) error {
		return func(caller int, _ []cell.Mutation) error {
			key := fmt.Sprint("bench/", caller)
			txn := client.Txn(r.ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", versions[caller]))
			if write {
				txn = txn.Then(clientv3.OpPut(key, value))
			} else {
				txn = txn.Then(clientv3.OpGet(key, clientv3.WithCountOnly()))
			}
			reply, err := txn.Commit()
			if err == nil && !reply.Succeeded {
				err = fmt.Errorf("wrong result: %s is not at revision %d", key, versions[caller])
			} else if err == nil && write {
				versions[caller] = reply.Header.Revision
			}
			return err
		}
	}
	for callers, calls := range map[int]int{1: r.Calls, manyCallers: 10 * r.Calls} {
		r.Writers = callers
		if err := cmp.Or(r.measureCalls(etcdPhase("commit", callers), calls, call(true)), r.measureCalls(etcdPhase("read", callers), calls, call(false))); err != nil {
			return err
		}
	}
	return nil
}
