package stress

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/internal/stress/rig"
	"tabletd/thrift"
)

const (
	// An outage lasts up to this long, so that some end within the lease and some after it.
	maxOutage = soakLease * 3 / 2
	// failedShare of requests get a 5xx reply, until at least minFailed have.
	failedShare = 0.3
	minFailed   = 10
	// probeLead lets stale calls reach a server before it can learn that it was replaced.
	probeLead = 50 * time.Millisecond
)

// faultKind inflicts a fault on a server, and then lifts it.
type faultKind struct {
	name    string
	needsS3 bool
	// victim is a server of this role.
	victim  role
	inflict func(s *clusterSoak, b blow, victim *rig.Server) error
}

type role int

const (
	anyServer role = iota
	theManager
	notTheManager
)

var faultKinds = []faultKind{
	{"kill", false, notTheManager, (*clusterSoak).kill},
	{"kill-manager", false, theManager, (*clusterSoak).kill},
	{"kill-two", false, anyServer, (*clusterSoak).killTwo},
	{"pause", false, anyServer, (*clusterSoak).pauseServer},
	{"cut-etcd", false, anyServer, (*clusterSoak).cutEtcd},
	{"restart-etcd", false, anyServer, (*clusterSoak).restartEtcd},
	{"cut-store", true, anyServer, (*clusterSoak).cutStore},
	{"store-5xx", true, anyServer, (*clusterSoak).failStore},
}

// FaultNames lists the kinds of fault that a cluster's soak has.
func FaultNames(s3 bool) (names []string) {
	for _, kind := range faultKinds {
		if s3 || !kind.needsS3 {
			names = append(names, kind.name)
		}
	}
	return names
}

// blow is one fault of a schedule.
type blow struct {
	kind faultKind
	// calm comes before it.
	calm time.Duration
	// pick chooses among servers, and share, from 0 to 1, among times.
	pick  uint64
	share float64
}

func (b blow) upTo(d time.Duration) time.Duration { return time.Duration(b.share * float64(d)) }

func (b blow) oneOf(servers []*rig.Server) *rig.Server { return servers[b.pick%uint64(len(servers))] }

func drawSchedule(r *rand.Rand, faults int, s3 bool) (schedule []blow) {
	for len(schedule) < faults {
		for _, i := range r.Perm(len(faultKinds)) {
			if s3 || !faultKinds[i].needsS3 {
				schedule = append(schedule, blow{faultKinds[i], time.Duration(r.Int64N(int64(maxCalm))), r.Uint64(), r.Float64()})
			}
		}
	}
	return schedule[:max(faults, 0)]
}

// inflict first sees to it that the victim has something to lose in each table.
func (s *clusterSoak) inflict(b blow, number int) error {
	manager, err := s.cluster.Servers[0].Manager(s.ctx)
	if err != nil {
		return err
	}
	victim := b.oneOf([][]*rig.Server{anyServer: s.cluster.Servers, theManager: {manager}, notTheManager: s.cluster.Others(manager)}[b.kind.victim])
	for _, table := range Tables {
		if err := victim.Take(s.ctx, table, s.workload.RegisterRow(number%Registers)); err != nil {
			return err
		}
	}
	if err := victim.Await(s.ctx, "write", s.user.Advance); err != nil {
		return err
	}
	report(s.Progress, s.began, fmt.Sprintf("%s  fault %d: %s, %s", time.Now().Format(timeOfDay), number, b.kind.name, victim.Name))
	s.summary.Faults[b.kind.name]++
	return b.kind.inflict(s, b, victim)
}

// awaitFailover waits until a server's run has ended, and its tablets have been written
// elsewhere. Those on a private disk wait for it, unless it had yet to open them.
func (s *clusterSoak) awaitFailover(victim, survivor *rig.Server) error {
	if err := s.cluster.AwaitEviction(s.ctx, victim); err != nil {
		return err
	} else if s.Private {
		pause(s.ctx, handBackTime)
		return nil
	}
	return survivor.Await(s.ctx, "write after the failover", s.user.Advance)
}

// kill restarts the victim after the failover or, one time in three, while its old run still has a lease.
func (s *clusterSoak) kill(b blow, victim *rig.Server) error {
	if victim.Kill(); b.share > 1.0/3 {
		if err := s.awaitFailover(victim, b.oneOf(s.cluster.Others(victim))); err != nil {
			return err
		}
	}
	return s.restart(victim)
}

