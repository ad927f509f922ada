package rpc

import (
	"context"
	"maps"
	"slices"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/codec"
	"tabletd/internal/manager"
	"tabletd/internal/security"
	"tabletd/iterator"
	"tabletd/thrift/proxy"
)

func (h *proxyHandler) CreateTable(ctx context.Context, credential []byte, table string, versioning bool, timeType proxy.TimeType) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		if timeType != proxy.TimeType_LOGICAL && timeType != proxy.TimeType_MILLIS {
			return manager.Invalidf("unknown time type %d", int64(timeType))
		}
		return h.manager.CreateTable(ctx, who, table, versioning, timeType == proxy.TimeType_LOGICAL)
	})
}

func (h *proxyHandler) DeleteTable(ctx context.Context, credential []byte, table string) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.DeleteTable(ctx, who, table) })
}

func (h *proxyHandler) RenameTable(ctx context.Context, credential []byte, oldName, newName string) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.RenameTable(ctx, who, oldName, newName) })
}

func (h *proxyHandler) CloneTable(ctx context.Context, credential []byte, source, table string, flush bool, set map[string]string, exclude []string) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		return h.manager.CloneTable(ctx, who, source, table, flush, manager.PropertyChange{Set: set, Unset: exclude})
	})
}

func (h *proxyHandler) TableExists(ctx context.Context, credential []byte, table string) (bool, error) {
	return tell(ctx, h, credential, func() bool { return h.manager.HasTable(table) })
}

func (h *proxyHandler) ListTables(ctx context.Context, credential []byte) ([]string, error) {
	ids, err := h.TableIdMap(ctx, credential)
	return slices.Sorted(maps.Keys(ids)), err
}

func (h *proxyHandler) TableIdMap(ctx context.Context, credential []byte) (map[string]string, error) {
	return tell(ctx, h, credential, h.manager.TableIDs)
}

func (h *proxyHandler) OfflineTable(ctx context.Context, credential []byte, table string, wait bool) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.OfflineTable(ctx, who, table, wait) })
}

func (h *proxyHandler) OnlineTable(ctx context.Context, credential []byte, table string, wait bool) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.OnlineTable(ctx, who, table, wait) })
}

func (h *proxyHandler) GetDiskUsage(ctx context.Context, credential []byte, tables []string) ([]*proxy.DiskUsage, error) {
	return ask(ctx, h, credential, func(who security.Principal) ([]*proxy.DiskUsage, error) {
		if tables == nil {
			return nil, absent("tables")
		}
		usage, err := h.manager.DiskUsage(who, tables)
		return each(usage, func(u manager.DiskUsage) *proxy.DiskUsage { return &proxy.DiskUsage{Tables: u.Tables, Usage: u.Bytes} }), err
	})
}

func (h *proxyHandler) AddSplits(ctx context.Context, credential []byte, table string, splits [][]byte) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		if splits == nil {
			return absent("splits")
		}
		return h.manager.Split(ctx, who, table, splits, h.manager.OperationWait())
	})
}

func (h *proxyHandler) ListSplits(ctx context.Context, credential []byte, table string, maxSplits int32) ([][]byte, error) {
	return ask(ctx, h, credential, func(who security.Principal) ([][]byte, error) { return h.manager.Splits(who, table, int(maxSplits)) })
}

func (h *proxyHandler) MergeTablets(ctx context.Context, credential []byte, table string, start, end []byte) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		return h.manager.Merge(ctx, who, table, cell.Extent{PrevEndRow: start, EndRow: end})
	})
}

func (h *proxyHandler) DeleteRows(ctx context.Context, credential []byte, table string, start, end []byte) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		return h.manager.DeleteRows(ctx, who, table, cell.Extent{PrevEndRow: start, EndRow: end})
	})
}

func (h *proxyHandler) FlushTable(ctx context.Context, credential []byte, table string, start, end []byte, wait bool) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		return h.manager.FlushTable(ctx, who, table, cell.Extent{PrevEndRow: start, EndRow: end}, wait)
	})
}

func (h *proxyHandler) CompactTable(ctx context.Context, credential []byte, table string, start, end []byte,
	iterators []*proxy.IteratorSetting, flush, wait bool, selector, configurer *proxy.PluginConfig,
) error {
	return h.do(ctx, credential, func(who security.Principal) error {
		settings, err := settingsFromProxy(iterators)
		if err != nil {
			return err
		}
		return h.manager.Compact(ctx, who, table, catalog.Compaction{
			Rows:      catalog.Rows{PrevEndRow: start, EndRow: end},
			Iterators: each(settings, func(s iterator.Setting) catalog.Iterator { return catalog.Iterator(s) }),
			Selector:  pluginFromProxy(selector), Configurer: pluginFromProxy(configurer),
		}, flush, wait)
	})
}

// everythingStrategy is how a 1.x client spells out that it selects all files.
const everythingStrategy = "org.apache.accumulo.tserver.compaction.EverythingCompactionStrategy"

func pluginFromProxy(p *proxy.PluginConfig) *catalog.Plugin {
	if p == nil || p.ClassName == everythingStrategy || p.ClassName == "" && len(p.Options) == 0 {
		return nil
	}
	return &catalog.Plugin{Class: p.ClassName, Options: p.Options}
}

func (h *proxyHandler) CancelCompaction(ctx context.Context, credential []byte, table string) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.CancelCompactions(ctx, who, table) })
}

func (h *proxyHandler) SplitRangeByTablets(ctx context.Context, credential []byte, table string, given *proxy.Range, maxSplits int32) ([]*proxy.Range, error) {
	return ask(ctx, h, credential, func(who security.Principal) ([]*proxy.Range, error) {
		if given == nil {
			return nil, absent("range")
		}
		whole := codec.RangeFromProxy(given)
		whole.StartInclusive, whole.StopInclusive = true, true // as Accumulo does
		if err := checkRange(whole); err != nil {
			return nil, err
		}
		pieces, err := h.manager.SplitRange(who, table, whole, int(maxSplits))
		return each(pieces, codec.RangeToProxy), err
	})
}

// ClearLocatorCache has only the table to check: nothing caches where tablets are.
func (h *proxyHandler) ClearLocatorCache(ctx context.Context, credential []byte, table string) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.CheckTable(who, table, security.Anyone) })
}
