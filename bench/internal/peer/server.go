package peer

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"syscall"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"tabletd/thrift"
)

const passwordVariable = "TABLETD_ROOT_PASSWORD"

// Server is tabletd in a child process. It can be started again after it ends.
type Server struct {
	// Binary is tabletd's executable or, with Profiled, one that calls [ServeProfiled].
	Binary   string
	Profiled bool
	Dir      string
	// Log takes the server's standard error.
	Log *os.File
	// Properties override the site properties that all peers share.
	Properties map[string]string

	// Client is root's connection, once Login has returned.
	*thrift.Client

	password  string
	process   *exec.Cmd
	commands  io.Writer
	replies   *bufio.Reader
	addresses addresses
	clients   []*thrift.Client
}

type addresses struct {
	Thrift string `json:"thrift"`
	HTTP   string `json:"http"`
}

// Start returns when the server says it is ready. A profiled server writes the
// profile of its start to a path, unless that is empty.
func (s *Server) Start(ctx context.Context, profile string) (err error) {
	properties := map[string]string{
		"tserver.memory.maps.max": fmt.Sprint(MemtableBytes),
		"tserver.cache.data.size": fmt.Sprint(CacheBytes),
	}
	maps.Copy(properties, s.Properties)
	args := []string{"serve", "--data-dir", s.Dir, "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"}
	for key, value := range properties {
		args = append(args, "--set", key+"="+value)
	}
	if s.Profiled && profile != "" {
		args = append(args, "--profile", profile)
	}
	if s.password == "" {
		s.password = rand.Text()
	}
	process := exec.CommandContext(ctx, s.Binary, args...)
	process.Env, process.Stderr = append(os.Environ(), passwordVariable+"="+s.password), s.Log
	if s.commands, err = process.StdinPipe(); err != nil {
		return err
	}
	out, err := process.StdoutPipe()
	if err != nil {
		return err
	}
	if err := process.Start(); err != nil {
		return err
	}
	s.process, s.replies = process, bufio.NewReader(out)
	line, err := s.replies.ReadBytes('\n')
	if err != nil {
		return fmt.Errorf("the server ended before it was ready: %w", err)
	}
	return json.Unmarshal(line, &s.addresses)
}

// Login opens root's connection.
func (s *Server) Login(ctx context.Context) (err error) {
	s.Client, err = s.dial(ctx, thrift.Options{User: "root", Password: s.password})
	return err
}

// connect opens further connections. They share root's token, since each login
// would cost a password hash.
func (s *Server) connect(ctx context.Context, n int) (clients []*thrift.Client, err error) {
	clients = make([]*thrift.Client, n)
	for i := range clients {
		if clients[i], err = s.dial(ctx, thrift.Options{SharedSecret: string(s.Credential)}); err != nil {
			return nil, err
		}
	}
	return clients, nil
}

func (s *Server) dial(ctx context.Context, o thrift.Options) (*thrift.Client, error) {
	c, err := thrift.Dial(ctx, s.addresses.Thrift, o)
	if err == nil {
		s.clients = append(s.clients, c)
	}
	return c, err
}

// Processes returns the server's process id, if it is running.
func (s *Server) Processes() []int {
	if s.process == nil {
		return nil
	}
	return []int{s.process.Process.Pid}
}

// Stop shuts the server down cleanly.
func (s *Server) Stop() error { return s.end(syscall.SIGTERM) }

// Kill ends the server as a crash would, if it is running.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.end(syscall.SIGKILL) // which can only say that it was killed
	}
}

func (s *Server) end(signal os.Signal) error {
	for _, c := range s.clients {
		_ = c.Close() // no call is under way
	}
	process := s.process
	s.process, s.clients = nil, nil
	return errors.Join(process.Process.Signal(signal), process.Wait())
}

func (s *Server) getMetrics(ctx context.Context, encoding string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.addresses.HTTP+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept-Encoding", encoding)
	return http.DefaultClient.Do(request)
}

// Scrape asks for the metrics compressed, as Prometheus does, and discards them.
func (s *Server) Scrape(ctx context.Context) error {
	response, err := s.getMetrics(ctx, "gzip")
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("a scrape was answered with %s", response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

// Metric returns the sum of a counter's or a gauge's series.
func (s *Server) Metric(ctx context.Context, name string) (sum float64, err error) {
	response, err := s.getMetrics(ctx, "identity") // compressing would cost more than the scrape
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	if err != nil {
		return 0, err
	}
	if families[name] == nil {
		return 0, fmt.Errorf("the server has no metric %s", name)
	}
	for _, m := range families[name].GetMetric() {
		sum += m.GetCounter().GetValue() + m.GetGauge().GetValue()
	}
	return sum, nil
}

// Profile has a profiled server end the profile under way, and start one at a
// path unless that is empty.
func (s *Server) Profile(path string) error {
	if !s.Profiled || s.process == nil {
		return nil
	}
	if _, err := fmt.Fprintln(s.commands, path); err != nil {
		return err
	}
	_, err := s.replies.ReadBytes('\n')
	return err
}
