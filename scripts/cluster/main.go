// Command cluster runs etcd, an S3 store and three servers on loopback until it is
// interrupted, for `make cluster`. Its argument is the tabletd program.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"tabletd/internal/services"
	"tabletd/internal/stress/rig"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: cluster PATH_OF_TABLETD")
		os.Exit(2)
	}
	if err := run(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(program string) error {
	if err := services.Installed(); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "tabletd-cluster-")
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := serve(ctx, program, dir); err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w\nThe logs are in %s", err, dir)
	}
	fmt.Println("\nThe cluster has stopped.")
	return os.RemoveAll(dir)
}

func serve(ctx context.Context, program, dir string) error {
	fmt.Println("Starting SeaweedFS, which takes 16 s, then etcd and three servers.")
	store, err := services.StartS3(ctx, filepath.Join(dir, "s3"))
	if err != nil {
		return err
	}
	defer store.Stop()
	c, err := rig.Start(ctx, rig.Options{
		Program: program,
		Env:     slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "TABLETD_") }),
		Dir:     dir,
		Store:   store,
		// The user may have killed it, to watch the failover.
		Fail: func(err error) { fmt.Println(err) },
	})
	if err != nil {
		return err
	}
	defer c.Close()

	fmt.Println()
	for _, s := range c.Servers {
		fmt.Printf("%s  %s  http://%s/  process %d\n", s.Name, s.Address, s.Addresses.HTTP, s.Command.Process.Pid)
	}
	fmt.Printf("etcd     %s  instance %s\nS3       %s\n", c.Etcd.Address, c.Instance, store.Endpoint)
	fmt.Printf(`
In another terminal:

  export TABLETD_SERVER=%s TABLETD_PASSWORD=%s
  %[3]s servers
  %[3]s create events
  %[3]s put events row1 info color green
  %[3]s tablets events

Any server answers for any tablet. Kill one by its process id to see a failover.
Logs and data are in %s. Ctrl-C stops everything and removes them.
`, c.Servers[0].Address, c.Password(), program, dir)
	<-ctx.Done()
	return nil
}
