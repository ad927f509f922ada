package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"tabletd/bench/internal/peer"
	"tabletd/bench/internal/results"
	"tabletd/internal/cells"
	"tabletd/internal/stress/rig"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

const (
	variantPrivate = "private"

	oneTablet = "table.split.threshold=1000G"
	copyRate  = "tserver.copy.rate.max"

	phaseMove  = "move"
	phasePlain = "plain transfer"

	metricMiBRate    = "MiB per second"
	metricSourcePeak = "source's peak MiB"
	metricTargetPeak = "target's peak MiB"
	metricKilledAt   = "% fetched at the kill"
	metricRefetched  = "% fetched on retry"

	fetchedBytes = "tabletd_copy_fetched_bytes_total"

	smallTabletCells, largeTabletCells = 1_200_000, 12_000_000
	// killShare of a copy is done when it is killed. It is slowed to take killedCopySeconds, so that the kill is on time.
	killShare         = 0.9
	killedCopySeconds = 3
)

var (
	tabletSizes = []string{"small", "large"}
	copySides   = []string{"the source is killed", "the target is killed"}
	anyRow      = []byte("0")
)

// onEachSize runs a trial once with a small tablet, and once with a large one.
func (s *sheet) onEachSize(kind string) (trials []trial) {
	for _, cells := range []int{smallTabletCells, largeTabletCells} {
		trials = append(trials, trial{Kind: kind, Variant: variantPrivate, Cells: s.size(cells), Rounds: cmp.Or(s.runs, usualRuns)})
		s.attempt(trials[len(trials)-1], 0)
	}
	return trials
}

func copySpeed(s *sheet) {
	trials := s.onEachSize("copy")
	s.describe(fmt.Sprintf("The whole move of an idle tablet of %d cells or %d, with the throttle off, between servers that have just started. "+
		"The plain transfer sends the same files over loopback, and syncs each.", trials[0].Cells, trials[1].Cells),
		metricMiBRate, metricSeconds, metricCPU, metricFiles, metricSourcePeak, metricTargetPeak)
	var moved []results.Samples
	for i, t := range trials {
		moved = append(moved, s.row(phaseMove+", "+tabletSizes[i], t, phaseMove))
		plain := s.row(phasePlain+", "+tabletSizes[i], t, phasePlain)
		// A small tablet's move is mostly its hand-over, which takes as long whatever the size.
		s.atLeast([]float64{0, 0.7}[i], ratio(moved[i], plain, metricMiBRate), results.Times, "rate against a plain transfer, "+tabletSizes[i])
	}
	for _, metric := range []string{metricSourcePeak, metricTargetPeak} {
		s.atMost(1.25, ratio(moved[1], moved[0], metric), results.Times, metric+" for ten times the cells")
	}
}

func copyRetry(s *sheet) {
	t := trial{Kind: "copy_retry", Variant: variantPrivate, Cells: s.size(ingestCells)}
	s.describe(fmt.Sprintf("A tablet of %d cells is moved. Once %g%% of its files' bytes have come, one side gets kill -9. It is started, and the move is made again.",
		t.Cells, 100*killShare), metricRefetched, metricKilledAt, metricFiles)
	s.race(each(slowRuns, t)...)
	for _, side := range copySides {
		s.atMost(15, s.row(side, t, side).Max(metricRefetched), "%", "fetched on retry: "+side)
	}
}

// withIdleTablet gives do a table of one tablet on the first server, whose files do not
// change. Its connections are to the third, which takes no part in the copies.
func (r *run) withIdleTablet(do func(*clusterRun, *cells.Table) error) error {
	return r.onCluster([]string{noBalancing, oneTablet, "table.compaction.major.ratio=1000", "table.file.max=1000"}, func(c *clusterRun) error {
		return c.withTable(c.Servers[2], connections, nil, map[string]*rig.Server{string(anyRow): c.Servers[0]}, func(t *cells.Table) error {
			set := cells.Set{Count: r.Cells}
			if _, err := t.Ingest(c.ctx, set, connections); err != nil {
				return err
			}
			return cmp.Or(do(c, t), c.want(t, set))
		})
	})
}

