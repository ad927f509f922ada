package itest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	apache "github.com/apache/thrift/lib/go/thrift"

	"tabletd/thrift/proxy"
)

// omittingProtocol leaves out one field wherever it is nil. Go's generated code
// sends most nil fields as empty ones, unlike Java's and Python's.
type omittingProtocol struct {
	apache.TProtocol
	field string
	id    int16
	kind  apache.TType
	// pending says that the field has begun, and is not yet written.
	pending bool
}

func (p *omittingProtocol) WriteFieldBegin(ctx context.Context, name string, kind apache.TType, id int16) error {
	if name != p.field {
		return p.TProtocol.WriteFieldBegin(ctx, name, kind, id)
	}
	p.id, p.kind, p.pending = id, kind, true
	return nil
}

// write writes the start of a value, unless it is the field's and is absent.
func (p *omittingProtocol) write(ctx context.Context, absent bool, value func() error) error {
	if p.pending {
		if p.pending = false; absent {
			return nil
		}
		if err := p.TProtocol.WriteFieldBegin(ctx, p.field, p.kind, p.id); err != nil {
			return err
		}
	}
	return value()
}

func (p *omittingProtocol) WriteBinary(ctx context.Context, value []byte) error {
	return p.write(ctx, value == nil, func() error { return p.TProtocol.WriteBinary(ctx, value) })
}

func (p *omittingProtocol) WriteI32(ctx context.Context, value int32) error {
	return p.write(ctx, value == 0, func() error { return p.TProtocol.WriteI32(ctx, value) })
}

func (p *omittingProtocol) WriteI64(ctx context.Context, value int64) error {
	return p.write(ctx, value == 0, func() error { return p.TProtocol.WriteI64(ctx, value) })
}

// The compact protocol writes nothing at the end of a map or a field.
func (p *omittingProtocol) WriteMapBegin(ctx context.Context, key, value apache.TType, size int) error {
	return p.write(ctx, size == 0, func() error { return p.TProtocol.WriteMapBegin(ctx, key, value, size) })
}

// omitting returns a connection of Thrift's own client that leaves out the
// fields of this name that are nil or zero.
func (n *node) omitting(field string) *node {
	n.t.Helper()
	config := &apache.TConfiguration{ConnectTimeout: patience, SocketTimeout: patience}
	transport := apache.NewTFramedTransportConf(apache.NewTSocketConf(n.address, config), config)
	must(n.t, transport.Open())
	n.t.Cleanup(func() { _ = transport.Close() })
	protocol := apache.NewTCompactProtocolConf(transport, config)
	client := *n.Client
	client.Proxy = proxy.NewAccumuloProxyClient(apache.NewTStandardClient(protocol, &omittingProtocol{TProtocol: protocol, field: field}))
	return n.through(&client)
}

func TestAbsentValues(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	ctx, root := n.ctx, n.Credential
	before := time.Now().UnixMilli()
	must(t, n.omitting("type").Proxy.CreateTable(ctx, root, "t", true, proxy.TimeType_LOGICAL)) // which is 0
	n.write("t", put("a", "1"), put("b", "2"))
	if stamp := n.timestampsOf("t", "a")[0]; stamp < before {
		t.Fatalf("without a time type, the first timestamp is %d", stamp)
	}

	from := &proxy.Range{Start: &proxy.Key{Row: []byte("a"), ColFamily: []byte("f"), ColQualifier: []byte("q")}, StartInclusive: true}
	rows := func(n *node) string { return fmt.Sprint(n.page(n.newScanner("t", &proxy.ScanOptions{Range: from}), 9)) }
	wantPrinted(t, rows(n), "[b f:q 2]")
	wantPrinted(t, rows(n.omitting("timestamp")), "[a f:q 1 b f:q 2]")
	from.Start = &proxy.Key{Timestamp: 1}
	for _, field := range []string{"row", "colFamily", "colQualifier", "colVisibility"} {
		wantPrinted(t, rows(n.omitting(field)), "[a f:q 1 b f:q 2]")
	}

	bare, setting := n.omitting("properties"), iteratorAt(1, "i", coreIterators+"SortedKeyIterator")
	wantRaised[plainException](t, errorOf(bare.Proxy.CreateScanner(ctx, root, "t", scanningWith(setting))), "properties must be present")
	wantRaised[plainException](t, bare.Proxy.AttachIterator(ctx, root, "t", setting, scanScope), "properties must be present")
	n.wantScan("t", scanningWith(setting), "a f:q ", "b f:q ")

	nameless := &proxy.ConditionalUpdates{Conditions: []*proxy.Condition{{Column: &proxy.Column{}}}, Updates: settingValue("1")}
	wantRaised[plainException](t, errorOf(n.omitting("colFamily").Proxy.UpdateRowConditionally(ctx, root, "t", []byte("r"), nameless)), "family")
	for _, method := range []string{"AddSplits", "AttachIterator", "SetLocalityGroups", "SplitRangeByTablets", "UpdateAndFlush", "UpdateRowConditionally"} {
		wantRaised[plainException](t, n.invoke(method, root, "t"), "must be present")
	}
	wantRaised[securityException](t, errorOf(n.Proxy.Login(ctx, "root", nil)), "password")
}

// Whatever else is absent, a call answers and leaves the connection usable.
func TestNoCallCrashesWithoutItsArguments(t *testing.T) {
	t.Parallel()
	n := startOnMem(t)
	for _, name := range serviceMethods() {
		method, takesCredential := n.methodNamed(name)
		if !takesCredential {
			continue
		}
		if !result(n.Proxy.TableExists(n.ctx, n.Credential, "t")).of(t) {
			n.create("t")
		}
		must(t, n.Proxy.OnlineTable(n.ctx, n.Credential, "t", true))
		var args []any
		if method.Type().NumIn() > 2 && method.Type().In(2).Name() == "string" {
			args = append(args, "t")
		}
		if crash, ok := errors.AsType[apache.TApplicationException](n.invoke(name, n.Credential, args...)); ok && crash.TypeId() != apache.MISSING_RESULT {
			t.Errorf("%s: %v", name, crash)
		}
	}
}
