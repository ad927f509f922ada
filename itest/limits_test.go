package itest

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"tabletd/cell"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

func TestSizeLimitsAreRefusedByName(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, "general.server.message.size.max=512K", "general.server.scan.ranges.max=3")
	n.create("t")
	ctx, root := n.ctx, n.Credential
	write := func(m cell.Mutation) error { return n.Write(ctx, "t", []cell.Mutation{m}) }
	value := strings.Repeat("v", 300<<10)

	wantError(t, write(put("frame", value+value)), "general.server.message.size.max")
	wantRaised[plainException](t, write(wideMutation(value, 300, "")), "a mutation takes", "the limit is 67108864")
	nested := func(depth int) cell.Mutation {
		return putColumn("label", "f", "q", strings.Repeat("(", depth)+"A"+strings.Repeat(")", depth), "")
	}
	must(t, write(nested(1000)))
	wantRaised[plainException](t, write(nested(200_000)), "nest more than 1000 deep")

	must(t, write(put("a", value)))
	must(t, write(put("b", value)))
	scanner := n.newScanner("t", nil)
	wantRaised[securityException](t, errorOf(n.Proxy.NextK(ctx, scanner, 2)), "general.server.message.size.max")
	wantSame(t, append(n.page(scanner, 1), n.page(scanner, 5)...), []string{"a f:q " + value, "b f:q " + value})

	ranges := []*proxy.Range{rowsFromTo("a", "b"), rowsFromTo("b", "c"), rowsFromTo("c", "d"), rowsFromTo("d", "e")}
	must(t, errorOf(n.Proxy.CreateBatchScanner(ctx, root, "t", &proxy.BatchScanOptions{Ranges: ranges[:3]})))
	wantRaised[plainException](t, errorOf(n.Proxy.CreateBatchScanner(ctx, root, "t", &proxy.BatchScanOptions{Ranges: ranges})), "general.server.scan.ranges.max")

	writer := n.newWriter("t")
	must(t, n.Proxy.Update(ctx, writer, cellsOf("frame="+value+value)))
	wantError(t, n.Proxy.Flush(ctx, writer))
	wantRaised[rejectedException](t, n.dial("root", rootPassword).Proxy.Flush(ctx, writer), "general.server.message.size.max")
}

func TestCountLimitsAreRefusedByName(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, "general.server.scanners.max=2", "general.server.writers.max=2", "general.server.connections.max=2")
	n.create("t")
	n.fill("t", 0, 3)
	ctx, root := n.ctx, n.Credential

	first, second := n.newScanner("t", nil), n.newScanner("t", nil)
	wantRaised[plainException](t, errorOf(n.Proxy.CreateScanner(ctx, root, "t", nil)), "general.server.scanners.max")
	must(t, n.Proxy.CloseScanner(ctx, first))
	n.newScanner("t", nil)
	n.page(second, 9)
	n.newScanner("t", nil) // one that was read to its end makes way

	first, _ = n.newWriter("t"), n.newWriter("t")
	wantRaised[plainException](t, errorOf(n.Proxy.CreateWriter(ctx, root, "t", nil)), "general.server.writers.max")
	must(t, n.Proxy.CloseWriter(ctx, first))
	n.newWriter("t")
	conditional := func() error {
		return errorOf(n.Proxy.CreateConditionalWriter(ctx, root, "t", &proxy.ConditionalWriterOptions{}))
	}
	must(t, conditional())
	must(t, conditional())
	wantRaised[plainException](t, conditional(), "general.server.writers.max")

	connect := func() error {
		c, err := thrift.Dial(ctx, n.address, thrift.Options{User: "root", Password: rootPassword})
		if err == nil {
			err = c.Close()
		}
		return err
	}
	other := n.dial("root", rootPassword)
	wantError(t, connect(), "general.server.connections.max")
	must(t, other.Close())
	eventually(t, "the closed connection makes way", func() bool { return connect() == nil })
}

