package stress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"tabletd/internal/services"
	"tabletd/internal/stress/rig"
	"tabletd/internal/tserver"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

const (
	// soakLease is the shortest that etcd grants.
	soakLease = 2 * time.Second
	// The clients rest for a verification after this many faults.
	faultsPerRound = 25
	maxCalm        = time.Second
	// timeOfDay is for finding a moment in the servers' logs.
	timeOfDay = "15:04:05.000"
)

// clusterSettings make memory fill, log segments turn over and tablets split between faults.
var clusterSettings = []string{
	fmt.Sprint("instance.lease.time=", soakLease), "manager.balance.interval=1s",
	"tserver.memory.maps.max=512K", "tserver.wal.max.size=128K", "table.split.threshold=4M",
}

// ClusterOptions configures [SoakCluster].
type ClusterOptions struct {
	// Program is a tabletd executable, and Env its environment.
	Program string
	Env     []string
	// Dir is an empty directory, for all the data and logs.
	Dir string
	// S3 keeps files and logs in Store, or else in a SeaweedFS of the soak's own.
	// Without it they are in a directory that the servers share.
	S3    bool
	Store *services.S3
	// Private, in place of those, gives each server a disk of its own. Tablets then have
	// standbys, and are moved all the time.
	Private bool
	// Faults is how many to inflict. No kind comes again until all have come.
	Faults int
	// Seed fixes the cells and the schedule. Timing differs from run to run.
	Seed     uint64
	Progress io.Writer
}

// ClusterSummary says what a cluster's soak did.
type ClusterSummary struct {
	Seed   uint64         `json:"seed,string"`
	Faults map[string]int `json:"faults"`
	Findings
	// Operations counts the flushes, splits and so on that succeeded.
	Operations map[string]int `json:"operations"`
	// StaleCalls went to a server after its tablets had been written elsewhere.
	StaleCalls int `json:"staleCalls"`
	// FailedCalls were all explained by a fault, or by one of the Accidents: a
	// lease that ended with no fault in force, as it can on a busy machine.
	FailedCalls   int           `json:"failedCalls"`
	Accidents     int           `json:"accidents"`
	Verifications int           `json:"verifications"`
	Took          time.Duration `json:"-"`
}

func (s ClusterSummary) String() string {
	list := func(counts map[string]int) string {
		var items []string
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			items = append(items, fmt.Sprint(counts[name], " ", name))
		}
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf(`seed          %d
faults        %s
operations    %s
cells         %d acknowledged, and %d in doubt, of which %d landed
additions     %d acknowledged, and %d in doubt
registers     %d reads; %d swaps accepted, %d rejected and %d in doubt
stale calls   %d
failed calls  %d
accidents     %d leases ended with no fault in force
verified      %d times
time          %v`,
		s.Seed, list(s.Faults), list(s.Operations), s.Cells, s.CellsInDoubt, s.Landed, s.Additions, s.AdditionsInDoubt,
		s.Reads, s.SwapsAccepted, s.SwapsRejected, s.SwapsInDoubt, s.StaleCalls, s.FailedCalls, s.Accidents,
		s.Verifications, s.Took.Round(time.Second))
}

// clusterSoak is a run. Its fields belong to the goroutine of SoakCluster, but for those that say otherwise.
type clusterSoak struct {
	ClusterOptions
	// ctx ends with the first failure.
	ctx     context.Context
	fail    context.CancelCauseFunc
	began   time.Time
	random  *rand.Rand
	cluster *rig.Cluster
	summary ClusterSummary

	workload *Workload
	// user is the soak's own, and prober makes the stale calls.
	user, prober *User
	clients      []*client
	operator     *operator

	// phase rises at the start and end of each calm, when no fault is in force and
	// the cluster has recovered. It is odd in a calm.
	phase       atomic.Int64
	failedCalls atomic.Int64
	// unexplained is the first call that began and failed within this calm.
	unexplained atomic.Pointer[error]
}

// SoakCluster runs a [Workload] on three servers while it inflicts faults. It fails on a
// wrong result, an error between faults, a cluster that does not recover, or a leak.
func SoakCluster(ctx context.Context, o ClusterOptions) (ClusterSummary, error) {
	if err := wantEmpty(o.Dir); err != nil {
		return ClusterSummary{}, err
	}
	s := &clusterSoak{ClusterOptions: o, began: time.Now(), random: rand.New(rand.NewPCG(o.Seed, 0)), workload: NewWorkload(o.Seed)}
	s.summary = ClusterSummary{Seed: o.Seed, Faults: map[string]int{}, Operations: map[string]int{}}
	s.ctx, s.fail = context.WithCancelCause(ctx)
	defer s.fail(nil)
	if err := s.run(); err != nil {
		s.fail(err)
	}
	s.summary.FailedCalls, s.summary.Took = int(s.failedCalls.Load()), time.Since(s.began)
	if err := context.Cause(s.ctx); err != nil {
		return s.summary, fmt.Errorf("seed %d: %w", o.Seed, err)
	}
	return s.summary, nil
}

