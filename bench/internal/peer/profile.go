package peer

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"

	"tabletd/server"
)

// Profiler profiles this process, one phase at a time.
type Profiler struct {
	path string
	cpu  *os.File
}

// Switch ends the phase under way, and starts one unless path is empty. A phase
// leaves PATH.cpu.pprof and PATH.heap.pprof.
func (p *Profiler) Switch(path string) (err error) {
	if p.path != "" {
		pprof.StopCPUProfile()
		if err := errors.Join(p.cpu.Close(), writeHeap(p.path+".heap.pprof")); err != nil {
			return err
		}
	}
	if p.path = path; path == "" {
		return nil
	}
	if p.cpu, err = os.Create(path + ".cpu.pprof"); err != nil {
		return err
	}
	return pprof.StartCPUProfile(p.cpu)
}

func writeHeap(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	runtime.GC() // the profile is as of the last collection
	return errors.Join(pprof.WriteHeapProfile(file), file.Close())
}

// ServeProfiled stands in for `tabletd serve`. Each line on standard input is a
// path for [Profiler.Switch], and is answered with an empty line.
func ServeProfiled(args []string) error {
	o := server.Options{RootPassword: os.Getenv(passwordVariable), Properties: map[string]string{}}
	flags := flag.NewFlagSet("serve", flag.ContinueOnError)
	flags.StringVar(&o.DataDir, "data-dir", "", "the data directory")
	flags.StringVar(&o.Listen, "listen", "", "the Thrift address")
	flags.StringVar(&o.HTTPListen, "http-listen", "", "the HTTP address")
	flags.Func("set", "a site property", func(pair string) error {
		key, value, _ := strings.Cut(pair, "=")
		o.Properties[key] = value
		return nil
	})
	var profiler Profiler
	flags.Func("profile", "where the profile of the start goes", profiler.Switch)
	if err := flags.Parse(args); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	s, err := server.Start(ctx, o)
	if err != nil {
		return err
	}
	if err := json.NewEncoder(os.Stdout).Encode(addresses{s.Address(), s.HTTPAddress()}); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- obey(&profiler) }()
	select {
	case err = <-ended:
	case <-ctx.Done():
	}
	return errors.Join(err, s.Shutdown(context.Background()))
}

func obey(profiler *Profiler) error {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		if err := profiler.Switch(lines.Text()); err != nil {
			return err
		}
		fmt.Println()
	}
	return lines.Err()
}
