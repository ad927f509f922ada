package rpc

import (
	"context"

	"tabletd/internal/manager"
	"tabletd/internal/security"
	"tabletd/thrift/admin"
)

func (h adminHandler) Promote(ctx context.Context, credential []byte, table string, options *admin.PromoteOptions) ([]*admin.Promotion, error) {
	return askAdmin(ctx, h, credential, func(who security.Principal) ([]*admin.Promotion, error) {
		all, err := h.manager.Promote(ctx, who, manager.Promote{Table: table, Row: options.Row, To: options.GetTo(), AcceptLoss: options.AcceptLoss})
		return each(all, promotionToAdmin), err
	})
}

func promotionToAdmin(p manager.Promotion) *admin.Promotion {
	result := &admin.Promotion{
		Table: p.Table, TabletId: int64(p.Record.ID), PrevEndRow: p.Record.Rows.PrevEndRow, EndRow: p.Record.Rows.EndRow,
		FromServer: p.From, ToServer: p.To, Lossless: p.Lossless, MissingWrites: int64(p.Missing()), Promoted: p.Promoted,
	}
	if !p.CurrentAt.IsZero() {
		result.CurrentAtMs = new(p.CurrentAt.UnixMilli())
	}
	if p.Err != nil {
		result.Error = new(text(p.Err.Error()))
	}
	return result
}

func (h adminHandler) Copies(ctx context.Context, credential []byte, table string) (*admin.Copies, error) {
	return askAdmin(ctx, h, credential, func(who security.Principal) (*admin.Copies, error) {
		found, err := h.manager.Copies(ctx, who, table)
		return &admin.Copies{Copies: each(found.All, copyToAdmin), Servers: each(found.Servers, copyServerToAdmin)}, err
	})
}

func copyToAdmin(c manager.Copy) *admin.TabletCopy {
	result := &admin.TabletCopy{
		Table: c.Table, TabletId: int64(c.Tablet), Gone: c.Record == nil, Source: c.Source, Target: c.Target,
		Standby: c.Standby, Move: c.Move, State: c.State, CopiedBytes: c.DoneBytes, TotalBytes: c.TotalBytes, LogBytes: c.LogBytes,
	}
	if c.Record != nil {
		result.PrevEndRow, result.EndRow = c.Record.Rows.PrevEndRow, c.Record.Rows.EndRow
	}
	if lag, known := c.Lag(); known {
		result.LagMs = new(lag.Milliseconds())
	}
	if c.Sent != nil {
		if result.Session = c.Sent.Session; c.Sent.Anchored {
			result.AnchoredBytes = &c.Sent.AnchoredBytes
		}
	}
	if !c.CurrentAt.IsZero() {
		result.CurrentAtMs = new(c.CurrentAt.UnixMilli())
	}
	if c.Error != "" {
		result.Error = new(text(c.Error))
	}
	return result
}

func copyServerToAdmin(s manager.CopyServer) *admin.CopyServer {
	result := &admin.CopyServer{
		Address: s.Address, Sessions: int32(s.Sessions), Anchors: int32(s.Anchors), AnchoredBytes: s.AnchoredBytes,
		Tombstones: int32(s.Tombstones), PrivateBytes: s.PrivateBytes,
	}
	if s.Err != nil {
		result.Error = new(text(s.Err.Error()))
	}
	return result
}

func copySummaryToAdmin(s *manager.CopySummary) *admin.CopySummary {
	return &admin.CopySummary{
		WantedStandbys: int32(s.WantedStandbys), FollowingStandbys: int32(s.FollowingStandbys), LagMs: s.Lag.Milliseconds(),
		UnderWay: int32(s.UnderWay), Examples: each(s.Examples, copyToAdmin),
		Anchors: int32(s.Anchors), AnchoredBytes: s.AnchoredBytes, Tombstones: int32(s.Tombstones),
	}
}