func TestIdleScannersAndWritersExpire(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, "general.server.session.idle.max=300ms")
	n.create("t")
	ctx, root := n.ctx, n.Credential
	conditional := result(n.Proxy.CreateConditionalWriter(ctx, root, "t", &proxy.ConditionalWriterOptions{})).of(t)
	var writer string
	eventually(t, "an expired writer's buffer is written", func() bool {
		// On a busy machine a writer may expire before its update, which breaks the connection.
		row, err := n.Proxy.GetMaxRow(ctx, root, "t", nil, nil, true, nil, true)
		if writer == "" || err != nil {
			writer = n.newWriter("t")
			must(t, n.Proxy.Update(ctx, writer, cellsOf("r=v")))
		}
		return row != nil
	})
	scanner := n.newScanner("t", nil)
	eventually(t, "the scanner expires", func() bool { return len(result(n.Proxy.GetActiveScans(ctx, root, n.address)).of(t)) == 0 })
	const setting = "general.server.session.idle.max"
	wantRaised[*proxy.UnknownScanner](t, errorOf(n.Proxy.NextK(ctx, scanner, 1)), setting)
	wantRaised[*proxy.UnknownWriter](t, n.dial("root", rootPassword).Proxy.Flush(ctx, writer), setting)
	wantRaised[*proxy.UnknownWriter](t, errorOf(n.Proxy.UpdateRowsConditionally(ctx, conditional, nil)), setting)
}

func TestScannersLeftWithARefusedReplyMakeWay(t *testing.T) {
	t.Parallel()
	n := startOnMem(t, "general.server.message.size.max=64K")
	n.create("t")
	want, opened := n.fill("t", 0, 3000), 0
	refused := func() string {
		id := n.newScanner("t", nil)
		opened++
		wantError(t, errorOf(n.Proxy.NextK(n.ctx, id, 3000)), "ask for fewer")
		return id
	}
	resumed, abandoned := refused(), refused()
	wantSame(t, n.page(resumed, 1), want[:1])
	eventually(t, "a scanner makes way", func() bool {
		refused()
		return len(result(n.Proxy.GetActiveScans(n.ctx, n.Credential, n.address)).of(t)) < opened
	})
	wantRaised[*proxy.UnknownScanner](t, errorOf(n.Proxy.NextK(n.ctx, abandoned, 1)))
	wantSame(t, n.page(resumed, 1), want[1:2])
}

// This measures the process's heap, so it does not run in parallel.
func TestAbandonedScannersAndWritersHoldLittleMemory(t *testing.T) {
	n := start(t, server.Options{Properties: pairs("tserver.memory.maps.max=4M", "tserver.cache.data.size=0", "table.durability=none")})
	n.create("t")
	heapMiB := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // pools are emptied in two steps
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc >> 20)
	}
	before, value := heapMiB(), strings.Repeat("v", 32<<10)

	// 64 MiB go into one row, through a writer that asks to buffer it all.
	writer := result(n.Proxy.CreateWriter(n.ctx, n.Credential, "t", &proxy.WriterOptions{MaxMemory: 1 << 40})).of(t)
	for i := range 2048 {
		column := &proxy.ColumnUpdate{ColFamily: []byte("f"), ColQualifier: fmt.Append(nil, i), Value: []byte(value)}
		must(t, n.Proxy.Update(n.ctx, writer, map[string][]*proxy.ColumnUpdate{"row": {column}}))
	}
	n.flush("t")
	if grown := heapMiB() - before; grown > 16 {
		t.Errorf("an unflushed writer of 64 MiB holds %d MiB", grown)
	}
	before = heapMiB()
	for range 20 {
		wantPrinted(t, len(n.page(n.newScanner("t", nil), 30)), "30")
	}
	if grown := heapMiB() - before; grown > 20*4 {
		t.Errorf("20 scanners of 64 MiB hold %d MiB", grown)
	}

	// A client that asks for everything at once is refused, and then leaves.
	before = heapMiB()
	for range 4 {
		wantError(t, errorOf(n.Proxy.NextK(n.ctx, n.newScanner("t", nil), 1<<31-1)), "general.server.message.size.max")
	}
	if grown := heapMiB() - before; grown > 4*20 {
		t.Errorf("4 scanners that were refused a reply of 16 MiB hold %d MiB", grown)
	}
}
