package stress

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

// child is one life of a server process.
type child struct {
	command *exec.Cmd
	// ready closes once addresses is set, and exited once the process has ended.
	ready, exited chan struct{}
	addresses     struct {
		Thrift string `json:"thrift"`
		HTTP   string `json:"http"`
	}
	// killed and terminated are set before the signal is sent.
	killed, terminated atomic.Bool
}

// startChild runs a server until ctx ends, and tells fail if it exits unasked.
func startChild(command *exec.Cmd, fail func(error)) (*child, error) {
	c := &child{command: command, ready: make(chan struct{}), exited: make(chan struct{})}
	out, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start a server: %w", err)
	}
	go func() {
		defer close(c.exited)
		if line, err := bufio.NewReader(out).ReadBytes('\n'); err == nil {
			if json.Unmarshal(line, &c.addresses) == nil && c.addresses.Thrift != "" {
				close(c.ready)
			} else {
				fail(fmt.Errorf("the server printed %q in place of its addresses", line))
			}
		}
		_ = command.Wait() // ProcessState has the outcome
		if !c.signalled() {
			fail(fmt.Errorf("the server exited by itself: %v", command.ProcessState))
		}
	}()
	return c, nil
}

func (c *child) signalled() bool { return c.killed.Load() || c.terminated.Load() }

func (c *child) signal(s os.Signal) {
	_ = c.command.Process.Signal(s) // it may have exited, which the wait shows
}

func (c *child) terminate() {
	c.terminated.Store(true)
	c.signal(syscall.SIGTERM)
}

// kill returns once the process has ended, and so has given up its directory.
func (c *child) kill() {
	c.killed.Store(true)
	c.signal(syscall.SIGKILL)
	<-c.exited
}

// diedOfKill is for a process that has ended.
func (c *child) diedOfKill() bool {
	status, ok := c.command.ProcessState.Sys().(syscall.WaitStatus)
	return ok && c.killed.Load() && status.Signaled() && status.Signal() == syscall.SIGKILL
}

// counters returns the sum over all series of each of the server's counters.
func (c *child) counters(ctx context.Context) (map[string]int, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+c.addresses.HTTP+"/metrics", nil)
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
	sums := map[string]int{}
	for name, family := range families {
		for _, series := range family.GetMetric() {
			sums[name] += int(series.GetCounter().GetValue())
		}
	}
	return sums, errors.Join(err, response.Body.Close())
}
