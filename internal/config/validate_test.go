package config

import (
	"strings"
	"testing"
)

func TestValidate(t *testing.T) {
	// Each case has part of the error for a table, the system and the site.
	for _, c := range []struct{ key, value, table, system, site string }{
		{"table.durability", "FLUSH", "", "", ""},
		{"table.durability", "fsync", "none, log, flush, sync", `"fsync"`, "table.durability"},
		{"table.split.threshold", "1T", "64M", "64M", "64M"},
		{"table.split.threshold", "", "64M", "64M", "64M"},
		{"table.file.max", "2147483648", "0 to", "0 to", "0 to"},
		{"table.file.max", "-1", "0 to", "0 to", "0 to"},
		{"table.compaction.major.ratio", "NaN", "decimal", "decimal", "decimal"},
		{"table.bloom.error.rate", ".1%", "", "", ""},
		{"table.bloom.enabled", "yes", "true or false", "true or false", "true or false"},
		{"table.bloom.key.functor", "a b", "class name", "class name", "class name"},
		{"table.file.compress.blocksize", "0", "", "", ""},
		{"table.file.compress.type", "brotli", "", "", "snappy"},
		{"table.delete.behavior", "", "", "", "process, fail"},
		{"table.iterator.minc.x", "nonsense", "", "", ""},
		{"table.bogus", "", "", "", ""},
		{"bogus", "1", "not a table property", "not a system property", ""},
		{"", "1", "not a table property", "not a system property", ""},
		{"tabel.file.max", "1", "nearest is table.file.max", "nearest is table.file.max", ""},
		{"tserver.bogus", "1", "", "", ""},
		{"manager.anything", "1", "", "", ""},
		{"general.bogus", "1", "", "not a system property", ""},
		{"general.custom.volume.preferred.default", "/a", "", "", ""},
		{"general.vfs.context.classpath.c", "file:///a.jar", "", "", ""},
		{"general.operation.wait.max", "50ms", "", "", ""},
		{"general.operation.wait.max", "0", "", "1ms to 365d", "1ms to 365d"},
		{"general.volume.chooser", "a.B", "", "site file", ""},
		{"general.volume.chooser", "", "", "site file", "RandomVolumeChooser"},
		{"instance.volumes", "/a,/a", "", "site file", "each volume once"},
		{"instance.volumes", `"/a"`, "", "site file", "without quotes"},
		{"tserver.wal.volume", "/a", "", "site file", ""},
		{"instance.lease.time", "1s", "", "site file", "2s to 1d"},
		{"manager.balance.interval", "0", "", "", ""},
		{"instance.s3.endpoint", "https://[::1]:9000", "", "site file", ""},
		{"instance.s3.endpoint", "127.0.0.1:9000", "http://HOST", "site file", "http://HOST"},
		{"instance.s3.endpoint", "http://127.0.0.1/bucket", "http://HOST", "site file", "http://HOST"},
		{"tserver.walog.max.size", "1", "", "4K to 4G", "tserver.walog.max.size"},
		{"tserver.memory.maps.max", "33%", "", "percentage", "percentage"},
		{"tserver.cache.data.size", "10%", "", "percentage", "percentage"},
		{"tserver.compaction.minor.concurrent.max", "0", "", "1 to 1024", "1 to 1024"},
		{"table.custom.x", strings.Repeat("v", maxValueBytes), "", "", ""},
		{"table.custom.x", strings.Repeat("v", maxValueBytes+1), "limit is 1048576", "limit", "limit"},
		{"table." + strings.Repeat("k", maxKeyBytes), "", "limit is 4096", "limit", "limit"},
		{"table.custom.x", "\xff", "UTF-8", "UTF-8", "UTF-8"},
		{"table.custom.\xff", "", "UTF-8", "UTF-8", "UTF-8"},
	} {
		what := c.key + "=" + c.value
		wantError(t, "table "+what, ValidateTable(c.key, c.value), c.table)
		wantError(t, "system "+what, ValidateSystem(c.key, c.value), c.system)
		_, err := CheckSite(props{c.key: c.value})
		wantError(t, "site "+what, err, c.site)
	}
}

func TestSiteWarnings(t *testing.T) {
	for _, c := range []struct {
		site props
		want string
	}{
		{props{"instance.zookeeper.host": "zk:2181", "instance.secret": "${x}", "tserver.cache.index.size": "25%"}, ""},
		{props{"instance.volume": "/a"}, "is instance.volumes"},
		{props{"Table.Durability": "log"}, "is table.durability"},
		{props{"tserver.memory.map.max": "1G"}, "is tserver.memory.maps.max"},
		{props{"table.iterator.mnic.sum": "1,C"}, "is table.iterator.minc.*"},
		{props{"general.costum.volume.preferred.default": "/a"}, "is general.custom.*"},
		{props{"instance.volumes": "${env:HOME}/a"}, "not expanded"},
		{props{keySASL: "true", keyTLSCert: "c", keyTLSKey: "k"}, "Kerberos"},
	} {
		warnings, err := CheckSite(c.site)
		got := strings.Join(warnings, "\n")
		if err != nil || (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%v: got %q, %v; want %q", c.site, got, err, c.want)
		}
	}
}

func TestSiteReportsEveryBadValue(t *testing.T) {
	_, err := CheckSite(props{keyMemory: "0", keyDurability: "x"})
	wantError(t, "first", err, keyMemory)
	wantError(t, "second", err, keyDurability)
}

func TestCredentialsStayInTheSiteFile(t *testing.T) {
	const hidden = "hunter2"
	for key, value := range map[string]string{
		keyEtcdPassword: hidden, keyS3AccessKey: hidden, keyS3SecretKey: hidden,
		keyS3Endpoint: "http://key:" + hidden + "@127.0.0.1",
	} {
		_, alone := CheckSite(props{key: value})
		for layer, err := range map[string]error{"table": ValidateTable(key, value), "system": ValidateSystem(key, value), "site": alone} {
			if err == nil || strings.Contains(err.Error(), hidden) {
				t.Errorf("%s in the %s layer: got %v, want a refusal without the value", key, layer, err)
			}
		}
	}
	for _, d := range definitions {
		if d.secret && len(Public(props{d.key: hidden})) > 0 {
			t.Errorf("%s is shown", d.key)
		}
	}
}
