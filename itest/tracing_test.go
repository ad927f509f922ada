package itest

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/iterator"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// receiver takes traces over OTLP/HTTP.
type receiver struct {
	url string

	mu       sync.Mutex
	services []string
	spans    []*otlp.Span
}

func newReceiver(t *testing.T) *receiver {
	r := new(receiver)
	s := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		var data otlp.TracesData // on the wire, the same as an export's request
		body, err := io.ReadAll(request.Body)
		if err = errors.Join(err, proto.Unmarshal(body, &data)); err != nil || request.URL.Path != "/v1/traces" {
			t.Errorf("an export to %s: %v", request.URL, err)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, resource := range data.GetResourceSpans() {
			for _, attribute := range resource.GetResource().GetAttributes() {
				if attribute.GetKey() == "service.name" {
					r.services = append(r.services, attribute.GetValue().GetStringValue())
				}
			}
			for _, scope := range resource.GetScopeSpans() {
				r.spans = append(r.spans, scope.GetSpans()...)
			}
		}
	}))
	t.Cleanup(s.Close)
	r.url = s.URL
	return r
}

// traces returns each trace whose root has that name, oldest first: its id, and
// its spans as indented lines.
func (r *receiver) traces(root string) (ids []string, trees [][]string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	slices.SortStableFunc(r.spans, func(a, b *otlp.Span) int { return int(a.GetStartTimeUnixNano() - b.GetStartTimeUnixNano()) })
	for _, span := range r.spans {
		if span.GetName() == root && len(span.GetParentSpanId()) == 0 {
			ids, trees = append(ids, hex.EncodeToString(span.GetTraceId())), append(trees, r.treeLocked(span, ""))
		}
	}
	return ids, trees
}

func (r *receiver) treeLocked(span *otlp.Span, indent string) []string {
	line := indent + span.GetName()
	for _, a := range span.GetAttributes() {
		if slices.Contains([]string{"tabletd.table", "tabletd.operation", "error.type"}, a.GetKey()) {
			line += " " + a.GetValue().GetStringValue()
		}
	}
	if span.GetStatus().GetCode() == otlp.Status_STATUS_CODE_ERROR {
		line += " FAILED"
	}
	if len(span.GetEvents()) > 0 && strings.Contains(span.GetEvents()[0].String(), "injected fault") {
		line += " (injected fault)"
	}
	lines := []string{line}
	for _, child := range r.spans {
		if slices.Equal(child.GetParentSpanId(), span.GetSpanId()) && slices.Equal(child.GetTraceId(), span.GetTraceId()) {
			lines = append(lines, r.treeLocked(child, indent+"  ")...)
		}
	}
	return lines
}

func TestAnOTLPReceiverGetsTheTraceOfARefusedUnload(t *testing.T) {
	t.Parallel()
	r := newReceiver(t)
	p := launchServeWith(t, []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + r.url}, t.TempDir()).awaitReady()
	unload := func() error { return p.Admin.Unload(p.ctx, p.Credential, "t", &admin.TabletOptions{}) }
	p.create("t", failingMincs)
	p.fill("t", 0, 10)
	wantRaised[*admin.Refused](t, unload())
	p.unset("t", mincFaultKey)
	p.awaitFlushed("t")
	p.fill("t", 10, 20)
	must(t, unload())
	if code := p.endWith(syscall.SIGTERM); code != 0 { // which exports what is queued
		t.Fatalf("exit code %d", code)
	}

	ids, trees := r.traces("TabletAdmin:unload")
	if len(trees) != 2 {
		t.Fatalf("want the traces of two unloads: %q", trees)
	}
	wantSame(t, trees[0], []string{
		"TabletAdmin:unload exception FAILED",
		"  close unload t FAILED (injected fault)",
		"    minc t iterator FAILED (injected fault)",
		"      reserve",
		"      write FAILED (injected fault)",
		"        build iterators",
		"        choose volume",
	})
	wantSame(t, trees[1], []string{
		"TabletAdmin:unload",
		"  close unload t",
		"    minc t",
		"      reserve",
		"      write",
		"        build iterators",
		"        choose volume",
		"        sync file",
		"      commit",
		"        catalog write",
		"    catalog write",
	})
	if _, retries := r.traces("minc"); len(retries) == 0 || retries[len(retries)-1][0] != "minc t" {
		t.Errorf("the retry that worked should be a trace of its own: %q", retries)
	}
	if !slices.ContainsFunc(strings.Split(p.log.String(), "\n"), func(line string) bool {
		return strings.Contains(line, "minor compaction failed") && strings.Contains(line, "trace_id="+ids[0])
	}) {
		t.Errorf("the failure's log line lacks the trace's id, %s", ids[0])
	}
	wantSame(t, slices.Compact(r.services), []string{"tabletd"})
}

func newRecordingProvider() (*sdktrace.TracerProvider, *tracetest.SpanRecorder) {
	recorder := tracetest.NewSpanRecorder()
	return sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)), recorder
}

// It is not parallel, because it sets the global provider.
func TestAnEmbeddedServerLeavesTheGlobalProviderAlone(t *testing.T) {
	global, globalSpans := newRecordingProvider()
	own, ownSpans := newRecordingProvider()
	otel.SetTracerProvider(global)
	for _, o := range []server.Options{{FS: faultfs.NewMem()}, {FS: faultfs.NewMem(), TracerProvider: own}} {
		n := start(t, o)
		n.create("t")
		n.fill("t", 0, 1)
		must(t, n.stop())
	}
	if otel.GetTracerProvider() != global || len(globalSpans.Started()) > 0 {
		t.Errorf("the global provider is %T, and has %d spans", otel.GetTracerProvider(), len(globalSpans.Started()))
	}
	if started, ended := len(ownSpans.Started()), len(ownSpans.Ended()); started == 0 || ended != started {
		t.Errorf("the server's own provider saw %d spans start, and %d end", started, ended)
	}
}

