// Package tracing makes OpenTelemetry spans for work whose context asks for them.
//
// Invariants:
//   - The tracer travels in the context. OpenTelemetry's global provider is
//     neither read nor set.
//   - Without a tracer, starting and ending a span allocates nothing.
//   - An error reaches a span only as it may reach a log: redacted.
//
// It holds no locks.
package tracing

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"tabletd/internal/guard"
)

// The attributes of spans. None may hold a row, a cell or a credential.
const (
	Table     attribute.Key = "tabletd.table"
	Tablet    attribute.Key = "tabletd.tablet"
	Tablets   attribute.Key = "tabletd.tablets"
	Operation attribute.Key = "tabletd.operation"
	Volume    attribute.Key = "tabletd.volume"
	Entries   attribute.Key = "tabletd.entries"
	Bytes     attribute.Key = "tabletd.bytes"

	errorType attribute.Key = "error.type"
)

type tracerKey struct{}

// With returns a context whose work is traced, unless provider is nil.
func With(ctx context.Context, provider trace.TracerProvider) context.Context {
	if provider == nil {
		return ctx
	}
	return context.WithValue(ctx, tracerKey{}, provider.Tracer("tabletd"))
}

// Span is work being traced. The zero value does nothing.
type Span struct{ span trace.Span }

// Start begins a span, under the context's own if it has one.
func Start(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, Span) {
	tracer, on := ctx.Value(tracerKey{}).(trace.Tracer)
	if !on {
		return ctx, Span{}
	}
	ctx, span := tracer.Start(ctx, name, options...)
	return ctx, Span{span}
}

// Step runs work in a span. A panic ends the span too, and the guard that
// catches it reports it.
func Step(ctx context.Context, name string, work func(context.Context) error) (err error) {
	ctx, span := Start(ctx, name)
	defer func() { span.End(err) }()
	return work(ctx)
}

// Annotate adds attributes to the context's span.
func Annotate(ctx context.Context, attributes ...attribute.KeyValue) {
	if ctx.Value(tracerKey{}) != nil {
		trace.SpanFromContext(ctx).SetAttributes(attributes...)
	}
}

// Recording reports whether what is added to the span is kept.
func (s Span) Recording() bool { return s.span != nil && s.span.IsRecording() }

// Fail marks the span as failed, in a way that has a short, fixed name.
func (s Span) Fail(kind string) {
	if s.Recording() {
		s.span.SetAttributes(errorType.String(kind))
		s.span.SetStatus(codes.Error, "")
	}
}

// End ends the span, and records err if there is one.
func (s Span) End(err error) {
	if s.span == nil {
		return
	}
	if err != nil && s.Recording() {
		// One string that is not UTF-8 would keep a whole batch from being encoded.
		message := strings.ToValidUTF8(guard.Redact(err), "\uFFFD")
		s.span.AddEvent("exception", trace.WithAttributes(attribute.String("exception.message", message)))
		s.span.SetStatus(codes.Error, message)
	}
	s.span.End()
}

// maxCallers bounds the traces that one piece of work is tied to.
const maxCallers = 16

// Callers are the spans that wait for one piece of work, which has yet to start.
type Callers []trace.SpanContext

// Add notes the context's span, if it is being traced.
func (c *Callers) Add(ctx context.Context) {
	if caller := trace.SpanContextFromContext(ctx); caller.IsSampled() && len(*c) < maxCallers {
		*c = append(*c, caller)
	}
}

// Start begins the work's span in the first caller's trace, with links to the
// others. Work that nobody waits for begins a trace of its own.
func (c Callers) Start(ctx context.Context, name string) (context.Context, Span) {
	if len(c) == 0 {
		return Start(ctx, name)
	}
	var links []trace.Link
	for _, other := range c[1:] {
		links = append(links, trace.Link{SpanContext: other})
	}
	return Start(trace.ContextWithSpanContext(ctx, c[0]), name, trace.WithLinks(links...))
}