func (s *clusterSoak) run() (err error) {
	o := rig.Options{Program: s.Program, Env: s.Env, Dir: s.Dir, Breakable: true, Properties: clusterSettings, Fail: s.fail}
	if s.Private {
		o.Private, o.Properties = true, slices.Concat(clusterSettings, privateSettings)
	} else if s.S3 {
		if o.Store = s.Store; o.Store == nil {
			if o.Store, err = services.StartS3(s.ctx, filepath.Join(s.Dir, "s3")); err != nil {
				return err
			}
			defer o.Store.Stop()
		}
	}
	if s.cluster, err = rig.Start(s.ctx, o); err != nil {
		return err
	}
	defer s.cluster.Close()
	if err := s.cluster.Servers[0].Await(s.ctx, "create the tables", s.workload.Create); err != nil {
		return err
	}
	if s.Private {
		if err := s.cluster.Servers[0].Await(s.ctx, "ask for standbys", askForStandbys); err != nil {
			return err
		}
	}
	s.user, s.prober = s.workload.NewUser(), s.workload.NewUser()
	s.addClients()
	schedule := drawSchedule(s.random, s.Faults, s.S3)
	for first := 0; first < len(schedule); first += faultsPerRound {
		if err := s.round(schedule[first:min(first+faultsPerRound, len(schedule))], first); err != nil {
			return err
		}
	}
	return s.finish()
}

// round inflicts faults while the clients work, and then verifies the tables.
func (s *clusterSoak) round(blows []blow, done int) error {
	stopClients := s.startClients()
	defer stopClients()
	for i, b := range blows {
		err := s.calm(func() error {
			pause(s.ctx, b.calm)
			return nil
		})
		if err == nil {
			err = s.inflict(b, done+i+1)
		}
		if err != nil {
			s.fail(fmt.Errorf("fault %d (%s): %w", done+i+1, b.kind.name, err))
			return err
		}
	}
	if err := s.calm(s.operator.awaitEach); err != nil {
		s.fail(err)
		return err
	}
	stopClients()
	maps.Copy(s.summary.Operations, s.operator.counts())
	return s.verify()
}

// calm waits until the cluster has recovered, and requires that no call fails during rest.
func (s *clusterSoak) calm(rest func() error) error {
	before, err := s.cluster.Runs(s.ctx)
	for recovered := false; !recovered; {
		if err != nil {
			return err
		}
		if err := s.awaitRecovery(); err != nil {
			return err
		}
		earlier := before
		before, err = s.cluster.Runs(s.ctx)
		recovered = err == nil && maps.Equal(earlier, before)
	}
	s.unexplained.Store(nil)
	s.phase.Add(1)
	err = rest()
	s.phase.Add(1)
	failure := s.unexplained.Load()
	if err != nil || failure == nil {
		return err
	}
	if err := s.awaitRecovery(); err != nil {
		return err
	}
	after, err := s.cluster.Runs(s.ctx)
	if err == nil && maps.Equal(before, after) {
		return fmt.Errorf("with no fault in force: %w", *failure)
	}
	s.summary.Accidents++
	return err
}

// awaitRecovery waits until every server is up and serves, and no tablet is in trouble.
func (s *clusterSoak) awaitRecovery() error {
	if err := s.cluster.AwaitWhole(s.ctx); err != nil {
		return err
	}
	for _, server := range s.cluster.Servers {
		if err := server.Await(s.ctx, "write", s.user.Advance); err != nil {
			return err
		}
	}
	return s.cluster.Servers[0].Await(s.ctx, "see every tablet open", allOpen)
}

func allOpen(ctx context.Context, c *thrift.Client) error {
	for _, table := range Tables {
		tablets, err := c.Admin.Tablets(ctx, c.Credential, table)
		if err != nil {
			return err
		}
		for _, t := range tablets {
			if t.State != tserver.StateOpen || t.Failure != nil {
				return fmt.Errorf("tablet %x of table %s is %s at %s (failure: %v)", t.ID, table, t.State, t.Server, t.Failure)
			}
		}
	}
	return nil
}

func (s *clusterSoak) verify() error {
	if err := s.cluster.FindCrash(); err != nil {
		return err
	}
	server := s.cluster.Servers[s.summary.Verifications%rig.Size]
	s.summary.Verifications++
	err := server.Await(s.ctx, "verify", func(ctx context.Context, c *thrift.Client) (err error) {
		s.summary.Findings, err = s.workload.Verify(ctx, c)
		return err
	})
	if err == nil {
		report(s.Progress, s.began, fmt.Sprintf("verified %d cells, %d additions and %d swaps", s.summary.Cells, s.summary.Additions, s.summary.SwapsAccepted))
	}
	return err
}

// finish looks for leaks, and shows that what the cleaner left is enough: servers
// that have nothing open or cached read it all again.
func (s *clusterSoak) finish() error {
	err := s.cluster.Servers[0].Await(s.ctx, "flush", func(ctx context.Context, c *thrift.Client) (err error) {
		for _, table := range Tables {
			err = errors.Join(err, c.Admin.Flush(ctx, c.Credential, table, &admin.TabletOptions{}))
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := s.cluster.AwaitNoLeak(s.ctx); err != nil {
		return err
	}
	for _, server := range s.cluster.Servers {
		server.Kill()
	}
	if err := s.restart(s.cluster.Servers...); err != nil {
		return err
	}
	return s.verify()
}

func (s *clusterSoak) restart(servers ...*rig.Server) error {
	for _, server := range servers {
		if err := server.Launch(); err != nil {
			return err
		}
	}
	for _, server := range servers {
		if err := server.AwaitReady(s.ctx); err != nil {
			return err
		}
	}
	return nil
}
