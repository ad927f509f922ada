package cli

import (
	"context"
	"fmt"
	"slices"

	"tabletd/cell"
	"tabletd/internal/status"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

// WatchMove runs a move, and shows how much of the tablet that holds row has been copied.
func WatchMove(ctx context.Context, dial Dial, credential []byte, table string, row []byte, work func() error) error {
	return watch(ctx, dial, credential, "move "+table, work, func(ctx context.Context, client *thrift.Client) (string, error) {
		found, err := client.Admin.Copies(ctx, credential, table)
		if err != nil {
			return "", err
		}
		i := slices.IndexFunc(found.Copies, func(c *admin.TabletCopy) bool {
			return c.Move && cell.Extent{PrevEndRow: c.PrevEndRow, EndRow: c.EndRow}.Contains(row)
		})
		if i >= 0 && found.Copies[i].CopiedBytes < found.Copies[i].TotalBytes {
			return describeCopy(found.Copies[i]), nil
		}
		tablets, err := client.Admin.Tablets(ctx, credential, table)
		if i >= 0 {
			return "copied, handing over; " + describeTablets(tablets), err
		}
		return describeTablets(tablets), err
	})
}

func describeCopy(c *admin.TabletCopy) string {
	text := BytesBar(c.CopiedBytes, c.TotalBytes)
	if c.State == "copying" || c.CurrentAtMs != nil {
		return text
	} else if c.Error != nil {
		return text + "; failing: " + *c.Error
	}
	return text + "; " + c.State
}

// WatchDrain runs a drain, and shows how much has been copied and what is left on the server.
func WatchDrain(ctx context.Context, dial Dial, credential []byte, address string, work func() error) error {
	progress := drainProgress{address: address}
	return watch(ctx, dial, credential, "drain "+address, work, func(ctx context.Context, client *thrift.Client) (string, error) {
		found, err := client.Admin.Servers(ctx, credential)
		servers := status.NewServers(found)
		i := slices.IndexFunc(servers, func(s status.Server) bool { return s.Address == address })
		if i < 0 {
			return "the server has left", err
		}
		text := fmt.Sprintf("%s; tablets left %v, failing %s", servers[i].State, servers[i].Tablets, servers[i].Failing())
		if copies, err := client.Admin.Copies(ctx, credential, ""); err == nil {
			if done, total := progress.update(copies); total > 0 {
				text = BytesBar(done, total) + "; " + text
			}
		}
		return text, nil
	})
}

// drainProgress remembers the most that a server was seen to have, since the tablets
// that have left it are in no later answer.
type drainProgress struct {
	address string
	total   int64
}

func (p *drainProgress) update(found *admin.Copies) (done, total int64) {
	var left int64
	for _, s := range found.Servers {
		if s.Address == p.address {
			left = s.PrivateBytes
		}
	}
	p.total = max(p.total, left)
	for _, c := range found.Copies {
		if c.Move && c.Source == p.address {
			left -= c.CopiedBytes
		}
	}
	return p.total - max(left, 0), p.total
}
