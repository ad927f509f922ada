package itest

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"tabletd/cell"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

const (
	rootPassword = "root's password"
	// patience is how long a test waits for a condition before it fails.
	patience = 60 * time.Second

	userIterators = "org.apache.accumulo.core.iterators.user."
)

// node is a server under test, with root's connection to it.
type node struct {
	*thrift.Client
	t                    *testing.T
	ctx                  context.Context
	address, httpAddress string
	log                  *logBuffer

	// These are set for a server in this process.
	server  *server.Server
	options server.Options
}

// start runs a server in this process until the test ends. DataDir and
// RootPassword have defaults.
func start(t *testing.T, o server.Options) *node {
	t.Helper()
	n, err := tryStart(t, o)
	must(t, err)
	return n
}

func tryStart(t *testing.T, o server.Options) (*node, error) {
	t.Helper()
	if o.DataDir == "" && o.FS != nil {
		o.DataDir = "/data"
	} else if o.DataDir == "" {
		o.DataDir = t.TempDir()
	}
	o.RootPassword = rootPassword
	n := &node{t: t, ctx: t.Context(), log: newLogBuffer(t), options: o}
	o.Logger = slog.New(slog.NewTextHandler(n.log, nil))
	var err error
	if n.server, err = server.Start(t.Context(), o); err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = n.stop() }) // a test may leave a table broken
	n.address, n.httpAddress = n.server.Address(), n.server.HTTPAddress()
	n.Client = n.dial("root", rootPassword)
	return n, nil
}

// stop shuts the server down, with no grace for tablets whose mincs fail.
func (n *node) stop() error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(n.ctx), 0)
	defer cancel()
	return n.server.Shutdown(ctx)
}

// restart stops the server cleanly, and starts another on its directory.
func (n *node) restart() *node {
	n.t.Helper()
	must(n.t, n.stop())
	return start(n.t, n.options)
}

// dial opens a further connection.
func (n *node) dial(user, password string) *thrift.Client {
	n.t.Helper()
	c, err := thrift.Dial(n.ctx, n.address, thrift.Options{User: user, Password: password, Timeout: 2 * patience})
	must(n.t, err)
	n.t.Cleanup(func() { _ = c.Close() })
	return c
}

// create makes a table that keeps one version, with these KEY=VALUE properties.
func (n *node) create(table string, properties ...string) {
	n.t.Helper()
	must(n.t, n.Proxy.CreateTable(n.ctx, n.Credential, table, true, proxy.TimeType_MILLIS))
	if len(properties) > 0 {
		n.set(table, properties...)
	}
}

// set stores KEY=VALUE properties in one write, with no dry run. An empty table
// name stands for the system.
func (n *node) set(table string, properties ...string) {
	n.t.Helper()
	must(n.t, n.Admin.UpdateConfig(n.ctx, n.Credential, scopeOf(table), &admin.ConfigChange{ToSet: pairs(properties...), Force: true}))
}

func (n *node) unset(table string, keys ...string) {
	n.t.Helper()
	must(n.t, n.Admin.UpdateConfig(n.ctx, n.Credential, scopeOf(table), &admin.ConfigChange{ToUnset: keys, Force: true}))
}

func scopeOf(table string) *admin.ConfigScope {
	if table == "" {
		return &admin.ConfigScope{}
	}
	return &admin.ConfigScope{Table: &table}
}

func pairs(properties ...string) map[string]string {
	m := map[string]string{}
	for _, p := range properties {
		key, value, _ := strings.Cut(p, "=")
		m[key] = value
	}
	return m
}

// put returns a mutation of column f:q.
func put(row, value string) cell.Mutation {
	return cell.Mutation{Row: []byte(row), Updates: []cell.Update{{Family: []byte("f"), Qualifier: []byte("q"), Value: []byte(value)}}}
}

func (n *node) write(table string, mutations ...cell.Mutation) {
	n.t.Helper()
	must(n.t, n.Write(n.ctx, table, mutations))
}

