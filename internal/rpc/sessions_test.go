package rpc

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
)

type counted struct{ freed int }

func (c *counted) free(context.Context) { c.freed++ }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func isUnknown(err error) bool {
	_, unknown := errors.AsType[*unknownSession](err)
	return unknown
}

func touch(*session[*counted]) error { return nil }

func TestSessionIDsAreUUIDsThatNameTheirServer(t *testing.T) {
	prefix := idPrefix("000001-0a0a0a0a")
	id := must(newSessions[*counted](scannerKind, prefix, 1, time.Minute).open(t.Context(), new(counted)))
	if uuid.Validate(id) != nil || !strings.HasPrefix(id, prefix) || prefix == idPrefix("000002-0a0a0a0a") {
		t.Errorf("id %s with prefix %s", id, prefix)
	}
}

func TestSessionLimitRefusesUnlessOneIsSpent(t *testing.T) {
	ctx := t.Context()
	all := newSessions[*counted](scannerKind, "", 2, time.Minute)
	first, second, third := new(counted), new(counted), new(counted)
	firstID, secondID := must(all.open(ctx, first)), must(all.open(ctx, second))
	if _, err := all.open(ctx, third); err == nil || !strings.Contains(err.Error(), "general.server.scanners.max") || third.freed != 1 {
		t.Fatalf("past the limit: %v, freed %d times", err, third.freed)
	}
	_ = all.use(ctx, secondID, func(s *session[*counted]) error { all.markSpent(s); return nil })
	must(all.open(ctx, new(counted)))
	if !isUnknown(all.use(ctx, secondID, touch)) || second.freed != 1 {
		t.Error("the spent session did not make way")
	}
	if all.use(ctx, firstID, touch) != nil || first.freed != 0 {
		t.Error("the live session was disturbed")
	}
}

func TestOnlyIdleSessionsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		all := newSessions[*counted](scannerKind, "", 10, time.Minute)
		idle, used, busy := new(counted), new(counted), new(counted)
		idleID, usedID, busyID := must(all.open(ctx, idle)), must(all.open(ctx, used)), must(all.open(ctx, busy))
		var group sync.WaitGroup
		group.Go(func() {
			_ = all.use(ctx, busyID, func(*session[*counted]) error { time.Sleep(time.Hour); return nil })
		})
		time.Sleep(40 * time.Second)
		_ = all.use(ctx, usedID, touch)
		time.Sleep(40 * time.Second)
		all.expire(ctx, &group)
		group.Wait()
		if idle.freed != 1 || used.freed != 0 || busy.freed != 0 || !isUnknown(all.use(ctx, idleID, touch)) {
			t.Errorf("freed: idle %d, used %d, busy %d", idle.freed, used.freed, busy.freed)
		}
	})
}

func TestCallsTakeTurnsInOrderOfArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		all := newSessions[*counted](writerKind, "", 1, time.Minute)
		r := new(counted)
		id := must(all.open(ctx, r))
		var order []int
		var group sync.WaitGroup
		for i := range 5 {
			group.Go(func() {
				err := all.use(ctx, id, func(s *session[*counted]) error {
					time.Sleep(time.Second)
					if order = append(order, i); i == 3 {
						all.close(ctx, s)
					}
					return nil
				})
				if isUnknown(err) != (i == 4) {
					t.Errorf("call %d: %v", i, err)
				}
			})
			synctest.Wait()
		}
		group.Wait()
		if !slices.Equal(order, []int{0, 1, 2, 3}) || r.freed != 1 {
			t.Errorf("order %v, freed %d times", order, r.freed)
		}
	})
}
