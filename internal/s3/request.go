package s3

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
)

// patience is how long a request may take.
type patience struct {
	// try is for one try, and total for all. Each grows by perMiB with the bytes
	// to move, and total by twice that.
	try, total, perMiB time.Duration
	// The pause between tries doubles from the first to the second.
	firstPause, longestPause time.Duration
}

// A write that waits for the log hears the cause before it has been held for 30 s.
var usualPatience = patience{
	try: 5 * time.Second, total: 20 * time.Second, perMiB: 2 * time.Second,
	firstPause: 10 * time.Millisecond, longestPause: time.Second,
}

// request is one call on the store, with its retries.
type request struct {
	volume  *bucketVolume
	op, key string
	// bytes is how much it sends or expects.
	bytes int64
	// stall ends the current try.
	stall *time.Timer
}

func (v *bucketVolume) request(op, key string, bytes int64) *request {
	return &request{volume: v, op: op, key: key, bytes: bytes}
}

// do calls try until it succeeds, fails for good, or time is up.
func (r *request) do(ctx context.Context, try func(context.Context) error) error {
	p := r.volume.store.patience
	transfer := time.Duration(float64(p.perMiB) * float64(r.bytes) / (1 << 20))
	deadline := time.Now().Add(p.total + 2*transfer)
	var last error
	for tries, pause := 1, p.firstPause; ctx.Err() == nil; tries, pause = tries+1, min(2*pause, p.longestPause) {
		err := r.tryOnce(ctx, min(p.try+transfer, time.Until(deadline)), try)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			break
		}
		if last = r.volume.store.explain(err); !retryable(err) {
			return r.failed(last)
		}
		// A last try with no time to speak of would only hide the cause.
		if time.Until(deadline) < pause+p.try/5 {
			return r.failed(fmt.Errorf("gave up after %d tries: %w", tries, last))
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-ctx.Done():
		}
	}
	err := ctx.Err()
	if cause := context.Cause(ctx); !errors.Is(cause, err) {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	if last != nil {
		err = fmt.Errorf("%w, after: %w", err, last)
	}
	return r.failed(err)
}

func (r *request) tryOnce(ctx context.Context, limit time.Duration, try func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.stall = time.AfterFunc(limit, cancel)
	defer r.stall.Stop()
	err := try(ctx)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer within %v", limit.Round(time.Millisecond))
	}
	return err
}

// progressed gives the current try more time, for a reply of unknown length.
func (r *request) progressed() { r.stall.Reset(r.volume.store.patience.try) }

func (r *request) failed(err error) error {
	return &fs.PathError{Op: r.op, Path: "s3://" + r.volume.bucket + "/" + r.key, Err: fmt.Errorf("store %s: %w", r.volume.store.endpoint, err)}
}

// final marks an error that another try would only repeat.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

func retryable(err error) bool {
	if reply, ok := errors.AsType[minio.ErrorResponse](err); ok {
		switch reply.StatusCode {
		// The first two are errors in the body of a success, which the end of an upload can have.
		case 0, http.StatusOK, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
			return true
		}
		return reply.StatusCode >= 500 && reply.StatusCode != http.StatusNotImplemented || reply.Code == "RequestTimeout" || reply.Code == "BadDigest"
	}
	_, isFinal := errors.AsType[final](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !isFinal && !untrusted && !errors.Is(err, http.ErrSchemeMismatch)
}

// says reports whether err is the store's reply with an error code. The library
// makes up a code for a bare status, which any proxy on the way may have sent.
func says(err error, code string) bool {
	reply, ok := errors.AsType[minio.ErrorResponse](err)
	return ok && reply.Code == code && reply.XMLName.Local != ""
}

func hasStatus(err error, status int) bool {
	reply, ok := errors.AsType[minio.ErrorResponse](err)
	return ok && reply.StatusCode == status
}

// explain returns what may be shown of a try's error. It wraps nothing of the
// library's, whose errors can hold whatever the store echoed.
func (s *Store) explain(err error) error {
	if _, ours := errors.AsType[final](err); ours {
		return err
	}
	if says(err, minio.NoSuchKey) {
		return fs.ErrNotExist
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	text := err.Error()
	reply, replied := errors.AsType[minio.ErrorResponse](err)
	if replied {
		text = fmt.Sprintf("status %d %s", reply.StatusCode, http.StatusText(reply.StatusCode))
		if reply.XMLName.Local != "" {
			text = fmt.Sprintf("status %d, %s: %s", reply.StatusCode, reply.Code, reply.Message)
		}
	}
	for _, secret := range s.secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "(hidden)")
		}
	}
	const longest = 300
	return errors.New(strings.ToValidUTF8(strings.Join(strings.Fields(text[:min(len(text), longest)]), " "), "?"))
}
