//go:build cluster

package s3

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/internal/config"
	"tabletd/internal/services"
	"tabletd/internal/volumetest"
	"tabletd/volume"
)

func TestSeaweedFS(t *testing.T) {
	weed := must(services.StartS3(t.Context(), t.TempDir()))
	defer weed.Stop()
	proxy := must(services.NewHTTPProxy(weed.Endpoint))
	defer proxy.Close()
	at := func(endpoint string) config.S3 {
		return config.S3{Endpoint: endpoint, Region: "us-east-1", AccessKey: weed.AccessKey, SecretKey: weed.SecretKey}
	}
	volumes := 0
	empty := func(t *testing.T, endpoint string) *bucketVolume {
		volumes++
		v := open(t, at(endpoint), fmt.Sprintf("s3://%s/v%d", weed.Bucket, volumes))
		v.store.partBytes, v.store.pageKeys = 5<<20, 2 // S3 takes no smaller part
		return v
	}

	t.Run("contract", func(t *testing.T) {
		volumetest.Run(t, func(t *testing.T) volume.Volume { return empty(t, weed.Endpoint) })
		v := empty(t, weed.Endpoint)
		if left := must(v.store.client.ListMultipartUploads(t.Context(), v.bucket, "", "", "", "", 10)); len(left.Uploads) > 0 {
			t.Errorf("uploads are left unfinished: %v", left.Uploads)
		}
	})

	t.Run("contract with 5xx replies", func(t *testing.T) {
		seed := rand.Uint64()
		t.Logf("seed %d", seed)
		proxy.Fail(0.2, seed)
		defer proxy.Fail(0, 0)
		volumetest.Run(t, func(t *testing.T) volume.Volume {
			v := empty(t, proxy.Endpoint)
			v.store.patience.longestPause = 20 * time.Millisecond
			return v
		})
		if proxy.Failed() == 0 {
			t.Error("no request failed")
		}
	})

	t.Run("the reply to the end of an upload is lost", func(t *testing.T) {
		var ends atomic.Int32
		forward := httputil.NewSingleHostReverseProxy(must(url.Parse(weed.Endpoint)))
		lossy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost && r.URL.Query().Has("uploadId") && ends.Add(1) == 1 {
				forward.ServeHTTP(httptest.NewRecorder(), r)
				w.WriteHeader(http.StatusInternalServerError)
			} else {
				forward.ServeHTTP(w, r)
			}
		}))
		defer lossy.Close()
		v, contents := empty(t, lossy.URL), volumetest.Noise(5<<20+1)
		check(volumetest.Put(t.Context(), v, "x", contents))
		if ends.Load() < 2 || !bytes.Equal(must(volumetest.Get(t.Context(), v, "x")), contents) {
			t.Errorf("after %d tries, the object is not what was written", ends.Load())
		}
	})

	t.Run("cut off", func(t *testing.T) {
		v := empty(t, proxy.Endpoint)
		check(volumetest.Put(t.Context(), v, "kept", volumetest.Noise(2*tailBytes)))
		o := must(v.Open(t.Context(), "kept"))
		proxy.Cut()
		v.store.patience = impatient
		errs := everyCall(t.Context(), v)
		errs["read"] = errOf(o.ReadAt(make([]byte, 10), 0))
		// The access key is also the name of the bucket.
		wantFailures(t, errs, config.S3{Endpoint: proxy.Endpoint, AccessKey: weed.SecretKey, SecretKey: weed.SecretKey}, "no answer within")
		proxy.Mend()
		v.store.patience = usualPatience
		must(o.ReadAt(make([]byte, 10), 0))
		check(volumetest.Put(t.Context(), v, "later", nil))
	})

	t.Run("refusals", func(t *testing.T) {
		v := open(t, at(weed.Endpoint), "s3://no-such-bucket/p")
		wantFailures(t, map[string]error{"open": errOf(v.Open(t.Context(), "x"))}, at(weed.Endpoint), "NoSuchBucket")
		mistyped := at(weed.Endpoint)
		mistyped.AccessKey, mistyped.SecretKey = "mistyped-access", "mistyped-secret"
		wantFailures(t, everyCall(t.Context(), open(t, mistyped, "s3://"+weed.Bucket)), mistyped, "403")
		if _, err := empty(t, weed.Endpoint).Open(t.Context(), "x"); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "/x") {
			t.Errorf("a missing object: got %v", err)
		}
	})
}
