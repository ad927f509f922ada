package config

import "math"

// The keys that this package reads itself.
const (
	keyDurability        = "table.durability"
	keySplitThreshold    = "table.split.threshold"
	keyMaxEndRow         = "table.split.endrow.size.max"
	keyMajcRatio         = "table.compaction.major.ratio"
	keyMaxFiles          = "table.file.max"
	keyIdleFlush         = "table.compaction.minor.idle"
	keySpillQuota        = "table.spill.max"
	keyScanBatch         = "table.scan.max.memory"
	keyBlockSize         = "table.file.compress.blocksize"
	keyCodec             = "table.file.compress.type"
	keyCacheBlocks       = "table.cache.block.enable"
	keyDeleteBehavior    = "table.delete.behavior"
	keyDefaultVisibility = "table.security.scan.visibility.default"
	keyGroups            = "table.groups.enabled"
	prefixGroup          = "table.group."
	keyContext           = "table.class.loader.context"
	keyMemory            = "tserver.memory.maps.max"
	keyLogSegment        = "tserver.wal.max.size"
	keyHoldTimeout       = "tserver.hold.time.max"
	keyStallTimeout      = "tserver.compaction.stall.timeout"
	keyScanStallTimeout  = "tserver.scan.stall.timeout"
	keyOperationWait     = "general.operation.wait.max"
	keyMincWorkers       = "tserver.compaction.minor.concurrent.max"
	keyMajcWorkers       = "tserver.compaction.major.concurrent.max"
	keyBlockCache        = "tserver.cache.data.size"
	keyMaxOpenFiles      = "tserver.scan.files.open.max"
	prefixContext        = "general.vfs.context.classpath."
	keyVolumes           = "instance.volumes"
	keyLogVolume         = "tserver.wal.volume"
	keyChooser           = "general.volume.chooser"
	keyImportDirs        = "general.import.dirs"
	keyMaxFrame          = "general.server.message.size.max"
	keyMaxConnections    = "general.server.connections.max"
	keyMaxScanners       = "general.server.scanners.max"
	keyMaxWriters        = "general.server.writers.max"
	keySessionIdle       = "general.server.session.idle.max"
	keyMaxScanRanges     = "general.server.scan.ranges.max"
	keySecretUser        = "general.server.secret.user"
	keyTLSCert           = "rpc.tls.cert.file"
	keyTLSKey            = "rpc.tls.key.file"
	keyTLSClientCA       = "rpc.tls.client.ca.file"
	keyTLSServerCA       = "rpc.tls.server.ca.file"
	keyLease             = "instance.lease.time"
	keyBalanceEvery      = "manager.balance.interval"
	keyStandbyCount      = "table.standby.count"
	keyStandbyDown       = "manager.standby.down.time"
	keyCopyRate          = "tserver.copy.rate.max"
	keyCopyIdle          = "tserver.copy.idle.timeout"
	keyCopyLog           = "tserver.copy.log.max"
	keyCopyKeep          = "tserver.copy.keep.time"
	keyEtcdCA            = "instance.etcd.tls.ca.file"
	keyEtcdCert          = "instance.etcd.tls.cert.file"
	keyEtcdKey           = "instance.etcd.tls.key.file"
	keyEtcdUser          = "instance.etcd.user"
	keyEtcdPassword      = "instance.etcd.password"
	keyEtcdCompact       = "instance.etcd.compact"
	keyS3Endpoint        = "instance.s3.endpoint"
	keyS3Region          = "instance.s3.region"
	keyS3AccessKey       = "instance.s3.access.key"
	keyS3SecretKey       = "instance.s3.secret.key"
	keyS3CA              = "instance.s3.ca.file"
	keySSL               = "instance.rpc.ssl.enabled"
	keySSLClientAuth     = "instance.rpc.ssl.clientAuth"
	keySASL              = "instance.rpc.sasl.enabled"
	prefixIterator       = "table.iterator."
)

var (
	waitLimits  = span{millisecond, 365 * day}
	countLimits = span{1, math.MaxInt32}
)

// Keys under these prefixes are stored even when they have no definition.
var (
	systemPrefixes = []string{"table.", "tserver."}
	tablePrefixes  = []string{"table.", "tserver.", "general.", "instance.", "rpc."}
)

