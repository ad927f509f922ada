package s3

import (
	"context"
	"encoding/pem"
	"errors"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tabletd/internal/config"
	"tabletd/internal/volumetest"
	"tabletd/volume"
)

// impatient is for a store that will never answer.
var impatient = patience{try: 50 * time.Millisecond, total: 120 * time.Millisecond, firstPause: time.Millisecond, longestPause: time.Millisecond}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

func open(t *testing.T, settings config.S3, uri string) *bucketVolume {
	s := must(Open(settings))
	t.Cleanup(s.Close)
	return must(s.Volume(uri)).(*bucketVolume)
}

// everyCall makes each kind of request about the object x.
func everyCall(ctx context.Context, v volume.Volume) map[string]error {
	return map[string]error{
		"open": errOf(v.Open(ctx, "x")), "create": volumetest.Put(ctx, v, "x", []byte("x")),
		"remove": v.Remove(ctx, "x"), "list": errOf(v.List(ctx, "x")), "space": errOf(v.Space(ctx)),
	}
}

// wantFailures checks that each error says where and why, and passes for no answer about the object.
func wantFailures(t *testing.T, errs map[string]error, settings config.S3, cause string) {
	t.Helper()
	for call, err := range errs {
		if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) {
			t.Errorf("%s: got %v, want a failure of the store", call, err)
			continue
		}
		text := err.Error()
		if !strings.Contains(text, settings.Endpoint) || !strings.Contains(text, "s3://") || !strings.Contains(text, cause) ||
			strings.Contains(text, settings.AccessKey) || strings.Contains(text, settings.SecretKey) {
			t.Errorf("%s: got %q, want the endpoint, the object, %q and no key", call, text, cause)
		}
	}
}

func TestContract(t *testing.T) {
	volumetest.Run(t, func(t *testing.T) volume.Volume { return open(t, volumetest.NewStore(t).Settings, "s3://bucket") })
}

func TestRefusalsDoNotPassForAMissingObject(t *testing.T) {
	store := volumetest.NewStore(t)
	wantFailures(t, everyCall(t.Context(), open(t, store.Settings, "s3://other/p")), store.Settings, "NoSuchBucket")
	v := open(t, store.Settings, "s3://bucket/p")
	for cause, reply := range map[string]func(http.ResponseWriter){
		"status 404": func(w http.ResponseWriter) { http.Error(w, "no route", http.StatusNotFound) },
		"AccessDenied: (hidden) may not": func(w http.ResponseWriter) {
			volumetest.Refuse(w, http.StatusForbidden, "AccessDenied", store.Settings.AccessKey+" may not")
		},
	} {
		var requests atomic.Int32
		store.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) { requests.Add(1); reply(w) })
		errs := everyCall(t.Context(), v)
		if wantFailures(t, errs, store.Settings, cause); int(requests.Load()) != len(errs) {
			t.Errorf("%s: %d requests for %d calls", cause, requests.Load(), len(errs))
		}
	}
}

