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
