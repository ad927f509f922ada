package itest

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	apache "github.com/apache/thrift/lib/go/thrift"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// writeCallBytes returns an updateAndFlush of two rows, as Thrift's own library encodes it.
func (n *node) writeCallBytes(table string) []byte {
	n.t.Helper()
	buffer := apache.NewTMemoryBuffer()
	out := apache.NewTCompactProtocolConf(buffer, nil)
	args := &proxy.AccumuloProxyUpdateAndFlushArgs{Credential: n.Credential, TableName: table, Cells: rowUpdates("x", "unwanted")}
	maps.Copy(args.Cells, rowUpdates("y", "unwanted"))
	must(n.t, out.WriteMessageBegin(n.ctx, "updateAndFlush", apache.CALL, 1))
	must(n.t, args.Write(n.ctx, out))
	return buffer.Bytes()
}

func lengthPrefixed(length int, body []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(length)), body...)
}

// answerTo sends bytes and nothing more on a new connection, and returns the
// exception that comes back.
func (n *node) answerTo(request []byte) error {
	n.t.Helper()
	conn, err := new(net.Dialer).DialContext(n.ctx, "tcp", n.address)
	must(n.t, err)
	defer func() { _ = conn.Close() }()
	must(n.t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = conn.Write(request)
	must(n.t, err)
	must(n.t, conn.(*net.TCPConn).CloseWrite())

	in := apache.NewTCompactProtocolConf(apache.NewTFramedTransportConf(apache.NewStreamTransportR(conn), nil), nil)
	_, kind, _, err := in.ReadMessageBegin(n.ctx)
	if must(n.t, err); kind != apache.EXCEPTION {
		return nil
	}
	exception := apache.NewTApplicationException(0, "")
	must(n.t, exception.Read(n.ctx, in))
	return exception
}

// bystander opens a writer with an update in its buffer. The function it returns
// flushes that, which fails if the connection was broken meanwhile.
func (n *node) bystander(table string) (check func()) {
	n.t.Helper()
	c := n.sameLogin()
	writer, err := c.Proxy.CreateWriter(n.ctx, c.Credential, table, &proxy.WriterOptions{})
	must(n.t, err)
	must(n.t, c.Proxy.Update(n.ctx, writer, rowUpdates("bystander", "1")))
	return func() {
		n.t.Helper()
		must(n.t, c.Proxy.CloseWriter(n.ctx, writer))
	}
}

func TestBadInputHarmsNothing(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, "general.server.message.size.max=64K")
	n.create("t")
	n.write("t", put("bystander", "1"))
	stored := func(n *node) (all []string) {
		tables, err := n.Proxy.ListTables(n.ctx, n.Credential)
		must(n.t, err)
		for _, scope := range []string{"", "t"} {
			config, err := n.Admin.GetConfig(n.ctx, n.Credential, scopeOf(scope))
			must(n.t, err)
			all = append(all, config.String())
		}
		cells, err := n.tryScan("t", nil)
		must(n.t, err)
		return append(append(all, tables...), cells...)
	}
	before := stored(n)

	for name, send := range map[string]func(*node){
		"malformed_frame":  sendMalformedFrames,
		"oversized_frame":  sendOversizedFrames,
		"http_request":     sendHTTPToThrift,
		"wrong_password":   sendWrongPasswords,
		"unknown_table":    sendToUnknownTable,
		"invalid_property": sendInvalidProperties,
	} {
		t.Run(name, func(t *testing.T) {
			n := n.within(t)
			unharmed := n.bystander("t")
			send(n)
			unharmed()
			wantSame(t, stored(n), before)
		})
	}
	wantSame(t, stored(n.afterKill()), before)
}

