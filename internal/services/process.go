// Package services starts the real programs that a cluster needs, for tests and
// for trying one, and has proxies that break the way to them.
//
// Everything listens on loopback only. On Linux a program dies with the process
// that started it. Each writes its output to a log in its directory.
package services

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"time"
)

const (
	loopback     = "127.0.0.1"
	startTimeout = time.Minute
	probeTimeout = 20 * time.Second
	probeEvery   = 10 * time.Millisecond
	logTailBytes = 2000

	// These are below the ports that kernels choose by themselves, so no outgoing
	// connection takes one while its program is starting or down.
	firstPort, portCount = 20000, 12000
)

var reserved struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreePort returns a loopback TCP port that nothing listens on. While this process
// lives no other call returns it, in any process: the UDP port of that number is held.
func FreePort() (port string, err error) {
	for range 100 {
		port = strconv.Itoa(firstPort + rand.N(portCount))
		var socket net.PacketConn
		if socket, err = net.ListenPacket("udp", address(port)); err != nil {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", address(port)); err != nil {
			_ = socket.Close()
			continue
		}
		reserved.Lock()
		defer reserved.Unlock()
		reserved.sockets = append(reserved.sockets, socket)
		return port, listener.Close()
	}
	return "", fmt.Errorf("find a free port: %w", err)
}

func freePorts(n int) ([]string, error) {
	ports := make([]string, n)
	for i := range ports {
		var err error
		if ports[i], err = FreePort(); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

func address(port string) string { return net.JoinHostPort(loopback, port) }

// program says where to find an executable, and how to get it.
type program struct{ name, variable, install string }

func (p program) find() (string, error) {
	path, err := exec.LookPath(cmp.Or(os.Getenv(p.variable), p.name))
	if err != nil {
		return "", fmt.Errorf("%s is needed, on the path or as $%s; install it with %s: %w", p.name, p.variable, p.install, err)
	}
	return filepath.Abs(path)
}

// Installed returns an error that names each program that is missing.
func Installed() error {
	_, etcdErr := etcdProgram.find()
	_, weedErr := weedProgram.find()
	return errors.Join(etcdErr, weedErr)
}

// process is a program that can be started again and again.
type process struct {
	program   program
	dir       string
	arguments []string
	ready     func(context.Context) error

	mu   sync.Mutex // held throughout start and stop
	kill func()     // returns once the program has exited
}

// start ends any earlier run, and returns when the new one is ready. The program outlives ctx.
func (p *process) start(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.kill != nil {
		p.kill()
	}
	path, err := p.program.find()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(p.dir, p.program.name+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	command := exec.Command(path, p.arguments...)
	command.Dir, command.Stdout, command.Stderr, command.SysProcAttr = p.dir, log, log, ChildAttributes()
	// Both programs take settings and credentials from the environment and the home directory.
	command.Env = []string{"HOME=" + p.dir, "AWS_EC2_METADATA_DISABLED=true"}
	if err := command.Start(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	ctx, exit := context.WithCancelCause(ctx)
	exited := make(chan struct{})
	go func() {
		_ = command.Wait()
		exit(fmt.Errorf("it ended with %v", command.ProcessState))
		close(exited)
	}()
	p.kill = func() {
		_ = command.Process.Kill()
		<-exited
	}
	if err := p.await(ctx); err != nil {
		p.kill()
		output, _ := os.ReadFile(log.Name())
		return fmt.Errorf("start %s: %w; %s ends:\n%s", p.program.name, err, log.Name(), output[max(0, len(output)-logTailBytes):])
	}
	return nil
}

func (p *process) await(ctx context.Context) error {
	for {
		probe, cancel := context.WithTimeout(ctx, probeTimeout)
		err := p.ready(probe)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(probeEvery):
		case <-ctx.Done():
			return fmt.Errorf("%w (not ready: %w)", context.Cause(ctx), err)
		}
	}
}

func (p *process) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kill()
}
