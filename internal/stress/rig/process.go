package rig

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Process is one life of a server.
type Process struct {
	Command *exec.Cmd
	// Ready closes once Addresses is set, and Exited once the process has ended.
	Ready, Exited chan struct{}
	Addresses     struct {
		Thrift string `json:"thrift"`
		HTTP   string `json:"http"`
	}
	// killed and terminated are set before the signal is sent.
	killed, terminated atomic.Bool
}

// StartProcess runs `tabletd serve`, and tells fail if it exits unasked.
func StartProcess(command *exec.Cmd, fail func(error)) (*Process, error) {
	p := &Process{Command: command, Ready: make(chan struct{}), Exited: make(chan struct{})}
	out, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start a server: %w", err)
	}
	go func() {
		defer close(p.Exited)
		if line, err := bufio.NewReader(out).ReadBytes('\n'); err == nil {
			if json.Unmarshal(line, &p.Addresses) == nil && p.Addresses.Thrift != "" {
				close(p.Ready)
			} else {
				fail(fmt.Errorf("the server printed %q in place of its addresses", line))
			}
		}
		_ = command.Wait() // ProcessState has the outcome
		if !p.Signalled() {
			fail(fmt.Errorf("the server exited by itself: %v", command.ProcessState))
		}
	}()
	return p, nil
}

// Signalled reports whether it was told to end.
func (p *Process) Signalled() bool { return p.killed.Load() || p.terminated.Load() }

// Terminated reports whether it was sent SIGTERM.
func (p *Process) Terminated() bool { return p.terminated.Load() }

func (p *Process) signal(s os.Signal) {
	_ = p.Command.Process.Signal(s) // it may have exited, which the wait shows
}

// Terminate sends SIGTERM.
func (p *Process) Terminate() {
	p.terminated.Store(true)
	p.signal(syscall.SIGTERM)
}

// Kill returns once the process has ended, and so has given up its directory.
func (p *Process) Kill() {
	p.killed.Store(true)
	p.signal(syscall.SIGKILL)
	<-p.Exited
}

// Pause sends SIGSTOP.
func (p *Process) Pause() { p.signal(syscall.SIGSTOP) }

// Resume sends SIGCONT.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

// DiedOfKill is for a process that has ended.
func (p *Process) DiedOfKill() bool {
	status, ok := p.Command.ProcessState.Sys().(syscall.WaitStatus)
	return ok && p.killed.Load() && status.Signaled() && status.Signal() == syscall.SIGKILL
}

// Metrics returns what [Scrape] finds at the server.
func (p *Process) Metrics(ctx context.Context) (map[string]float64, error) {
	return Scrape(ctx, p.Addresses.HTTP)
}

// Scrape returns the sum over all series of each counter and gauge at a HOST:PORT.
func Scrape(ctx context.Context, address string) (map[string]float64, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := new(http.Transport).RoundTrip(request) // never by way of a proxy
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	sums := map[string]float64{}
	for name, family := range families {
		for _, series := range family.GetMetric() {
			sums[name] += series.GetCounter().GetValue() + series.GetGauge().GetValue()
		}
	}
	return sums, errors.Join(err, response.Body.Close())
}