func sendMalformedFrames(n *node) {
	n.create("control")
	whole := n.writeCallBytes("control")
	must(n.t, n.answerTo(lengthPrefixed(len(whole), whole)))
	n.wantCells("control", []string{"x f:q unwanted", "y f:q unwanted"})
	must(n.t, n.Proxy.DeleteTable(n.ctx, n.Credential, "control"))

	call := n.writeCallBytes("t")
	cut := call[:len(call)-5] // within the second row, after a whole first one
	wantError(n.t, n.answerTo(lengthPrefixed(len(cut), cut)), "arguments of updateAndFlush")
	wantError(n.t, n.answerTo(lengthPrefixed(len(call), cut)), "ended within a frame")
	wantError(n.t, n.answerTo(lengthPrefixed(9, []byte("gibberish"))), "protocol")
	wantError(n.t, n.answerTo(lengthPrefixed(0, nil)), "malformed")
	misspelt := bytes.Replace(call, []byte("Flush"), []byte("Blush"), 1)
	wantError(n.t, n.answerTo(lengthPrefixed(len(misspelt), misspelt)), "unknown method", "updateAndBlush")
}

func sendOversizedFrames(n *node) {
	const limit = "general.server.message.size.max"
	large := strings.Repeat("v", 64<<10)
	wantError(n.t, n.Write(n.ctx, "t", []cell.Mutation{put("x", "unwanted"), put("y", large)}), limit, "65536")
	wantError(n.t, n.answerTo(lengthPrefixed(1<<31-1, n.writeCallBytes("t"))), limit)

	// A oneway update has no reply, so its writer's next flush tells.
	writer, err := n.Proxy.CreateWriter(n.ctx, n.Credential, "t", &proxy.WriterOptions{})
	must(n.t, err)
	must(n.t, n.Proxy.Update(n.ctx, writer, rowUpdates("y", large)))
	wantError(n.t, n.Proxy.Flush(n.ctx, writer), limit)
	n.Client = n.sameLogin()
}

func sendHTTPToThrift(n *node) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		request, err := http.NewRequestWithContext(n.ctx, method, "http://"+n.address+"/metrics", bytes.NewReader(n.writeCallBytes("t")))
		must(n.t, err)
		response, err := http.DefaultClient.Do(request)
		must(n.t, err)
		body, err := io.ReadAll(response.Body)
		must(n.t, err)
		must(n.t, response.Body.Close())
		if response.StatusCode != http.StatusBadRequest || !strings.Contains(string(body), "speaks Thrift, not HTTP") {
			n.t.Fatalf("%s got %s: %s", method, response.Status, body)
		}
	}
}

func sendWrongPasswords(n *node) {
	for _, user := range []string{"root", "nobody"} {
		_, err := thrift.Dial(n.ctx, n.address, thrift.Options{User: user, Password: "a wrong guess"})
		wantRaised[*proxy.AccumuloSecurityException](n.t, err, "BAD_CREDENTIALS")
	}
	notAToken := []byte("a wrong guess")
	wantRaised[*proxy.AccumuloSecurityException](n.t, n.Proxy.CreateTable(n.ctx, notAToken, "u", true, proxy.TimeType_MILLIS))
	wantError(n.t, n.Proxy.UpdateAndFlush(n.ctx, notAToken, "t", rowUpdates("x", "unwanted")), "BAD_CREDENTIALS")
	wantRaised[*admin.Denied](n.t, n.Admin.UpdateConfig(n.ctx, notAToken, scopeOf("t"), &admin.ConfigChange{ToSet: pairs(noMajcs)}))
	if strings.Contains(n.log.String(), "a wrong guess") {
		n.t.Fatal("the log holds a password")
	}
}

func sendToUnknownTable(n *node) {
	const table = "nonesuch"
	_, scanErr := n.tryScan(table, nil)
	_, writerErr := n.Proxy.CreateWriter(n.ctx, n.Credential, table, &proxy.WriterOptions{})
	for _, err := range []error{
		scanErr, writerErr,
		n.Write(n.ctx, table, []cell.Mutation{put("x", "unwanted")}),
		n.Proxy.FlushTable(n.ctx, n.Credential, table, nil, nil, true),
		n.Proxy.AddSplits(n.ctx, n.Credential, table, byteRows("m")),
		n.Proxy.OfflineTable(n.ctx, n.Credential, table, true),
		n.Proxy.SetTableProperty(n.ctx, n.Credential, table, "table.file.max", "3"),
		n.Proxy.DeleteTable(n.ctx, n.Credential, table),
	} {
		wantRaised[*proxy.TableNotFoundException](n.t, err, table, "does not exist")
	}
	wantRaised[*admin.NotFound](n.t, n.Admin.Unload(n.ctx, n.Credential, table, &admin.TabletOptions{}), table)
	wantRaised[*proxy.AccumuloException](n.t, n.Proxy.CreateTable(n.ctx, n.Credential, "no/such", true, proxy.TimeType_MILLIS), "invalid table name")
}

