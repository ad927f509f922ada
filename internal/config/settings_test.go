package config

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"tabletd/cell"
)

func TestParseServer(t *testing.T) {
	got, err := ParseServer(nil)
	wantError(t, "defaults", err, "")
	wantEqual(t, "defaults", got, Server{
		MemoryBytes: 256 << 20, LogSegmentBytes: 64 << 20, HoldTimeout: 30 * time.Second,
		StallTimeout: 2 * time.Minute, ScanStallTimeout: 2 * time.Minute, OperationWait: 5 * time.Minute,
		MincWorkers: 4, MajcWorkers: 2, BlockCacheBytes: 64 << 20, MaxOpenFiles: 1000, MaxFrameBytes: 16 << 20,
		MaxConnections: 10000, MaxScanners: 10000, MaxWriters: 10000, SessionIdle: 10 * time.Minute,
		MaxScanRanges: 1000000, Wasm: Wasm{128 * mib, gib, 5 * time.Second},
		SharedSecretUser: "root", Lease: 5 * time.Second, BalanceEvery: 5 * time.Second,
		StandbyDown: 5 * time.Minute, Copy: Copy{BytesPerSecond: 256 << 20, LogBytes: 1 << 30, Idle: time.Minute, Keep: 15 * time.Minute},
		Etcd: Etcd{Compact: true}, S3: S3{Region: "us-east-1"},
	})

	got, err = ParseServer(Merge(Defaults(), props{
		"tserver.memory.maps.max": "64K", "tserver.walog.max.size": "4K", "tserver.wal.volume": "/log",
		"instance.volumes": "/a, file:///b,", "tserver.hold.time.max": "50ms", "tserver.compaction.stall.timeout": "1",
		"tserver.scan.stall.timeout": "2s", "general.operation.wait.max": "3s",
		"tserver.compaction.minor.concurrent.max": "1", "tserver.compaction.major.concurrent.max": "3",
		"tserver.cache.data.size": "0", "tserver.scan.files.open.max": "5", "general.server.message.size.max": "1K",
		"general.server.connections.max": "6", "general.server.scanners.max": "7", "general.server.writers.max": "8",
		"general.server.session.idle.max": "4s", "general.server.scan.ranges.max": "9", "general.server.secret.user": "app",
		"rpc.tls.cert.file": "c", "rpc.tls.key.file": "k", "rpc.tls.client.ca.file": "ca",
		"instance.rpc.ssl.enabled": "true", "instance.rpc.ssl.clientAuth": "true", "rpc.tls.server.ca.file": "sca",
		"instance.lease.time": "2s", "manager.balance.interval": "0", "instance.etcd.tls.ca.file": "eca",
		"instance.etcd.tls.cert.file": "ec", "instance.etcd.tls.key.file": "ek", "instance.etcd.user": "eu",
		"instance.etcd.password": "ep", "instance.etcd.compact": "false", "instance.s3.endpoint": "http://127.0.0.1:1/", "instance.s3.region": "r",
		"instance.s3.access.key": "a", "instance.s3.secret.key": "s", "instance.s3.ca.file": "s3ca",
		"manager.standby.down.time": "5s", "tserver.copy.rate.max": "0", "tserver.copy.log.max": "2K",
		"tserver.copy.idle.timeout": "6s", "tserver.copy.keep.time": "7s",
		"tserver.wasm.memory.max": "2M", "tserver.wasm.memory.total.max": "3M", "tserver.wasm.call.timeout": "8s",
	}))
	wantError(t, "all set", err, "")
	wantEqual(t, "all set", got, Server{
		MemoryBytes: 64 << 10, LogSegmentBytes: 4 << 10, LogVolume: "/log", Volumes: []string{"/a", "file:///b"},
		StandbyDown: 5 * time.Second, Copy: Copy{LogBytes: 2 << 10, Idle: 6 * time.Second, Keep: 7 * time.Second},
		HoldTimeout: 50 * time.Millisecond, StallTimeout: time.Second, ScanStallTimeout: 2 * time.Second,
		OperationWait: 3 * time.Second, MincWorkers: 1, MajcWorkers: 3, MaxOpenFiles: 5, MaxFrameBytes: 1 << 10,
		MaxConnections: 6, MaxScanners: 7, MaxWriters: 8, SessionIdle: 4 * time.Second, MaxScanRanges: 9,
		Wasm:             Wasm{2 * mib, 3 * mib, 8 * time.Second},
		SharedSecretUser: "app", TLSCertFile: "c", TLSKeyFile: "k", TLSClientCAFile: "ca", TLSServerCAFile: "sca",
		Lease: 2 * time.Second, Etcd: Etcd{"eca", "ec", "ek", "eu", "ep", false}, S3: S3{"http://127.0.0.1:1/", "r", "a", "s", "s3ca"},
	})
}

