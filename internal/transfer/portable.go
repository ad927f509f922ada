package transfer

import (
	"slices"
	"strings"
)

// Accumulo refuses a whole export over one property that it does not know. These are
// the ones that both 1.10 and 2.1 take.
var (
	portablePrefixes = []string{"table.constraint.", "table.custom.", "table.group.", "table.iterator.", "table.sampler.opt."}
	portableKeys     = strings.Fields(`
		table.balancer table.bloom.enabled table.bloom.error.rate table.bloom.hash.type table.bloom.key.functor
		table.bloom.load.threshold table.bloom.size table.cache.block.enable table.cache.index.enable
		table.classpath.context table.compaction.major.everything.idle table.compaction.major.ratio
		table.compaction.minor.idle table.durability table.failures.ignore table.file.blocksize
		table.file.compress.blocksize table.file.compress.blocksize.index table.file.compress.type table.file.max
		table.file.replication table.file.type table.formatter table.groups.enabled table.sampler table.scan.max.memory
		table.security.scan.visibility.default table.split.endrow.size.max table.split.threshold table.suspend.duration`)
)

// portableValue gives a constraint the name that both 1.10 and 2.1 know it by.
func portableValue(key, value string) string {
	if class, ok := strings.CutPrefix(value, "org.apache.accumulo.core.data.constraints."); ok && strings.HasPrefix(key, "table.constraint.") {
		return "org.apache.accumulo.core.constraints." + class
	}
	return value
}

// portable reports whether a property can go in table_config.txt, which has no escapes.
func portable(key, value string) bool {
	known := slices.Contains(portableKeys, key) || slices.ContainsFunc(portablePrefixes, func(p string) bool { return strings.HasPrefix(key, p) })
	return known && !strings.ContainsAny(key, "=\r\n") && !strings.ContainsAny(value, "\r\n")
}