func TestALostReplyIsReadBack(t *testing.T) {
	store := volumetest.NewStore(t)
	v := open(t, store.Settings, "s3://bucket/p")
	var requests atomic.Int32
	store.Intercept(func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		// The PUT's reply is lost, and so is that of the first reading back.
		if n := requests.Add(1); n == 1 || n == 3 {
			next(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusInternalServerError)
		} else {
			next(w, r)
		}
	})
	for _, want := range []error{nil, fs.ErrExist} {
		requests.Store(0)
		if err := volumetest.Put(t.Context(), v, "x", []byte("same")); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestACommitInDoubtIsNeitherRefusedNorUndone(t *testing.T) {
	store := volumetest.NewStore(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var reads atomic.Int32
	store.Intercept(func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		reply := httptest.NewRecorder()
		if next(reply, r); r.Method == http.MethodGet && reads.Add(1) == 2 {
			cancel()
		}
		if reply.Code != http.StatusPreconditionFailed {
			reply.Code = http.StatusBadGateway
		}
		w.WriteHeader(reply.Code)
	})
	v := open(t, store.Settings, "s3://bucket/p")
	err := volumetest.Put(ctx, v, "x", []byte("x"))
	if wantFailures(t, map[string]error{"create": err}, store.Settings, "502"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
	store.Intercept(nil)
	if got := must(volumetest.Get(t.Context(), v, "x")); string(got) != "x" {
		t.Errorf("the object holds %q", got)
	}
}

func TestEveryRequestHasADeadline(t *testing.T) {
	store := volumetest.NewStore(t)
	v := open(t, store.Settings, "s3://bucket/p")
	check(volumetest.Put(t.Context(), v, "x", volumetest.Noise(2*tailBytes)))
	o := must(v.Open(t.Context(), "x"))
	v.store.patience = impatient
	store.Intercept(func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		if _, _ = io.Copy(io.Discard, r.Body); r.Method == http.MethodGet {
			next(stalledBody{w}, r)
		}
		<-r.Context().Done()
	})
	errs := everyCall(t.Context(), v)
	errs["read"] = errOf(o.ReadAt(make([]byte, 10), 0))
	wantFailures(t, errs, store.Settings, "no answer within")
}

// stalledBody sends the header of a reply, and never its body.
type stalledBody struct{ http.ResponseWriter }

func (w stalledBody) Write(p []byte) (int, error) {
	return len(p), http.NewResponseController(w.ResponseWriter).Flush()
}

func TestReadsNeverMixTwoObjectsOrRanges(t *testing.T) {
	store := volumetest.NewStore(t)
	v := open(t, store.Settings, "s3://bucket/p")
	contents := volumetest.Noise(2 * tailBytes)
	check(volumetest.Put(t.Context(), v, "x", contents))
	o := must(v.Open(t.Context(), "x"))
	store.Intercept(func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) { r.Header.Del("Range"); next(w, r) })
	wantFailures(t, map[string]error{"open": errOf(v.Open(t.Context(), "x")), "read": errOf(o.ReadAt(make([]byte, 1), 1))}, store.Settings, "range")
	store.Intercept(nil)
	check(errors.Join(v.Remove(t.Context(), "x"), volumetest.Put(t.Context(), v, "x", contents)))
	wantFailures(t, map[string]error{"read": errOf(o.ReadAt(make([]byte, 1), 1))}, store.Settings, "replaced")
}

func TestKeysComeFromTheSettingsOrThreeVariables(t *testing.T) {
	store := volumetest.NewStore(t)
	var signed atomic.Value
	store.Intercept(func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
		key, _, _ := strings.Cut(r.Header.Get("Authorization"), "/")
		signed.Store(strings.TrimPrefix(key, "AWS4-HMAC-SHA256 Credential=") + " " + r.Header.Get("X-Amz-Security-Token"))
		next(w, r)
	})
	t.Setenv("AWS_ACCESS_KEY_ID", "variable")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	t.Setenv("AWS_SESSION_TOKEN", "token")
	keyless := config.S3{Endpoint: store.Settings.Endpoint, Region: "r"}
	for settings, want := range map[config.S3]string{store.Settings: store.Settings.AccessKey + " ", keyless: "variable token"} {
		if must(open(t, settings, "s3://bucket").Space(t.Context())); signed.Load() != want {
			t.Errorf("signed by %q, want %q", signed.Load(), want)
		}
	}
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	for settings, want := range map[config.S3]string{keyless: "needs keys", {AccessKey: "a", SecretKey: "s"}: "instance.s3.endpoint"} {
		if _, err := Open(settings); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheStoresCertificateIsVerified(t *testing.T) {
	store := volumetest.NewStore(t)
	server := httptest.NewUnstartedServer(store)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	settings := store.Settings
	settings.Endpoint = server.URL
	wantFailures(t, everyCall(t.Context(), open(t, settings, "s3://bucket")), settings, "certificate")
	settings.CAFile = t.TempDir() + "/ca.pem"
	check(os.WriteFile(settings.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	check(volumetest.Put(t.Context(), open(t, settings, "s3://bucket"), "x", []byte("x")))
}