func TestServerIsNeverSilentlyPlain(t *testing.T) {
	for _, c := range []struct {
		site props
		want string
	}{
		{props{keyTLSCert: "c"}, "set " + keyTLSKey},
		{props{keyTLSKey: "k"}, "set " + keyTLSCert},
		{props{keyTLSClientCA: "ca"}, "set " + keyTLSCert},
		{props{keyTLSServerCA: "ca"}, "set " + keyTLSCert},
		{props{keyEtcdCert: "c"}, "set " + keyEtcdKey},
		{props{"instance.rpc.ssl.enabled": "TRUE"}, "set " + keyTLSCert},
		{props{"instance.rpc.ssl.enabled": "yes"}, "true or false"},
		{props{"instance.rpc.sasl.enabled": "true"}, "Kerberos"},
		{props{keyTLSCert: "c", keyTLSKey: "k", keySSLClientAuth: "true"}, "set " + keyTLSClientCA},
	} {
		_, err := ParseServer(c.site)
		wantError(t, fmt.Sprint(c.site), err, c.want)
		_, err = CheckSite(c.site)
		wantError(t, fmt.Sprint(c.site), err, c.want)
	}
}

func TestParseTable(t *testing.T) {
	for _, c := range []struct {
		set    props
		change func(*Table)
		badKey string
	}{
		{nil, func(*Table) {}, ""},
		{props{"table.durability": "None"}, func(w *Table) { w.Durability = cell.DurabilityNone }, ""},
		{props{"table.durability": "log"}, func(w *Table) { w.Durability = cell.DurabilityLog }, ""},
		{props{"table.durability": "flush"}, func(w *Table) { w.Durability = cell.DurabilityFlush }, ""},
		{props{"table.durability": "default"}, func(*Table) {}, ""},
		{props{"table.split.threshold": "1K", "table.split.endrow.size.max": "5", "table.spill.max": "0"},
			func(w *Table) { w.SplitThresholdBytes, w.MaxEndRowBytes, w.SpillQuotaBytes = 1024, 5, 0 }, ""},
		{props{"table.compaction.major.ratio": "150%"}, func(w *Table) { w.MajcRatio = 1.5 }, ""},
		{props{"table.compaction.major.ratio": "0"}, func(w *Table) { w.MajcRatio = 1 }, ""},
		{props{"table.file.max": "0"}, func(w *Table) { w.MaxFiles = 999 }, ""},
		{props{"table.compaction.minor.idle": "2"}, func(w *Table) { w.IdleFlush = 2 * time.Second }, ""},
		{props{"table.scan.max.memory": "0", "table.file.compress.blocksize": "9G"},
			func(w *Table) { w.ScanBatchBytes, w.BlockBytes = 1<<10, 16<<20 }, ""},
		{props{"table.file.compress.type": "none"}, func(w *Table) { w.Uncompressed = true }, ""},
		{props{"table.file.compress.type": "gz"}, func(*Table) {}, ""},
		{props{"table.cache.block.enable": "False", "table.delete.behavior": "FAIL"},
			func(w *Table) { w.CacheBlocks, w.FailOnDelete = false, true }, ""},
		{props{"table.security.scan.visibility.default": "a|b"}, func(w *Table) { w.DefaultVisibility = []byte("a|b") }, ""},
		{props{keyGroups: "g", "table.group.g": "f"}, func(w *Table) { w.Groups = []Group{group("g", "f")} }, ""},
		{props{keyGroups: "g,h", "table.group.g": "f", "table.group.h": "f"}, func(*Table) {}, ""},
		{props{"table.bloom.size": "forced"}, func(*Table) {}, ""},
		{props{keyCodec: "brotli", keyCacheBlocks: "false"}, func(w *Table) { w.CacheBlocks = false }, keyCodec},
		{props{keyDeleteBehavior: "skip"}, func(*Table) {}, keyDeleteBehavior},
		{props{keyDurability: "forced", keySplitThreshold: "forced"}, func(*Table) {}, keyDurability},
	} {
		want := Table{
			Durability: cell.DurabilitySync, SplitThresholdBytes: 1 << 30, MaxEndRowBytes: 10 << 10, MajcRatio: 3,
			MaxFiles: 15, IdleFlush: 5 * time.Minute, SpillQuotaBytes: 10 << 30, ScanBatchBytes: 512 << 10,
			BlockBytes: 8 << 10, CacheBlocks: true,
		}
		c.change(&want)
		got, err := ParseTable(Merge(Defaults(), c.set))
		wantEqual(t, fmt.Sprint(c.set), got, want)
		wantError(t, fmt.Sprint(c.set), err, c.badKey)
		if bad, ok := errors.AsType[*ValueError](err); err != nil && (!ok || bad.Key != c.badKey || bad.Value != c.set[c.badKey]) {
			t.Errorf("%v: got %#v, want a ValueError for %s", c.set, err, c.badKey)
		}
	}
}