// killTwo kills a second server about when it is recovering the first one's tablets.
func (s *clusterSoak) killTwo(b blow, first *rig.Server) error {
	first.Kill()
	if err := s.cluster.AwaitEviction(s.ctx, first); err != nil {
		return err
	}
	pause(s.ctx, b.upTo(100*time.Millisecond))
	second := b.oneOf(s.cluster.Others(first))
	second.Kill()
	return s.restart(first, second)
}

func (s *clusterSoak) pauseServer(b blow, victim *rig.Server) error {
	return s.strand(b, victim, victim.Pause, victim.Resume)
}

func (s *clusterSoak) cutEtcd(b blow, victim *rig.Server) error {
	return s.strand(b, victim, victim.EtcdLink.Cut, victim.EtcdLink.Mend)
}

// strand isolates a server until it has been replaced, and then calls it. A call
// made any earlier could rightly be answered from what the server knew.
func (s *clusterSoak) strand(b blow, victim *rig.Server, isolate, release func()) error {
	return Strand(s.ctx, victim, s.prober, isolate, release, func(calls int) error {
		s.summary.StaleCalls += calls
		return s.awaitFailover(victim, b.oneOf(s.cluster.Others(victim)))
	})
}

// Strand isolates a server until meanwhile returns, sends it a user's stale calls on
// connections that it had accepted before, releases it, and waits for the answers. Those
// may be errors; [Workload.Verify] judges the others.
func Strand(ctx context.Context, victim *rig.Server, user *User, isolate, release func(), meanwhile func(calls int) error) error {
	clients := make([]*thrift.Client, len(user.StaleCalls()))
	for i := range clients {
		err := rig.Await(ctx, "connect to "+victim.Name, func(ctx context.Context) (err error) {
			clients[i], err = victim.Dial(ctx)
			return err
		})
		if err != nil {
			return err
		}
		defer func() { _ = clients[i].Close() }() // its call has ended
	}
	isolate()
	calls := user.StaleCalls()
	if err := meanwhile(len(calls)); err != nil {
		release()
		return err
	}
	var answers errgroup.Group
	for i, call := range calls {
		answers.Go(func() error { return inexcusable(call(ctx, clients[i])) })
	}
	pause(ctx, probeLead)
	release()
	return answers.Wait()
}

// inexcusable returns the error of a call made with all its patience, if no fault can explain it.
func inexcusable(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("a call had no answer for %v: %w", rig.Patience, err)
	} else if errors.Is(err, rig.ErrWrong) {
		return err
	}
	return nil
}

func (s *clusterSoak) restartEtcd(b blow, _ *rig.Server) error {
	s.cluster.Etcd.Stop()
	pause(s.ctx, b.upTo(maxOutage))
	return s.cluster.Etcd.Restart(s.ctx)
}

// cutStore ends one time in three with the victim's death. The requests that it
// had sent then reach the store after its log has been fenced.
func (s *clusterSoak) cutStore(b blow, victim *rig.Server) error {
	victim.StoreLink.Cut()
	defer victim.StoreLink.Mend()
	if b.share > 1.0/3 {
		pause(s.ctx, b.upTo(maxOutage))
		return nil
	}
	pause(s.ctx, b.upTo(soakLease))
	victim.Kill()
	if err := s.awaitFailover(victim, b.oneOf(s.cluster.Others(victim))); err != nil {
		return err
	}
	victim.StoreLink.Mend()
	return s.restart(victim)
}

// failStore spoils requests of all servers. One time in three they also have to recover the victim's tablets.
func (s *clusterSoak) failStore(b blow, victim *rig.Server) error {
	failed := func() (n int) {
		for _, server := range s.cluster.Servers {
			n += server.StoreLink.Failed()
		}
		return n
	}
	before := failed()
	for i, server := range s.cluster.Servers {
		server.StoreLink.Fail(failedShare, b.pick+uint64(i))
		defer server.StoreLink.Fail(0, 0)
	}
	err := rig.Await(s.ctx, "have requests fail", func(context.Context) error {
		if n := failed() - before; n < minFailed {
			return fmt.Errorf("%d have", n)
		}
		return nil
	})
	if err != nil || b.share > 1.0/3 {
		pause(s.ctx, b.upTo(maxOutage))
		return err
	}
	victim.Kill()
	if err := s.awaitFailover(victim, b.oneOf(s.cluster.Others(victim))); err != nil {
		return err
	}
	victim.StoreLink.Fail(0, 0)
	return s.restart(victim)
}
