package catalog_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "tabletd/internal/catalog" // as in catalog_test.go
)

func TestUpdateOfManyTabletsIsAtomic(t *testing.T) {
	const tablets, writes = 2*MaxTxnOps + 1, 4
	added := File{Volume: "v", Name: "added"}
	for n := 1; n <= writes+1; n++ {
		for _, lands := range []bool{false, true} {
			t.Run(fmt.Sprintf("write %d lands %v", n, lands), func(t *testing.T) {
				run(t, func(f *fixture) {
					f.must(f.reshape(tablets, nil))
					applied := make(chan bool, 1)
					change := Change{Settled: func(ok bool) { applied <- ok }, Build: func(e *Edit) error {
						for _, current := range e.Tablets {
							updated := e.Update(current)
							updated.Files = append(updated.Files, Ref{File: added})
						}
						return nil
					}}
					for _, tablet := range f.tablets() {
						change.Tablets = append(change.Tablets, tablet.ID)
					}
					published := n > writes || n == writes && lands
					check := func(c *Catalog, when string) {
						for _, tablet := range c.Snapshot(func() {}).Tablets {
							if has := len(tablet.Files) == 2; has != published {
								f.t.Fatalf("%s, tablet %v has the files %v", when, tablet.ID, tablet.Files)
							}
						}
						usage, err := c.Usage(f.t.Context())
						if f.must(err); usage.Files[added] != published {
							f.t.Fatalf("%s, the file's being in use is %v", when, !published)
						}
					}

					f.store.countdown, f.store.lands = n, lands
					if err := f.Commit(f.t.Context(), change); errors.Is(err, ErrUnsettled) != (n <= writes) {
						f.t.Fatalf("the commit returned %v", err)
					}
					restarted := f.open()
					check(restarted, "after a restart")
					restarted.Close()
					if n > writes {
						synctest.Wait() // for the rewriting to meet the fault, which leaves marks
					}
					f.store.repair()
					if <-applied != published {
						f.t.Fatal("Settled was told the wrong outcome")
					}
					time.Sleep(2 * time.Second)
					_, err := f.Sweep(f.t.Context())
					f.must(err)
					check(f.Catalog, "once settled")
					restarted = f.open()
					check(restarted, "after a sweep and a restart")
					restarted.Close()
					keys, _, err := f.store.Read(f.t.Context(), "joint/")
					if f.must(err); len(keys) > 0 != (n > writes) {
						f.t.Fatalf("%d keys of joint operations are left", len(keys))
					}
				})
			})
		}
	}
}
