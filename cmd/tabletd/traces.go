package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// lastExportTime is what the spans still queued get once the server has stopped.
const lastExportTime = 5 * time.Second

// otlpProtocol returns how the environment asks for traces to be sent, or "" if
// it does not. OpenTelemetry's libraries read the other variables themselves.
func otlpProtocol(getenv func(string) string) (string, error) {
	setting := func(name string) string { return strings.ToLower(strings.TrimSpace(getenv(name))) }
	otlp := func(name string) string {
		return cmp.Or(setting("OTEL_EXPORTER_OTLP_TRACES_"+name), setting("OTEL_EXPORTER_OTLP_"+name))
	}
	switch exporter := setting("OTEL_TRACES_EXPORTER"); {
	case setting("OTEL_SDK_DISABLED") == "true", exporter == "none", exporter == "" && otlp("ENDPOINT") == "":
		return "", nil
	case exporter != "" && exporter != "otlp":
		return "", fmt.Errorf("OTEL_TRACES_EXPORTER is %q: use otlp or none", exporter)
	}
	// The libraries would send to their default address instead. The value may hold a password.
	if endpoint := otlp("ENDPOINT"); endpoint != "" && !isWebURL(endpoint) {
		return "", errors.New("the OTLP endpoint is not a URL such as http://collector:4318")
	}
	switch protocol := cmp.Or(otlp("PROTOCOL"), "http/protobuf"); protocol {
	case "http/protobuf", "http/json", "grpc":
		return protocol, nil
	default:
		return "", fmt.Errorf("the OTLP protocol is %q: use http/protobuf, http/json or grpc", protocol)
	}
}

func isWebURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}

// exportTraces returns a nil provider unless the environment asks for traces. A
// setting that cannot work costs the traces, and does not stop the server.
func exportTraces(ctx context.Context, logger *slog.Logger) (_ trace.TracerProvider, stop func()) {
	var exporter sdktrace.SpanExporter
	protocol, err := otlpProtocol(os.Getenv)
	switch protocol {
	case "":
	case "grpc":
		exporter, err = otlptracegrpc.New(ctx)
	default:
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		logger.Warn("traces are not exported", "error", err)
	}
	if err != nil || exporter == nil {
		return nil, func() {}
	}

	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("OpenTelemetry reports an error", "error", err) }))
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "tabletd")), resource.WithHost(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		otel.Handle(err) // what it could read is still usable
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	logger.Info("exporting traces over OTLP", "protocol", protocol)
	return provider, func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastExportTime)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			logger.Warn("the last traces were not exported", "error", err)
		}
	}
}
