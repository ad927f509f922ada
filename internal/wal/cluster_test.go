//go:build cluster

package wal

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"tabletd/internal/config"
	"tabletd/internal/s3"
	"tabletd/internal/services"
)

func TestObjectsInSeaweedFS(t *testing.T) {
	weed, err := services.StartS3(t.Context(), t.TempDir())
	must(t, err)
	defer weed.Stop()
	proxy, err := services.NewHTTPProxy(weed.Endpoint)
	must(t, err)
	defer proxy.Close()
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	proxy.Fail(0.1, seed)
	store, err := s3.Open(config.S3{Endpoint: proxy.Endpoint, Region: "us-east-1", AccessKey: weed.AccessKey, SecretKey: weed.SecretKey})
	must(t, err)
	defer store.Close()
	newSite := func(name string) site {
		v, err := store.Volume("s3://" + weed.Bucket + "/" + name)
		must(t, err)
		return objectSite(v)
	}

	t.Run("life", func(t *testing.T) { testLifeOfALog(t, newSite("life")) })
	for round := range 2 {
		t.Run("race", func(t *testing.T) {
			s := newSite(fmt.Sprint("race", round))
			l := createAt(t, s.place(), Options{SegmentBytes: 512})
			acked, _ := fill(t, l, 1+10*round)
			var racers sync.WaitGroup
			var ends [3]End
			var errs [3]error
			for i := range ends {
				racers.Go(func() { ends[i], errs[i] = s.place().Fence(t.Context()) })
			}
			var err error
			for err == nil {
				record := fmt.Sprint(len(acked))
				if _, err = write(l, atSync, record); err == nil {
					acked = append(acked, record)
				}
			}
			racers.Wait()
			wantError(t, "the last write", err, ErrFenced)
			must(t, errors.Join(errs[:]...))
			if len(slices.Compact(ends[:])) > 1 {
				t.Fatalf("the ends are %v", ends)
			}
			wantReplay(t, s.place(), ends[0], acked...)
		})
	}
	if proxy.Failed() == 0 {
		t.Error("no request failed")
	}
}
