package wire

import (
	"context"
	"log/slog"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
)

func TestADirectCallAllocatesOnlyIfItIsTraced(t *testing.T) {
	allocations := func(traces trace.TracerProvider) float64 {
		listener := listen(t)
		server := New(Options{
			Traces: traces, Logger: slog.New(slog.DiscardHandler),
			Direct: map[string]DirectFunc{"nextK": func(context.Context, *Call) error { return nil }},
		})
		go func() { _ = server.Serve(listener) }()
		defer func() { must(t, server.Shutdown(t.Context())) }()
		c := (&fake{address: listener.Addr().String()}).dial(t)
		request, reply := frame("nextK", thrift.CALL, "id"), make([]byte, 100)
		var failure error
		defer func() { must(t, failure) }()
		// The race detector makes pools drop a quarter of their buffers; the least of
		// several runs leaves that out.
		least := 1e9
		for range 50 {
			least = min(least, testing.AllocsPerRun(1, func() {
				if _, failure = c.Write(request); failure == nil {
					_, failure = c.Read(reply)
				}
			}))
		}
		return least
	}
	if off, on := allocations(nil), allocations(sdktrace.NewTracerProvider()); off != 0 || on == 0 {
		t.Errorf("a call allocates %v times with tracing off, and %v times with it on", off, on)
	}
}

func TestACallsSpanEndsHoweverTheCallDoes(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	f := start(t, Options{Traces: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	c := client(f.dial(t))
	for _, what := range []string{"ok", "declared", "error", "panic", "goexit"} {
		_, _ = c.HasNext(t.Context(), what)
	}
	var got []string
	for _, span := range spans.Ended() {
		text := span.Name() + " " + span.Status().Code.String() + span.Status().Description
		for _, a := range span.Attributes() {
			if a.Key == "error.type" {
				text += " " + a.Value.AsString()
			}
		}
		got = append(got, text)
	}
	wantEqual(t, got, []string{"hasNext Unset", "hasNext Error exception", "hasNext Error error", "hasNext Error panic", "hasNext Error panic"})
}
