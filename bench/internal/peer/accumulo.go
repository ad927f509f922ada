package peer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"tabletd/internal/cells"
)

// AccumuloTools are the programs that [BuildAccumulo] and [StartAccumulo] run.
var AccumuloTools = []string{"java", "javac", "mvn", "make", "g++"}

// accumuloSite has what differs from MiniAccumuloCluster's settings, which are made for small tests.
var accumuloSite = []string{
	"rpc.bind.addr=127.0.0.1",
	fmt.Sprint("tserver.memory.maps.max=", MemtableBytes),
	fmt.Sprint("tserver.cache.data.size=", CacheBytes),
	"table.file.compress.type=snappy",
	"table.scan.max.memory=4M",
	// The rest are Accumulo's own defaults, but that no run lasts until the collection of unused files.
	"tserver.memory.maps.native.enabled=true",
	"tserver.wal.max.size=1G",
	"tserver.cache.index.size=25%",
	"general.micrometer.enabled=false",
	"gc.cycle.start=1h",
}

// AccumuloBuild is where the driver, Accumulo and its native maps are.
type AccumuloBuild struct{ Classpath, Native string }

// BuildAccumulo has Maven fetch Accumulo, and compiles its native maps and the driver in source.
func BuildAccumulo(ctx context.Context, source, dir string) (b AccumuloBuild, err error) {
	if source, err = filepath.Abs(source); err != nil {
		return b, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return b, err
	}
	run := func(name string, args ...string) error {
		command := exec.CommandContext(ctx, name, args...)
		command.Dir = source
		if out, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("build Accumulo in %s: %s: %w\n%s", source, name, err, out)
		}
		return nil
	}
	if err := run("mvn", "--batch-mode", "--quiet", "-Dwork="+dir, "dependency:build-classpath", "dependency:unpack"); err != nil {
		return b, err
	}
	jars, err := os.ReadFile(filepath.Join(dir, "classpath"))
	if err != nil {
		return b, err
	}
	classes := filepath.Join(dir, "classes")
	// The source is on the class path for its core-site.xml.
	b = AccumuloBuild{Classpath: source + ":" + classes + ":" + string(jars), Native: filepath.Join(dir, "native")}
	if err := run("javac", "--release", "17", "-proc:none", "-d", classes, "-cp", string(jars), "Cells.java", "Driver.java"); err != nil {
		return b, err
	}
	return b, run("make", "-C", b.Native)
}

// Accumulo is a table of a MiniAccumuloCluster, reached through a Java process that
// starts the cluster and is its client. The context of its start bounds every call.
type Accumulo struct {
	dir      string
	log      io.Writer
	driver   *exec.Cmd
	commands io.WriteCloser
	replies  *json.Decoder
	servers  []int
}

// StartAccumulo starts a cluster in an empty directory, and creates the table.
func StartAccumulo(ctx context.Context, b AccumuloBuild, dir string, log *os.File) (_ *Accumulo, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	a := &Accumulo{dir: dir, log: log}
	a.driver = exec.CommandContext(ctx, "java", append([]string{"-Xmx1g", "Driver", dir, b.Native}, accumuloSite...)...)
	a.driver.Env, a.driver.Stderr = append(os.Environ(), "CLASSPATH="+b.Classpath), log
	// Unlike a kill, this lets the driver end the servers.
	a.driver.Cancel, a.driver.WaitDelay = func() error { return a.driver.Process.Signal(syscall.SIGTERM) }, 30*time.Second
	if a.commands, err = a.driver.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := a.driver.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := a.driver.Start(); err != nil {
		return nil, err
	}
	a.replies = json.NewDecoder(out)
	if err = a.receive("start", &a.servers); err == nil {
		err = a.create()
	}
	if err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}

func (a *Accumulo) ask(command string, reply any) error {
	if _, err := fmt.Fprintln(a.commands, command); err != nil {
		return err
	}
	return a.receive(command, reply)
}

// receive adds the servers' logs to the driver's if there is no reply.
func (a *Accumulo) receive(command string, reply any) error {
	err := a.replies.Decode(reply)
	if err == nil {
		return nil
	}
	logs, _ := os.ReadDir(filepath.Join(a.dir, "logs"))
	for _, log := range logs {
		text, _ := os.ReadFile(filepath.Join(a.dir, "logs", log.Name()))
		_, _ = a.log.Write(text)
	}
	return fmt.Errorf("no reply from Accumulo's driver to %q: %w", command, err)
}

func (a *Accumulo) create() error {
	var held cells.Digest
	if err := a.ask("create", &held); err != nil {
		return err
	}
	return held.Check(cells.Digest{})
}

// WarmUp gets the Java code of ingest and scan compiled, and then replaces the table with an empty one.
func (a *Accumulo) WarmUp(ctx context.Context, set cells.Set, writers int) error {
	if _, err := a.Ingest(ctx, set, writers); err != nil {
		return err
	}
	if _, err := a.Scan(ctx); err != nil {
		return err
	}
	if err := a.Settle(ctx); err != nil {
		return err
	}
	return a.create()
}

// Ingest implements [Peer], for plain cells from the first.
func (a *Accumulo) Ingest(_ context.Context, set cells.Set, writers int) (cells.Log, error) {
	if set != (cells.Set{Count: set.Count}) {
		return cells.Log{}, fmt.Errorf("cells of %+v for Accumulo: %w", set, errors.ErrUnsupported)
	}
	began := time.Now()
	var calls [][2]time.Duration
	err := a.ask(fmt.Sprintf("ingest %d %d", set.Count, writers), &calls)
	log := cells.Log{Cells: set.Count}
	for _, c := range calls {
		log.Calls = append(log.Calls, cells.Call{Start: began.Add(c[0]), End: began.Add(c[1])})
	}
	return log, err
}

// Settle implements [Peer].
func (a *Accumulo) Settle(ctx context.Context) error {
	return awaitCalm(ctx, func() (int, error) {
		s, err := a.State(ctx)
		return s.Owing, err
	})
}

// Scan implements [Peer].
func (a *Accumulo) Scan(context.Context) (d cells.Digest, err error) {
	err = a.ask("scan", &d)
	return d, err
}

// Lookup is not measured for Accumulo.
func (a *Accumulo) Lookup(context.Context, cells.Set, int) (cells.Digest, error) {
	return cells.Digest{}, fmt.Errorf("lookups in Accumulo: %w", errors.ErrUnsupported)
}

// State implements [Peer].
func (a *Accumulo) State(context.Context) (s State, err error) {
	err = a.ask("state", &s)
	return s, err
}

// Processes returns the ids of the tablet server, the manager, the garbage collector and ZooKeeper.
func (a *Accumulo) Processes() []int { return a.servers }

// Client returns the id of the driver's process.
func (a *Accumulo) Client() int { return a.driver.Process.Pid }

// Close returns once the driver has ended the servers, and itself.
func (a *Accumulo) Close() error { return errors.Join(a.commands.Close(), a.driver.Wait()) }
