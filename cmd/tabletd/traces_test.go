package main

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestTracesAreExportedOnlyWhenAskedFor(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://collector:4318 "
	for _, c := range []struct{ environment, protocol, problem string }{
		{environment: ""},
		{environment: "OTEL_SERVICE_NAME=a OTEL_EXPORTER_OTLP_PROTOCOL=grpc OTEL_EXPORTER_OTLP_ENDPOINT="},
		{environment: "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=http://collector:4318"},
		{environment: endpoint + "OTEL_SDK_DISABLED=TRUE"},
		{environment: endpoint + "OTEL_TRACES_EXPORTER=none"},
		{environment: endpoint, protocol: "http/protobuf"},
		{environment: endpoint + "OTEL_SDK_DISABLED=false", protocol: "http/protobuf"},
		{environment: "OTEL_TRACES_EXPORTER=OTLP", protocol: "http/protobuf"},
		{environment: "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=https://collector/v1/traces", protocol: "http/protobuf"},
		{environment: endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=http/json OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=grpc", protocol: "grpc"},
		{environment: endpoint + "OTEL_TRACES_EXPORTER=zipkin", problem: `"zipkin": use otlp or none`},
		{environment: endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=udp", problem: `"udp": use http/protobuf`},
		{environment: "OTEL_EXPORTER_OTLP_ENDPOINT=collector:4318", problem: "not a URL"},
	} {
		variables := map[string]string{}
		for pair := range strings.FieldsSeq(c.environment) {
			name, value, _ := strings.Cut(pair, "=")
			variables[name] = value
		}
		protocol, err := otlpProtocol(func(name string) string { return variables[name] })
		if protocol != c.protocol || (err != nil) != (c.problem != "") || err != nil && !strings.Contains(err.Error(), c.problem) {
			t.Errorf("%s: got %q and %v, want %q and %q", c.environment, protocol, err, c.protocol, c.problem)
		}
	}
}

// exportOneSpan returns what was logged, once the span has gone to the collector.
func exportOneSpan(t *testing.T, protocol string, collector http.HandlerFunc) string {
	t.Helper()
	s := httptest.NewUnstartedServer(collector)
	s.Config.Protocols = new(http.Protocols)
	s.Config.Protocols.SetHTTP1(true)
	s.Config.Protocols.SetUnencryptedHTTP2(true)
	s.Start()
	defer s.Close()
	for _, prefix := range []string{"OTEL_EXPORTER_OTLP_", "OTEL_EXPORTER_OTLP_TRACES_"} {
		t.Setenv(prefix+"ENDPOINT", s.URL)
		t.Setenv(prefix+"PROTOCOL", protocol)
		t.Setenv(prefix+"HEADERS", "authorization=hush")
	}
	var log strings.Builder
	provider, stop := exportTraces(t.Context(), slog.New(slog.NewTextHandler(&log, nil)))
	if provider == nil {
		t.Fatalf("nothing is traced: %s", &log)
	}
	_, span := provider.Tracer("test").Start(t.Context(), "probe")
	span.End()
	stop()
	return log.String()
}

func TestEachProtocolDeliversSpans(t *testing.T) {
	for protocol, kind := range map[string]string{"http/protobuf": "x-protobuf", "http/json": "json", "grpc": "grpc"} {
		var got string
		log := exportOneSpan(t, protocol, func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			got = fmt.Sprintln(r.Header.Get("Content-Type"), r.Header.Get("Authorization"), bytes.Contains(body, []byte("probe")), err)
			if protocol == "grpc" {
				w.Header().Set("Content-Type", "application/grpc")
				w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
				_, _ = w.Write(make([]byte, 5)) // an empty message
			}
		})
		if want := "application/" + kind + " hush true <nil>\n"; got != want || strings.Contains(log, "WARN") {
			t.Errorf("%s: the collector got %q, want %q. The log:\n%s", protocol, got, want, log)
		}
	}
}

func TestACollectorThatRefusesIsLoggedWithoutItsCredential(t *testing.T) {
	log := exportOneSpan(t, "http/protobuf", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	if !strings.Contains(log, "401 Unauthorized") || strings.Contains(log, "hush") {
		t.Errorf("the log is:\n%s", log)
	}
}
