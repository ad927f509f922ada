package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/standby"
	"tabletd/internal/tserver"
)

// promotionsAtOnce bounds the memory in which standbys' logs become files.
const promotionsAtOnce = 4

// Promotion is what can be done for a lost tablet.
type Promotion struct {
	Record *catalog.Tablet
	// From is the address of the server that is gone, and To that of the best standby.
	From, To string
	standby.Offer
	// Err is why no standby can take over, or why that one has not.
	Err error

	heir *catalog.Member
}

func (h *Host) succeed(ctx context.Context, id catalog.TabletID) (*catalog.Tablet, *standby.Succession, error) {
	record := h.catalog.Tablet(id)
	if record == nil || !tserver.Lost(h.catalog, record) {
		return nil, nil, errors.New("the tablet has a server again")
	}
	succession, err := h.standbys.Succeed(ctx, record)
	return record, succession, err
}

var (
	offer = newMethod("offer", func(h *Host, ctx context.Context, id *catalog.TabletID) (standby.Offer, error) {
		_, succession, err := h.succeed(ctx, *id)
		if err != nil {
			return standby.Offer{}, err
		}
		defer succession.Release()
		return succession.Offer, nil
	})
	promote = newMethod("promote", func(h *Host, ctx context.Context, id *catalog.TabletID) (standby.Offer, error) {
		record, succession, err := h.succeed(ctx, *id)
		if err == nil {
			err = h.Promote(ctx, record, succession)
		}
		if err != nil {
			return standby.Offer{}, err
		}
		h.counts.promotions.Add(1)
		h.logger.Warn("a standby has been promoted", "tablet", record.ID, "currentAt", succession.CurrentAt, "lossless", succession.Lossless)
		if now := h.catalog.Tablet(record.ID); now != nil && h.Mine(now) {
			err = h.Server.Load(ctx, now.Table, now.Rows.Extent())
		}
		return succession.Offer, err
	})
)

// Lost reports whether a tablet waits for the private volume of a server that is down.
func (h *Host) Lost(record *catalog.Tablet) bool { return tserver.Lost(h.catalog, record) }

// Promotions finds for each lost tablet the standby that has most of it, among all or
// only at an address. With carryOut it also makes those the owners, and waits until they serve.
func (h *Host) Promotions(ctx context.Context, lost []*catalog.Tablet, address string, carryOut bool) ([]Promotion, error) {
	if address != "" {
		if _, err := h.memberAt(address); err != nil {
			return nil, err
		}
	}
	all := make([]Promotion, len(lost))
	var work errgroup.Group
	work.SetLimit(promotionsAtOnce)
	for i, record := range lost {
		work.Go(func() error {
			p := h.bestOffer(ctx, record, address)
			if p.Err == nil && carryOut {
				var taken standby.Offer
				if taken, p.Err = promote.call(ctx, h, p.heir, &record.ID); p.Err == nil {
					p.Offer = taken
				}
			}
			all[i] = p
			return nil
		})
	}
	_ = work.Wait()
	return all, h.catalog.Refresh(ctx)
}

func (h *Host) bestOffer(ctx context.Context, record *catalog.Tablet, address string) Promotion {
	meta := h.catalog.Meta()
	p := Promotion{Record: record, From: meta.ServerOf(meta.HomeOf(record))}
	targets := slices.DeleteFunc(record.Targets(), func(id catalog.VolumeID) bool { return address != "" && meta.ServerOf(id) != address })
	if len(targets) == 0 {
		p.Err = errors.New("it has no standby")
		if address != "" {
			p.Err = fmt.Errorf("it has no standby at %s", address)
		}
	}
	for _, target := range targets {
		member, o, err := h.catalog.MemberAt(target), standby.Offer{}, errors.New("that server is down")
		if member != nil {
			o, err = offer.call(ctx, h, member, &record.ID)
		}
		switch {
		case err != nil:
			p.Err = errors.Join(p.Err, fmt.Errorf("the standby at %s: %s", meta.ServerOf(target), guard.Redact(err)))
		case p.heir == nil || better(o, p.Offer):
			p.heir, p.To, p.Offer = member, member.Address, o
		}
	}
	if p.heir != nil {
		p.Err = nil
	}
	return p
}

func better(a, b standby.Offer) bool {
	if a.Lossless != b.Lossless {
		return a.Lossless
	}
	return cmp.Or(cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.Through, b.Through), a.CurrentAt.Compare(b.CurrentAt)) > 0
}