// filesOf returns the paths of the files that a table's tablet has on a server, and their size.
func (c *clusterRun) filesOf(t *cells.Table, owner *rig.Server) (paths []string, bytes int64, _ error) {
	l, err := c.Layout(c.ctx)
	if err != nil {
		return nil, 0, err
	}
	for _, ref := range l.Of(t.Name)[0].Files {
		if ref.Volume != l.Member(owner).Home() {
			return nil, 0, fmt.Errorf("%w: %s is not on %s", rig.ErrWrong, ref.Name, owner.Name)
		}
		paths, bytes = append(paths, filepath.Join(owner.DataDir(), ref.Name)), bytes+ref.Size
	}
	return paths, bytes, nil
}

func (c *clusterRun) throttle(root *thrift.Client, bytesPerSecond int64) error {
	return root.Admin.UpdateConfig(c.ctx, root.Credential, &admin.ConfigScope{}, &admin.ConfigChange{ToSet: map[string]string{copyRate: fmt.Sprint(bytesPerSecond)}})
}

func (c *clusterRun) move(t *cells.Table, to *rig.Server) error {
	root := t.Clients[0]
	return root.Admin.Move(c.ctx, root.Credential, t.Name, anyRow, to.Address, 0)
}

func runCopy(r *run) error {
	return r.withIdleTablet(func(c *clusterRun, t *cells.Table) error {
		if err := c.throttle(t.Clients[0], 0); err != nil {
			return err
		}
		for round := range r.Rounds {
			from, to := c.Servers[round%2], c.Servers[1-round%2]
			turns := []func() error{
				func() error { return c.measurePlain(t, from) },
				func() error { return c.measureMove(t, from, to) },
			}
			if round%2 == 1 {
				turns = []func() error{turns[1], func() error { return c.measurePlain(t, to) }}
			}
			for _, turn := range turns {
				if err := turn(); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// measureTransfer first lets the disk finish what went before.
func (c *clusterRun) measureTransfer(phase string, bytes int64, do func() error) (results.Sample, error) {
	if err := c.AwaitNoLeak(c.ctx); err != nil {
		return nil, err
	}
	syscall.Sync() //nolint:errcheck,nolintlint // it returns an error only on some systems
	if err := warmMemory(c.Dir, bytes); err != nil {
		return nil, err
	}
	sample, err := c.measure(phase, 0, do)
	if err == nil {
		sample[metricFiles] = float64(bytes) / peer.MiB
		sample[metricMiBRate] = sample[metricFiles] / sample[metricSeconds]
	}
	return sample, err
}

// warmMemory fills and frees as much of the cache as a transfer takes. In a virtual machine,
// memory that has been free for a while costs several times as much to touch.
func warmMemory(dir string, bytes int64) error {
	path, block := filepath.Join(dir, "warm"), make([]byte, peer.MiB)
	err := withFile(path, os.O_WRONLY|os.O_CREATE, func(file *os.File) (err error) {
		for left := bytes; left > 0 && err == nil; left -= peer.MiB {
			_, err = file.Write(block)
		}
		return err
	})
	return errors.Join(err, os.Remove(path))
}

// measureMove restarts both sides, so that their peaks are the copy's.
func (c *clusterRun) measureMove(t *cells.Table, from, to *rig.Server) error {
	for _, s := range []*rig.Server{to, from} {
		if err := s.Stop(c.ctx); err != nil {
			return err
		} else if err := s.Start(c.ctx); err != nil {
			return err
		}
	}
	if err := cmp.Or(c.AwaitWhole(c.ctx), from.Take(c.ctx, t.Name, anyRow)); err != nil {
		return err
	}
	_, bytes, err := c.filesOf(t, from)
	if err != nil {
		return err
	}
	sample, err := c.measureTransfer(phaseMove, bytes, func() error { return c.move(t, to) })
	if err != nil {
		return err
	}
	source, sourceErr := usageOf(from.Command.Process.Pid)
	target, targetErr := usageOf(to.Command.Process.Pid)
	sample[metricSourcePeak], sample[metricTargetPeak] = source.peakMiB, target.peakMiB
	metrics, err := to.Metrics(c.ctx)
	if err == nil && metrics[fetchedBytes] != float64(bytes) {
		err = fmt.Errorf("%w: the target fetched %.0f bytes of %d", rig.ErrWrong, metrics[fetchedBytes], bytes)
	}
	return errors.Join(sourceErr, targetErr, err)
}

func (c *clusterRun) measurePlain(t *cells.Table, owner *rig.Server) error {
	paths, bytes, err := c.filesOf(t, owner)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(c.Dir, "plain")
	if err != nil {
		return err
	}
	_, err = c.measureTransfer(phasePlain, bytes, func() error { return transferPlainly(c.ctx, paths, dir) })
	return errors.Join(err, os.RemoveAll(dir))
}

// transferPlainly copies files into a directory through one connection on loopback. The
// kernel moves their bytes, by sendfile and splice, and nothing is checksummed.
func transferPlainly(ctx context.Context, paths []string, dir string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	out, err := new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	if err != nil {
		return err
	}
	var sender errgroup.Group
	sender.Go(func() (err error) {
		for i := 0; i < len(paths) && err == nil; i++ {
			err = withFile(paths[i], os.O_RDONLY, func(file *os.File) error {
				_, err := io.Copy(out, file)
				return err
			})
		}
		return errors.Join(err, out.Close())
	})
	in, err := listener.Accept()
	if err != nil {
		return err
	}
	for i := 0; i < len(paths) && err == nil; i++ {
		err = withFile(filepath.Join(dir, filepath.Base(paths[i])), os.O_WRONLY|os.O_CREATE, func(file *os.File) error {
			info, err := os.Stat(paths[i])
			if err == nil {
				_, err = io.CopyN(file, in, info.Size())
			}
			return errors.Join(err, file.Sync())
		})
	}
	return errors.Join(err, in.Close(), sender.Wait(), withFile(dir, os.O_RDONLY, (*os.File).Sync))
}

func withFile(path string, flag int, use func(*os.File) error) error {
	file, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

func runCopyRetry(r *run) error {
	return r.withIdleTablet(func(c *clusterRun, t *cells.Table) error {
		for i, side := range copySides {
			from, to := c.Servers[i], c.Servers[1-i]
			if err := c.killAndRetry(t, from, to, []*rig.Server{from, to}[i], side); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *clusterRun) killAndRetry(t *cells.Table, from, to, victim *rig.Server, phase string) error {
	_, bytes, err := c.filesOf(t, from)
	if err != nil {
		return err
	}
	if err := cmp.Or(c.AwaitNoLeak(c.ctx), c.throttle(t.Clients[0], bytes/killedCopySeconds)); err != nil {
		return err
	}
	fetched := func() (float64, error) {
		metrics, err := to.Metrics(c.ctx)
		return metrics[fetchedBytes] / float64(bytes), err
	}
	before, err := fetched()
	moving, ended := context.WithCancelCause(c.ctx)
	go func() { ended(c.move(t, to)) }()
	atKill := before
	for ; err == nil && atKill-before < killShare; atKill, err = fetched() {
		if time.Sleep(5 * time.Millisecond); moving.Err() != nil {
			return fmt.Errorf("the move ended before the kill (%w): raise -scale", context.Cause(moving))
		}
	}
	if err != nil {
		return err
	}
	victim.Kill()
	if err := cmp.Or(victim.Start(c.ctx), c.AwaitWhole(c.ctx)); err != nil {
		return err
	}
	<-moving.Done()
	if err := to.Take(c.ctx, t.Name, anyRow); err != nil {
		return err
	}
	again, err := fetched()
	if victim != to { // whose counter has begun anew
		again -= atKill
	}
	c.outcome[phase] = results.Samples{{metricRefetched: 100 * again, metricKilledAt: 100 * (atKill - before), metricFiles: float64(bytes) / peer.MiB}}
	return err
}
