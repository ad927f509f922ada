package main

import (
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