func sendInvalidProperties(n *node) {
	for key, value := range pairs("table.split.threshold=lots", "table.durability=forever", "table.file.max=-1", "nonsense=1") {
		wantRaised[*proxy.AccumuloException](n.t, n.Proxy.SetTableProperty(n.ctx, n.Credential, "t", key, value), key)
		wantRaised[*proxy.AccumuloException](n.t, n.Proxy.SetProperty(n.ctx, n.Credential, key, value), key)
		// Force skips only the dry run, and the sound pair is not stored by itself.
		change := &admin.ConfigChange{ToSet: pairs(noMajcs, key+"="+value), Force: true}
		wantRaised[*admin.InvalidArgument](n.t, n.Admin.UpdateConfig(n.ctx, n.Credential, scopeOf("t"), change), key)
	}
	wantRaised[*proxy.AccumuloException](n.t, n.Proxy.SetTableProperty(n.ctx, n.Credential, "t", loaderContext, "nowhere"), loaderContext, "nowhere")
	for property, cause := range map[string]string{loaderContext + "=nowhere": "nowhere", mincFaultKey + "=30,com.example.Missing": "com.example.Missing"} {
		change := &admin.ConfigChange{ToSet: pairs(noMajcs, property)}
		wantRaised[*admin.InvalidArgument](n.t, n.Admin.UpdateConfig(n.ctx, n.Credential, scopeOf("t"), change), cause)
	}
}

// trappedLog panics at a record about the table "trap". An embedding program's
// logger is code that handlers call directly.
type trappedLog struct{ slog.Handler }

func (h trappedLog) Handle(ctx context.Context, r slog.Record) error {
	r.Attrs(func(a slog.Attr) bool {
		if a.Key == "table" && a.Value.String() == "trap" {
			panic("the trap was sprung")
		}
		return true
	})
	return h.Handler.Handle(ctx, r)
}

func TestHandlerPanicEndsOnlyItsCall(t *testing.T) {
	t.Parallel()
	n := &node{t: t, ctx: t.Context(), log: newLogBuffer(t)}
	var err error
	n.server, err = server.Start(n.ctx, server.Options{
		DataDir: "/data", FS: faultfs.NewMem(), RootPassword: rootPassword,
		Logger: slog.New(trappedLog{slog.NewTextHandler(n.log, nil)}),
	})
	must(t, err)
	defer func() { must(t, n.stop()) }()
	n.address = n.server.Address()
	n.Client = n.dial("root", rootPassword)
	n.create("t")
	unharmed := n.bystander("t")
	writer, err := n.Proxy.CreateWriter(n.ctx, n.Credential, "t", &proxy.WriterOptions{})
	must(t, err)
	must(t, n.Proxy.Update(n.ctx, writer, rowUpdates("same connection", "1")))

	err = n.Proxy.CreateTable(n.ctx, n.Credential, "trap", true, proxy.TimeType_MILLIS)
	wantRaised[apache.TApplicationException](t, err, "createTable", "the handler crashed")
	if log := n.log.String(); !strings.Contains(log, "the trap was sprung") || !strings.Contains(log, "trappedLog.Handle") {
		t.Fatal("the log lacks the panic or its stack")
	}
	must(t, n.Proxy.CloseWriter(n.ctx, writer))
	unharmed()
	n.wantCells("t", []string{"bystander f:q 1", "same connection f:q 1"})
	n.create("another") // it left no lock behind
}