// fill writes rows first to end-1 as rowName gives them, and returns what a scan shows of them.
func (n *node) fill(table string, first, end int) (want []string) {
	n.t.Helper()
	var mutations []cell.Mutation
	for i := first; i < end; i++ {
		mutations = append(mutations, put(rowName(i), strconv.Itoa(i)))
		want = append(want, fmt.Sprintf("%s f:q %d", rowName(i), i))
	}
	for batch := range slices.Chunk(mutations, 1000) {
		n.write(table, batch...)
	}
	return want
}

func rowName(i int) string { return fmt.Sprintf("row%06d", i) }

// tryScan returns each cell as "row family:qualifier value". Nil options read the whole table.
func (n *node) tryScan(table string, options *proxy.ScanOptions) (cells []string, err error) {
	for e, err := range n.Scan(n.ctx, table, options) {
		if err != nil {
			return cells, err
		}
		cells = append(cells, fmt.Sprintf("%s %s:%s %s", e.Key.Row, e.Key.Family, e.Key.Qualifier, e.Value))
	}
	return cells, nil
}

func (n *node) wantCells(table string, want []string) {
	n.t.Helper()
	got, err := n.tryScan(table, nil)
	must(n.t, err)
	wantSame(n.t, got, want)
}

func (n *node) flush(table string) {
	n.t.Helper()
	must(n.t, n.Proxy.FlushTable(n.ctx, n.Credential, table, nil, nil, true))
}

func (n *node) split(table string, points ...string) {
	n.t.Helper()
	must(n.t, n.Proxy.AddSplits(n.ctx, n.Credential, table, byteRows(points...)))
}

func byteRows(rows ...string) [][]byte {
	all := make([][]byte, len(rows))
	for i, row := range rows {
		all[i] = []byte(row)
	}
	return all
}

func (n *node) tablets(table string) []*admin.TabletInfo {
	n.t.Helper()
	tablets, err := n.Admin.Tablets(n.ctx, n.Credential, table)
	must(n.t, err)
	return tablets
}

// metric sums the series of a counter or gauge that have these NAME=VALUE
// labels. It fails the test if there is none.
func (n *node) metric(name string, labels ...string) (sum float64) {
	n.t.Helper()
	request, err := http.NewRequestWithContext(n.ctx, http.MethodGet, "http://"+n.httpAddress+"/metrics", nil)
	must(n.t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	must(n.t, err)
	defer func() { _ = response.Body.Close() }()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	must(n.t, err)
	found := false
	for _, m := range families[name].GetMetric() {
		matches := 0
		for _, label := range m.GetLabel() {
			if slices.Contains(labels, label.GetName()+"="+label.GetValue()) {
				matches++
			}
		}
		if matches == len(labels) {
			found, sum = true, sum+m.GetCounter().GetValue()+m.GetGauge().GetValue()
		}
	}
	if !found {
		n.t.Fatalf("no series %s%v", name, labels)
	}
	return sum
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError requires an error whose text holds every part.
func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one that holds %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Fatalf("the error lacks %q: %v", part, err)
		}
	}
}

// wantSame reports the first difference of two lists.
func wantSame(t *testing.T, got, want []string) {
	t.Helper()
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || got[i] != want[i] {
			t.Fatalf("got %d items and want %d; from item %d\n got %q\nwant %q",
				len(got), len(want), i, got[i:min(i+3, len(got))], want[i:min(i+3, len(want))])
		}
	}
}

// eventually polls a condition until it holds.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	poll := time.NewTicker(10 * time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(patience); !holds(); <-poll.C {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// seeded returns a random source and prints its seed. TABLETD_SEED repeats a run.
func seeded(t *testing.T) *rand.Rand {
	t.Helper()
	seed := rand.Uint64()
	if text := os.Getenv("TABLETD_SEED"); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		must(t, err)
	}
	t.Logf("TABLETD_SEED=%d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

// logBuffer keeps a server's log, and shows it if the test fails.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func newLogBuffer(t *testing.T) *logBuffer {
	b := new(logBuffer)
	t.Cleanup(func() {
		if text := b.String(); t.Failed() && text != "" {
			t.Logf("the server's log ends:\n%s", text[max(0, len(text)-8<<10):])
		}
	})
	return b
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
