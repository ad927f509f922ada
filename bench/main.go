// Command bench measures tabletd against its goals, and beside other stores.
// docs/performance.md gives the method.
//
// Invariants:
//   - Every run has a process, a server and a directory of its own, and runs alone.
//   - A run that reads back anything but what it wrote fails, and gives no figure.
//   - The report goes to standard output, and progress to standard error.
//
// The package holds no locks.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"tabletd/bench/internal/peer"
	"tabletd/bench/internal/results"
	"tabletd/internal/services"
)

var (
	quickWorkloads = []string{"ingest", "ingest_prefixed", "scan", "lookup"}
	// clusterWorkloads need etcd and SeaweedFS, so they run only when asked for.
	clusterWorkloads = []string{"failover", "forwarding", "cluster_commit", "catalog", "etcd"}
	// copyWorkloads have a cluster too, on private disks.
	copyWorkloads = []string{"copy", "copy_retry", "handover", "standby_lag"}
)

type options struct {
	quick, cluster     bool
	copies             bool
	only, peers        []string
	runs               int
	scale              float64
	out, report, chart string
	dir, server        string
	profile            string
}

func main() {
	var err error
	// The benchmark starts itself under these two names.
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "trial":
		err = work(args[1])
	case len(args) > 0 && args[0] == "serve":
		err = peer.ServeProfiled(args[1:])
	default:
		err = command(args)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parse(args []string) (o options, err error) {
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	choose := func(name, usage string, into *[]string, known []string) {
		flags.Func(name, usage+": "+strings.Join(known, ", "), func(list string) error {
			*into = strings.Split(list, ",")
			for _, item := range *into {
				if !slices.Contains(known, item) {
					return fmt.Errorf("%q is unknown", item)
				}
			}
			return nil
		})
	}
	var names []string
	for _, w := range workloads {
		names = append(names, w.name)
	}
	choose("only", "run only these `workloads`, separated by commas", &o.only, names)
	choose("peers", "run only these `peers`, separated by commas", &o.peers, allPeers)
	flags.BoolVar(&o.quick, "quick", false, "run "+strings.Join(quickWorkloads, ", ")+" against Pebble, and end with their ratios as JSON")
	flags.BoolVar(&o.cluster, "cluster", false, "run "+strings.Join(clusterWorkloads, ", ")+", which need etcd and SeaweedFS")
	flags.BoolVar(&o.copies, "copy", false, "run "+strings.Join(copyWorkloads, ", ")+", which need the same")
	flags.IntVar(&o.runs, "runs", 0, "repeat everything `N` times (default 3, and 1 for what is slow)")
	flags.Float64Var(&o.scale, "scale", 1, "multiply every size by this `factor`, for a smoke test")
	flags.StringVar(&o.out, "out", "results.json", "write the results to this `file`")
	flags.StringVar(&o.report, "report", "", "run nothing, and print the tables of this results `file`")
	flags.StringVar(&o.chart, "chart", "", "run nothing, and draw the ratios of -report, or else -out, in this SVG `file`")
	flags.StringVar(&o.dir, "dir", ".data", "keep the stores under this `directory`, which must be on a disk")
	flags.StringVar(&o.server, "server", "", "measure this tabletd `executable` instead of building one")
	flags.StringVar(&o.profile, "profile", "", "embed the server in a child that writes profiles of each phase to this `directory`")
	_ = flags.Parse(args) // it exits on an error
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: see -help", flags.Arg(0))
	case o.runs < 0 || !(o.scale > 0):
		return o, errors.New("-runs and -scale must be positive")
	case o.server != "" && o.profile != "":
		return o, errors.New("-profile uses its own server, so it cannot go with -server")
	case (o.cluster || o.copies) && o.quick:
		return o, errors.New("-cluster and -copy cannot go with -quick")
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		if slices.Contains(copyWorkloads, name) {
			return !o.copies
		} else if slices.Contains(clusterWorkloads, name) {
			return !o.cluster
		}
		return o.cluster || o.copies
	})
	peers, missing := allPeers, lookForAccumuloTools()
	switch {
	case missing != nil && slices.Contains(o.peers, peerAccumulo):
		return o, missing
	case o.cluster || o.copies:
		peers = []string{peerTabletd}
	case o.quick:
		names, peers = quickWorkloads, []string{peerTabletd, peerPebble}
	case missing != nil && o.peers == nil && o.report == "" && o.chart == "":
		fmt.Fprintln(os.Stderr, "bench: leaving a peer out:", missing)
		peers = goPeers
	}
	if o.only == nil {
		o.only = names
	}
	if o.peers == nil {
		o.peers = peers
	}
	if slices.ContainsFunc(o.only, func(name string) bool { return slices.Contains(slices.Concat(clusterWorkloads, copyWorkloads), name) }) {
		if o.profile != "" {
			return o, errors.New("-profile cannot profile a cluster")
		}
		return o, services.Installed()
	}
	return o, nil
}

