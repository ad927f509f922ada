package cluster

import (
	"context"
	"errors"
	"testing"

	"tabletd/internal/catalog"
	"tabletd/internal/standby"
	"tabletd/internal/tserver"
)

func TestAServerThatIsStoppingBeginsNoCopy(t *testing.T) {
	withTwoHosts(t, func(t *testing.T, a, b testHost) {
		ctx, ids := t.Context(), []catalog.TabletID{a.catalog.Locate(testTable, []byte("r")).ID}
		ok(t, a.catalog.Commit(ctx, catalog.Change{Tablets: ids, Build: func(e *catalog.Edit) error {
			e.Update(e.Tablets[0]).Files = []catalog.Ref{{File: catalog.File{Volume: a.Home(), Name: "files/private"}}}
			return nil
		}}))
		copies := 0
		move := &tserver.Move{To: a.catalog.Member(b.run), CatchUp: func(context.Context, *standby.CatchUp) ([]catalog.Ref, error) {
			copies++
			return nil, errLost
		}}
		if err := a.HandOver(ctx, ids, move); err == nil || copies != 1 {
			t.Fatalf("while it serves, a move begins %d copies and gives %v", copies, err)
		}
		ok(t, a.Server.Shutdown(ctx))
		if err := a.HandOver(ctx, ids, move); !errors.Is(err, tserver.ErrStopping) || copies != 1 {
			t.Errorf("a move begins %d copies and gives %v", copies-1, err)
		}
	})
}
