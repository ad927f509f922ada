package rpc

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"tabletd/internal/manager"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/thrift/proxy"
)

// proxyHandler is the AccumuloProxy service.
type proxyHandler struct {
	servedDirectly
	manager      *manager.Manager
	maxRanges    int
	scanners     *sessions[*scanner]
	writers      *writers
	conditionals *sessions[conditionalWriter]
	// These are nil unless in a cluster.
	relay    *relay
	currency *currency
}

// servedDirectly completes the generated interface with the calls that carry
// many cells or ranges, which are routed to functions that work on the frame's bytes.
type servedDirectly struct{}

var errServedDirectly = errors.New("the call was routed to generated code")

func (servedDirectly) Update(context.Context, string, map[string][]*proxy.ColumnUpdate) error {
	return errServedDirectly
}

func (servedDirectly) UpdateAndFlush(context.Context, []byte, string, map[string][]*proxy.ColumnUpdate) error {
	return errServedDirectly
}

func (servedDirectly) CreateBatchScanner(context.Context, []byte, string, *proxy.BatchScanOptions) (string, error) {
	return "", errServedDirectly
}

func (servedDirectly) NextK(context.Context, string, int32) (*proxy.ScanResult_, error) {
	return nil, errServedDirectly
}

func (servedDirectly) NextEntry(context.Context, string) (*proxy.KeyValueAndPeek, error) {
	return nil, errServedDirectly
}

// asCaller checks a credential, and then runs a call as its user.
func asCaller[T any](ctx context.Context, m *manager.Manager, credential []byte, call func(security.Principal) (T, error)) (result T, err error) {
	who, err := authenticate(ctx, m, credential)
	if err != nil {
		return result, err
	}
	return call(who)
}

// ask runs a call that has a result.
func ask[T any](ctx context.Context, h *proxyHandler, credential []byte, call func(security.Principal) (T, error)) (T, error) {
	result, err := asCaller(ctx, h.manager, credential, call)
	return result, proxyError(err)
}

// do runs a call that has none.
func (h *proxyHandler) do(ctx context.Context, credential []byte, call func(security.Principal) error) error {
	_, err := ask(ctx, h, credential, func(who security.Principal) (struct{}, error) { return struct{}{}, call(who) })
	return err
}

// tell answers any user.
func tell[T any](ctx context.Context, h *proxyHandler, credential []byte, answer func() T) (T, error) {
	return ask(ctx, h, credential, func(security.Principal) (T, error) { return answer(), nil })
}

func (h *proxyHandler) SystemNamespace(context.Context) (string, error) {
	return manager.SystemNamespaceName, nil
}

func (h *proxyHandler) DefaultNamespace(context.Context) (string, error) {
	return manager.DefaultNamespaceName, nil
}

func (h *proxyHandler) CreateNamespace(ctx context.Context, credential []byte, name string) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.CreateNamespace(ctx, who, name) })
}

func (h *proxyHandler) DeleteNamespace(ctx context.Context, credential []byte, name string) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.DeleteNamespace(ctx, who, name) })
}

func (h *proxyHandler) RenameNamespace(ctx context.Context, credential []byte, oldName, newName string) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.RenameNamespace(ctx, who, oldName, newName) })
}

func (h *proxyHandler) NamespaceExists(ctx context.Context, credential []byte, name string) (bool, error) {
	return tell(ctx, h, credential, func() bool { return h.manager.HasNamespace(name) })
}

func (h *proxyHandler) ListNamespaces(ctx context.Context, credential []byte) ([]string, error) {
	ids, err := h.NamespaceIdMap(ctx, credential)
	return slices.Sorted(maps.Keys(ids)), err
}

func (h *proxyHandler) NamespaceIdMap(ctx context.Context, credential []byte) (map[string]string, error) {
	return tell(ctx, h, credential, h.manager.NamespaceIDs)
}

func (h *proxyHandler) GetTabletServers(ctx context.Context, credential []byte) ([]string, error) {
	return tell(ctx, h, credential, h.manager.Servers)
}

func (h *proxyHandler) PingTabletServer(ctx context.Context, credential []byte, address string) error {
	return h.do(ctx, credential, func(who security.Principal) error { return h.manager.Ping(ctx, who, address) })
}

func (h *proxyHandler) GetActiveCompactions(ctx context.Context, credential []byte, address string) ([]*proxy.ActiveCompaction, error) {
	return ask(ctx, h, credential, func(who security.Principal) ([]*proxy.ActiveCompaction, error) {
		running, err := h.manager.Compactions(ctx, who, address)
		return each(running, activeCompaction), err
	})
}

func activeCompaction(c tserver.Compaction) *proxy.ActiveCompaction {
	active := &proxy.ActiveCompaction{
		Extent: &proxy.KeyExtent{TableId: string(c.Table), EndRow: c.Rows.EndRow, PrevEndRow: c.Rows.PrevEndRow},
		Age:    time.Since(c.Started).Milliseconds(),
		Type:   proxy.CompactionType_MAJOR, Reason: proxy.CompactionReason_SYSTEM,
		InputFiles: c.Inputs, OutputFile: c.Output, LocalityGroup: c.Group,
		EntriesRead: c.EntriesRead, EntriesWritten: c.EntriesWritten,
		Iterators: each(c.Iterators, settingToProxy),
	}
	switch {
	case c.Minor:
		active.Type = proxy.CompactionType_MINOR
	case c.Full:
		active.Type = proxy.CompactionType_FULL
	}
	if c.User {
		active.Reason = proxy.CompactionReason_USER
	}
	return active
}