func TestNoCellOrSecretReachesASpanAMetricOrTheLog(t *testing.T) {
	t.Parallel()
	const marker = "hush"
	registry := iterator.NewRegistry()
	for class, change := range map[string]func(*cell.Entry) (*cell.Entry, error){
		"test.Quotes": func(e *cell.Entry) (*cell.Entry, error) { return nil, fmt.Errorf("bad %s %s", e.Key.Row, e.Value) },
		"test.Panics": func(e *cell.Entry) (*cell.Entry, error) { panic(string(e.Value)) },
		"test.Strays": func(e *cell.Entry) (*cell.Entry, error) {
			return &cell.Entry{Key: cell.Key{Row: []byte("z" + marker)}, Value: e.Value}, nil
		},
	} {
		must(t, registry.Register(class, mapEntries(change)))
	}
	provider, spans := newRecordingProvider()
	n := start(t, server.Options{FS: faultfs.NewMem(), Registry: registry, TracerProvider: provider, SharedSecret: marker + " secret"})
	secrets := []string{marker, rootPassword, string(n.Credential), hex.EncodeToString([]byte(marker))}
	marked := func(visibility string) []cell.Mutation {
		return []cell.Mutation{{Row: []byte(marker + " row"), Updates: []cell.Update{{
			Family: []byte(marker + " family"), Qualifier: []byte(marker + " qualifier"), Visibility: []byte(visibility), Value: []byte(marker + " value"),
		}}}}
	}

	must(t, n.Proxy.CreateLocalUser(n.ctx, n.Credential, "guest", []byte(marker+" password")))
	must(t, n.Proxy.ChangeUserAuthorizations(n.ctx, n.Credential, "root", byteRows(marker)))
	_, err := thrift.Dial(n.ctx, n.address, thrift.Options{User: "guest", Password: marker + " wrong"})
	wantError(t, err, "BAD_CREDENTIALS")
	_, err = n.Proxy.ListTables(n.ctx, []byte(marker+" token"))
	wantError(t, err, "Incorrect shared secret")
	_, err = n.Proxy.ListTables(n.ctx, []byte(marker+" secret"))
	must(t, err)

	for table, class := range map[string]string{"quotes": "test.Quotes", "panics": "test.Panics", "strays": "test.Strays", "sums": userIterators + "SummingCombiner"} {
		setting := func(scope string) []string {
			key := "table.iterator." + scope + ".x"
			return []string{key + "=10," + class, key + ".opt.all=true", key + ".opt.type=STRING"}
		}
		n.create(table, setting("majc")...)
		n.split(table, marker+" split")
		n.write(table, marked(marker)...)
		n.flush(table)
		must(t, n.Proxy.CompactTable(n.ctx, n.Credential, table, nil, nil, nil, false, false, nil, nil))
		n.awaitMetric(1, "tabletd_majc_failing_tablets", "table="+table)

		n.set(table, append(setting("minc"), setting("scan")...)...)
		n.write(table, marked(marker)...)
		// Root is told the cell, which shows that the server had it to leak.
		wantError(t, n.Admin.Unload(n.ctx, n.Credential, table, &admin.TabletOptions{Row: []byte(marker)}), marker)
		wantError(t, n.Admin.Split(n.ctx, n.Credential, table, byteRows(marker+" s"), 0), marker)
		must(t, n.Proxy.OfflineTable(n.ctx, n.Credential, table, false))
		_, _ = n.tryScan(table, &proxy.ScanOptions{Authorizations: byteRows(marker)}) // only some of these iterators fail a scan
		wantError(t, n.Write(n.ctx, table, marked(marker+"&|")))
	}
	// A writer that is never closed has its failure logged.
	n.create("unloaded")
	writer, err := n.Proxy.CreateWriter(n.ctx, n.Credential, "unloaded", nil)
	must(t, err)
	secrets = append(secrets, writer)
	must(t, n.Proxy.Update(n.ctx, writer, map[string][]*proxy.ColumnUpdate{marker: {{ColFamily: []byte(marker), ColQualifier: []byte(marker), Value: []byte(marker)}}}))
	must(t, n.Admin.Unload(n.ctx, n.Credential, "unloaded", &admin.TabletOptions{}))

	metrics := n.metricsPage()
	stopErr := n.stop()
	var traces strings.Builder
	for _, span := range spans.Ended() {
		fmt.Fprintln(&traces, span.Name(), span.Status().Description)
		attributes := span.Attributes()
		for _, event := range span.Events() {
			attributes = append(attributes, event.Attributes...)
		}
		for _, a := range attributes {
			fmt.Fprintln(&traces, a.Key, a.Value.String())
		}
	}
	for output, evidence := range map[string][]string{
		traces.String():     {"test.Quotes", "test.Panics", "SummingCombiner", "majc", "createWriter"},
		n.log.String():      {"minor compaction failed", "major compaction failed", "could not be closed", "never closed"},
		metrics:             {`table="sums"`},
		fmt.Sprint(stopErr): {"table quotes"},
	} {
		wantError(t, errors.New(output), evidence...)
		for line := range strings.Lines(output) {
			if slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(line, secret) }) {
				t.Errorf("this gives away a cell or a secret: %s", line)
			}
		}
	}
}