func command(args []string) error {
	o, err := parse(args)
	if err != nil {
		return err
	}
	if o.report != "" || o.chart != "" {
		return show(o)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := os.MkdirAll(o.dir, 0o755); err != nil {
		return err
	}
	if o.dir, err = os.MkdirTemp(o.dir, "run"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(o.dir) }()

	r := &results.Results{
		Command: strings.Join(append([]string{"go run ."}, args...), " "),
		Commit:  commit(ctx), Started: time.Now(), Scale: o.scale, Profiled: o.profile != "",
	}
	if r.Hardware, err = describeMachine(o.dir); err != nil {
		return err
	}
	if err := r.Save(o.out); err != nil { // a bad path should not show only at the end
		return err
	}
	s, err := newSuite(ctx, o)
	if err != nil {
		return err
	}
	return s.runAll(r)
}

func show(o options) error {
	path := o.report
	if path == "" {
		path = o.out
	}
	r, err := results.Load(path)
	if err != nil {
		return err
	}
	if o.report != "" {
		fmt.Print(r.Markdown())
	}
	if o.chart == "" {
		return nil
	}
	svg, err := r.Chart()
	if err != nil {
		return err
	}
	return os.WriteFile(o.chart, []byte(svg), 0o644)
}

// runAll goes on after a failed run, and saves the results after each workload.
func (s *suite) runAll(r *results.Results) error {
	fmt.Print(r.Header())
	failed := 0
	for _, w := range workloads {
		if !slices.Contains(s.only, w.name) {
			continue
		}
		start := time.Now()
		sheet := &sheet{suite: s, Workload: &results.Workload{Name: w.name}}
		w.run(sheet)
		if s.ctx.Err() != nil {
			return context.Cause(s.ctx)
		}
		sheet.Seconds = time.Since(start).Seconds()
		failed += len(sheet.Errors)
		r.Workloads = append(r.Workloads, sheet.Workload)
		fmt.Print(sheet.Markdown())
		if err := r.Save(s.out); err != nil {
			return err
		}
	}
	fmt.Print(r.Summary())
	if s.quick {
		fmt.Println()
		if err := json.NewEncoder(os.Stdout).Encode(quickRatios(r)); err != nil {
			return err
		}
	}
	if failed > 0 {
		return fmt.Errorf("runs that failed: %d", failed)
	}
	return nil
}

// quickRatios has nil for a ratio that was not measured.
func quickRatios(r *results.Results) map[string]*float64 {
	ratios := map[string]*float64{}
	for _, w := range r.Workloads {
		if slices.Contains(quickWorkloads, w.Name) {
			ratios[w.Name] = w.Figures[0].Value
		}
	}
	return ratios
}

// buildServer builds in tabletd's own module, so that the peers' requirements
// cannot change the versions of its libraries.
func buildServer(ctx context.Context, dir string) (string, error) {
	path, err := filepath.Abs(filepath.Join(dir, "tabletd"))
	if err != nil {
		return "", err
	}
	if out, err := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", path, "./cmd/tabletd").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build tabletd (run this from bench/, or give -server): %w\n%s", err, out)
	}
	return path, nil
}

func commit(ctx context.Context) string {
	out, err := exec.CommandContext(ctx, "git", "describe", "--always", "--dirty").Output()
	if err != nil {
		return "unknown"
	}
	return strings.TrimSpace(string(out))
}