// definitions is every property tabletd knows, in the order of the manual.
// After a change, run: go test ./internal/config -rewrite
var definitions = []*definition{
	// Tables.
	{key: keyDurability, typ: durabilityType, initial: "sync", scope: tableScope,
		effect: "How far a write has got when it is acknowledged, unless its writer chooses. `default` means `sync`."},
	{key: keySplitThreshold, typ: bytesType, initial: "1G", scope: tableScope,
		effect: "A tablet splits once its files hold more than this."},
	{key: keyMaxEndRow, typ: bytesType, initial: "10k", scope: tableScope,
		effect: "The longest split point. `addSplits` refuses a longer one, and a split by size chooses none over this or 1M."},
	{key: keyMajcRatio, typ: fractionType, initial: "3", scope: tableScope,
		effect: "Files are merged when together they exceed this many times the largest. Below 1 counts as 1."},
	{key: keyMaxFiles, typ: countType, initial: "15", scope: tableScope,
		effect: "Above this many files, a tablet merges some whatever the ratio. 0 means one less than `tserver.scan.files.open.max`. Writes slow down above this many, or 15 if that is more, and are held at three times that."},
	{key: keyIdleFlush, typ: durationType, initial: "5m", scope: tableScope,
		effect: "A tablet is flushed after this long without a write."},
	{key: keySpillQuota, typ: bytesType, initial: "10G", scope: tableScope,
		effect: "How much a table that cannot flush may spill on one server before its writes are held, then refused."},
	{key: keyStandbyCount, typ: countType, initial: "0", scope: tableScope, limits: span{0, 8},
		effect: "How many other servers of a cluster keep a standby of each tablet that is on a private disk."},
	{key: keyScanBatch, typ: bytesType, initial: "512k", scope: tableScope, limits: span{kib, 64 * mib},
		effect: "The size to which a scan's batches grow."},
	{key: keyBlockSize, typ: bytesType, initial: "8k", scope: tableScope, limits: span{256, 16 * mib},
		effect: "The size of a block in new files, before compression. Accumulo's default is 100k."},
	{key: keyCodec, typ: codecType, initial: "snappy", scope: tableScope,
		effect: "`none` leaves new files uncompressed. **With any other codec they are written as snappy.** Accumulo's default is `gz`."},
	{key: keyCacheBlocks, typ: booleanType, initial: "true", scope: tableScope,
		effect: "Whether scans keep the blocks they read in the block cache. Accumulo's default is false."},
	{key: keyDeleteBehavior, typ: deleteType, initial: "process", scope: tableScope,
		effect: "With `fail`, meeting a delete marker is an error."},
	{key: keyDefaultVisibility, typ: textType, scope: tableScope,
		effect: "The label that scans and conditions apply to a cell that has none."},
	{key: keyGroups, typ: textType, scope: tableScope,
		effect: "The locality groups in use, separated by commas."},
	{key: prefixGroup, typ: textType, scope: tableScope,
		effect: "The families of the locality group with this name."},
	{key: keyContext, older: "table.classpath.context", typ: textType, scope: tableScope,
		effect: "The [context](iterators.md#contexts) in which the table's iterator and constraint classes are found."},
	{key: "table.iterator.scan.", typ: textType, scope: tableScope,
		effect: "An iterator for scans: `NAME` is `PRIORITY,CLASS`, and `NAME.opt.KEY` an option."},
	{key: "table.iterator.minc.", typ: textType, scope: tableScope,
		effect: "An iterator for minor compactions: `NAME` is `PRIORITY,CLASS`, and `NAME.opt.KEY` an option."},
	{key: "table.iterator.majc.", typ: textType, scope: tableScope,
		effect: "An iterator for major compactions: `NAME` is `PRIORITY,CLASS`, and `NAME.opt.KEY` an option."},
	{key: "table.constraint.", typ: textType, scope: tableScope,
		effect: "Under a number, the class of a constraint on writes."},
	{key: "table.custom.", typ: textType, scope: tableScope,
		effect: "Free for applications. Volume choosers read `volume.chooser` and `volume.preferred` here."},
	{key: "table.bloom.enabled", typ: booleanType, initial: "false", scope: tableScope,
		why: "row filters are always on"},
	{key: "table.bloom.size", typ: countType, initial: "1048576", scope: tableScope,
		why: "row filters are always on"},
	{key: "table.bloom.error.rate", typ: fractionType, initial: "0.5%", scope: tableScope,
		why: "row filters are always on"},
	{key: "table.bloom.key.functor", typ: classType, initial: "org.apache.accumulo.core.file.keyfunctor.RowFunctor", scope: tableScope,
		why: "row filters are always on"},
	{key: "table.cache.index.enable", typ: booleanType, initial: "true", scope: tableScope},
	{key: "table.file.compress.blocksize.index", typ: bytesType, initial: "128k", scope: tableScope},

	// The server, as system properties or in the site file.
	{key: keyMemory, typ: memoryType, initial: "256M", scope: systemScope, limits: span{16 * kib, 16384 * gib},
		effect: "The budget for all memtables."},
	{key: keyLogSegment, older: "tserver.walog.max.size", typ: bytesType, initial: "64M", scope: systemScope, restart: true, limits: span{4 * kib, 4 * gib},
		effect: "The size of one log segment."},
	{key: keyHoldTimeout, typ: durationType, initial: "30s", scope: systemScope, limits: waitLimits,
		effect: "How long a write is held before it is refused. Waits for the log, a row lock and a closing tablet scale with it."},
	{key: keyStallTimeout, typ: durationType, initial: "2m", scope: systemScope, limits: waitLimits,
		effect: "A compaction attempt, or the loading of a tablet, that makes no progress for this long is abandoned."},
	{key: keyScanStallTimeout, typ: durationType, initial: "2m", scope: systemScope, limits: waitLimits,
		effect: "A scan that makes no progress for this long fails."},
	{key: keyOperationWait, typ: durationType, initial: "5m", scope: systemScope, limits: waitLimits,
		effect: "How long a call such as `addSplits` waits for a broken table to be repaired."},
	{key: keyMincWorkers, typ: countType, initial: "4", scope: systemScope, restart: true, limits: span{1, 1024},
		effect: "How many minor compactions run at once."},
	{key: keyMajcWorkers, typ: countType, initial: "2", scope: systemScope, restart: true, limits: span{1, 1024},
		effect: "How many major compactions run at once."},
	{key: keyBlockCache, typ: memoryType, initial: "64M", scope: systemScope, restart: true, limits: span{0, 16384 * gib},
		effect: "The size of the block cache, which all tables share."},
	{key: keyMaxOpenFiles, typ: countType, initial: "1000", scope: systemScope, restart: true, limits: countLimits,
		effect: "How many data files are kept open."},
	{key: keyBalanceEvery, typ: durationType, initial: "5s", scope: systemScope, limits: span{0, 365 * day},
		effect: "How often a cluster's manager moves tablets to even out the servers. 0 means never."},
	{key: keyStandbyDown, typ: durationType, initial: "5m", scope: systemScope, limits: span{0, 365 * day},
		effect: "How long a server may be down before its standbys are made anew on others."},
	{key: keyCopyRate, typ: bytesType, initial: "256M", scope: systemScope,
		effect: "How much of its tablets' files a server sends to others in a second. 0 means no limit. The log, and what a hand-over flushes, are never slowed."},
	{key: keyCopyIdle, typ: durationType, initial: "1m", scope: systemScope, limits: span{1000 * millisecond, 365 * day},
		effect: "A copy ends when its source has not heard from its target for this long, or its target has made no progress."},
	{key: keyCopyLog, typ: bytesType, initial: "1G", scope: systemScope,
		effect: "How much of the log, beyond its live segments, a server keeps for copies. A standby that falls further behind catches up from files."},
	{key: keyCopyKeep, typ: durationType, initial: "15m", scope: systemScope, limits: span{0, 365 * day},
		effect: "How long the target of a copy that was given up keeps what it had fetched, for another try."},
	{key: "general.custom.", typ: textType, scope: systemScope,
		effect: "Free for applications. Volume choosers read `volume.chooser.SCOPE`, `volume.preferred.SCOPE` and `spaceaware.volume.chooser.recompute.interval` here."},
	{key: prefixContext, typ: textType, scope: systemScope,
		effect: "The [WebAssembly modules](writing-iterators.md) of the context with this name: absolute paths or `file:` URIs, separated by commas. Jars cannot be loaded."},
	{key: keyWasmMemory, typ: bytesType, initial: "128M", scope: systemScope, limits: span{mib, 2047 * mib},
		effect: "The memory of one instance of a module. A quarter of it is the largest row or cell that a guest is given."},
	{key: keyWasmTotalMemory, typ: memoryType, initial: "1G", scope: systemScope, limits: span{mib, 16384 * gib},
		effect: "The memory of all instances. One table may have half."},
	{key: keyWasmTimeout, typ: durationType, initial: "5s", scope: systemScope, limits: span{millisecond, day},
		effect: "How long a guest may take over one batch."},

	// The server, in the site file only.
	{key: keyVolumes, typ: textType, scope: siteScope,
		effect: "The volumes for data files, separated by commas: directories, or `s3://BUCKET/PREFIX`. Empty means the data directory. In a cluster all servers share them."},
	{key: keyLogVolume, typ: textType, scope: siteScope,
		effect: "The volume for the log and spills. Empty means the data directory. In a cluster all servers share it."},
	{key: keyChooser, typ: classType, initial: "org.apache.accumulo.core.spi.fs.RandomVolumeChooser", scope: siteScope, required: true,
		effect: "Picks the volume for each new file."},
	{key: keyImportDirs, typ: textType, scope: siteScope,
		effect: "The directories within which [imports](migrating.md) read and exports write, as absolute paths separated by commas. Empty means none."},
	{key: keyMaxFrame, typ: bytesType, initial: "16M", scope: siteScope, limits: span{kib, 2047 * mib},
		effect: "The largest Thrift request, and the largest reply of `nextK` or `nextEntry`."},
	{key: keyMaxConnections, typ: countType, initial: "10000", scope: siteScope, limits: countLimits,
		effect: "How many connections may be open."},
	{key: keyMaxScanners, typ: countType, initial: "10000", scope: siteScope, limits: countLimits,
		effect: "How many scanners may be open."},
	{key: keyMaxWriters, typ: countType, initial: "10000", scope: siteScope, limits: countLimits,
		effect: "How many writers may be open, and besides them how many conditional writers."},
	{key: keySessionIdle, typ: durationType, initial: "10m", scope: siteScope, limits: waitLimits,
		effect: "A scanner or writer expires after this long unused."},
	{key: keyMaxScanRanges, typ: countType, initial: "1000000", scope: siteScope, limits: countLimits,
		effect: "How many ranges one scan may have."},
	{key: keySecretUser, typ: textType, initial: "root", scope: siteScope, required: true,
		effect: "The user as whom calls with the shared secret act."},
	{key: keyTLSCert, typ: textType, scope: siteScope,
		effect: "The server's certificate chain, in PEM. With the key, it turns on TLS."},
	{key: keyTLSKey, typ: textType, scope: siteScope,
		effect: "The certificate's private key, in PEM."},
	{key: keyTLSClientCA, typ: textType, scope: siteScope,
		effect: "If set, clients need a certificate from an authority in this PEM file."},
	{key: keyTLSServerCA, typ: textType, scope: siteScope,
		effect: "The authorities, in PEM, that verify the certificates of a cluster's other servers."},
	{key: keySSL, typ: booleanType, initial: "false", scope: siteScope,
		effect: "If true, the server refuses to start without a TLS certificate and key."},
	{key: keySSLClientAuth, typ: booleanType, initial: "false", scope: siteScope,
		effect: "If true, the server refuses to start without `rpc.tls.client.ca.file`."},
	{key: keySASL, typ: booleanType, initial: "false", scope: siteScope,
		effect: "If true, the server refuses to start without a TLS certificate and key. Kerberos itself is not supported."},
	{key: keyLease, typ: durationType, initial: "5s", scope: siteScope, limits: span{2000 * millisecond, day},
		effect: "How long a cluster's server may be out of touch with etcd before it counts as dead."},
	{key: keyEtcdCA, typ: textType, scope: siteScope,
		effect: "The authorities, in PEM, that verify etcd's certificate. It turns on TLS to etcd."},
	{key: keyEtcdCert, typ: textType, scope: siteScope,
		effect: "The certificate chain to show to etcd, in PEM."},
	{key: keyEtcdKey, typ: textType, scope: siteScope,
		effect: "That certificate's private key, in PEM."},
	{key: keyEtcdUser, typ: textType, scope: siteScope,
		effect: "The user as whom to log in to etcd."},
	{key: keyEtcdPassword, typ: textType, scope: siteScope, secret: true,
		effect: "That user's password."},
	{key: keyEtcdCompact, typ: booleanType, initial: "true", scope: siteScope,
		effect: "Whether to [compact etcd's history](formats/etcd.md#history), which is that of all its users. If false, something else must."},
	{key: keyS3Endpoint, typ: endpointType, scope: siteScope,
		effect: "The store that holds `s3://` volumes, such as `https://s3.eu-west-1.amazonaws.com`. There is no default."},
	{key: keyS3Region, typ: textType, initial: "us-east-1", scope: siteScope, required: true,
		effect: "The region for which requests to the store are signed."},
	{key: keyS3AccessKey, typ: textType, scope: siteScope, secret: true,
		effect: "The store's access key. Empty means `AWS_ACCESS_KEY_ID`, with `AWS_SECRET_ACCESS_KEY` and `AWS_SESSION_TOKEN`."},
	{key: keyS3SecretKey, typ: textType, scope: siteScope, secret: true,
		effect: "The secret key that goes with the access key."},
	{key: keyS3CA, typ: textType, scope: siteScope,
		effect: "The authorities, in PEM, that verify the store's certificate. Empty means the system's."},

	// What Accumulo's site files usually hold.
	{key: "instance.secret", typ: textType, scope: siteScope, foreign: true,
		why: "the shared secret comes from `TABLETD_SHARED_SECRET`"},
	{key: "instance.zookeeper.", typ: textType, scope: siteScope, foreign: true},
	{key: "instance.dfs.", typ: textType, scope: siteScope, foreign: true},
	{key: "instance.security.", typ: textType, scope: siteScope, foreign: true},
	{key: "instance.volumes.replacements", typ: textType, scope: siteScope, foreign: true},
	{key: "general.classpaths", typ: textType, scope: siteScope, foreign: true},
	{key: "general.dynamic.classpaths", typ: textType, scope: siteScope, foreign: true},
	{key: "general.kerberos.", typ: textType, scope: siteScope, foreign: true},
	{key: "general.micrometer.", typ: textType, scope: siteScope, foreign: true},
	{key: "general.opentelemetry.", typ: textType, scope: siteScope, foreign: true},
	{key: "general.rpc.timeout", typ: durationType, scope: siteScope, foreign: true},
	{key: "rpc.javax.net.ssl.", typ: textType, scope: siteScope, foreign: true,
		why: "Java key stores are not read"},
	{key: "rpc.sasl.", typ: textType, scope: siteScope, foreign: true},
	{key: "rpc.ssl.", typ: textType, scope: siteScope, foreign: true},
	{key: "trace.", typ: textType, scope: siteScope, foreign: true},
	{key: "tserver.port.", typ: textType, scope: systemScope, foreign: true,
		why: "the port comes from `--listen`"},
	{key: "tserver.memory.maps.native.enabled", typ: booleanType, scope: systemScope, foreign: true},
	{key: "tserver.cache.index.size", typ: textType, scope: systemScope, foreign: true},
	{key: "tserver.cache.summary.size", typ: textType, scope: systemScope, foreign: true},
	{key: "tserver.sort.buffer.size", typ: textType, scope: systemScope, foreign: true},
	{key: "tserver.total.mutation.queue.max", typ: textType, scope: systemScope, foreign: true},
	{key: "tserver.compaction.major.service.", typ: textType, scope: systemScope, foreign: true},
	{key: "manager.", typ: textType, scope: systemScope, foreign: true},
	{key: "master.", typ: textType, scope: systemScope, foreign: true},
	{key: "gc.", typ: textType, scope: systemScope, foreign: true},
	{key: "monitor.", typ: textType, scope: systemScope, foreign: true},
	{key: "sserver.", typ: textType, scope: systemScope, foreign: true},
	{key: "compactor.", typ: textType, scope: systemScope, foreign: true},
	{key: "compaction.coordinator.", typ: textType, scope: systemScope, foreign: true},
	{key: "replication.", typ: textType, scope: systemScope, foreign: true},
}
