package wal

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"tabletd/cell"
	"tabletd/volume"
)

func BenchmarkAppend(b *testing.B) {
	for _, c := range []struct {
		level         string
		writers, size int
	}{{"sync", 1, 120}, {"sync", 64, 120}, {"sync", 4, 110_000}, {"flush", 64, 120}, {"flush", 4, 110_000}} {
		b.Run(fmt.Sprintf("%s/writers=%d/bytes=%d", c.level, c.writers, c.size), func(b *testing.B) {
			d := map[string]cell.Durability{"sync": atSync, "flush": atFlush}[c.level]
			l, err := InDir(volume.Local(), b.TempDir(), testID, false).Create(b.Context(), Options{})
			must(b, err)
			body := payload(1, c.size)[:c.size]
			b.SetBytes(int64(c.size))
			b.ReportAllocs()
			b.ResetTimer()
			var started atomic.Int64
			var wg sync.WaitGroup
			for range c.writers {
				wg.Go(func() {
					for started.Add(1) <= int64(b.N) {
						e, err := l.Append(b.Context(), d, nil, body)
						if err == nil {
							err = e.Wait(b.Context())
							e.Release()
						}
						if err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			wg.Wait()
			b.StopTimer()
			b.ReportMetric(float64(b.N)/float64(max(1, l.Stats().Syncs)), "records/sync")
			must(b, l.Close(b.Context()))
		})
	}
}

func BenchmarkReplay(b *testing.B) {
	for _, size := range []int{120, 110_000} {
		b.Run(fmt.Sprint("bytes=", size), func(b *testing.B) {
			dir, records := b.TempDir(), (80<<20)/size
			l, err := InDir(volume.Local(), dir, testID, false).Create(b.Context(), Options{})
			must(b, err)
			body := payload(1, size)[:size]
			for range records {
				add(b, l, atLog, body)
			}
			must(b, l.Close(b.Context()))
			b.SetBytes(int64(records * size))
			b.ReportAllocs()
			for b.Loop() {
				must(b, replay(b.Context(), volume.Local(), dir, testID, func([]byte) error { return nil }))
			}
		})
	}
}
