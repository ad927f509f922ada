package s3

import (
	"bytes"
	"context"
	"crypto/md5" //nolint:gosec // the checksum that every store verifies
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/http"

	"github.com/minio/minio-go/v7"

	"tabletd/volume"
)

const (
	// usualPartBytes is the most that a writer holds. An object of up to that is one PUT.
	usualPartBytes = 16 << 20
	maxParts       = 10000
	// writerHeader holds a random token, by which a writer knows its own object even
	// from one with the same contents.
	writerHeader = "X-Amz-Meta-Tabletd-Writer"
)

// Create sends nothing. ctx bounds the writer's Write and Commit.
func (v *bucketVolume) Create(ctx context.Context, name string) (volume.ObjectWriter, error) {
	key, err := v.key(ctx, name)
	if err != nil {
		return nil, err
	}
	return &writer{ctx: ctx, volume: v, key: key, token: rand.Text()}, nil
}

type writer struct {
	ctx        context.Context
	volume     *bucketVolume
	key, token string

	pending []byte
	// upload is set while a multipart upload is neither completed nor aborted.
	upload string
	parts  []minio.CompletePart
	// err refuses further writes and commits.
	err error
}

func (w *writer) Write(p []byte) (n int, err error) {
	for partBytes := w.volume.store.partBytes; w.err == nil && n < len(p); {
		if len(w.pending) == partBytes {
			// The buffer is not reused: a request that was given up may still be reading it.
			w.err, w.pending = w.sendPart(), make([]byte, 0, partBytes)
			continue
		}
		more := min(len(p)-n, partBytes-len(w.pending))
		w.pending, n = append(w.pending, p[n:n+more]...), n+more
	}
	return n, w.err
}

func (w *writer) options() minio.PutObjectOptions {
	return minio.PutObjectOptions{UserMetadata: map[string]string{writerHeader: w.token}, DisableContentSha256: true}
}

// digest is signed with the request, and so stands in for a SHA-256 of the body.
func digest(p []byte) string {
	sum := md5.Sum(p) //nolint:gosec // see the import
	return base64.StdEncoding.EncodeToString(sum[:])
}

func (w *writer) sendPart() error {
	v, client := w.volume, w.volume.store.client
	r := v.request("write", w.key, int64(len(w.pending)))
	if len(w.parts) == maxParts {
		return r.failed(fmt.Errorf("the object is over the limit of %d parts of %d bytes", maxParts, v.store.partBytes))
	}
	if w.upload == "" {
		if err := v.request("write", w.key, 0).do(w.ctx, func(ctx context.Context) (err error) {
			w.upload, err = client.NewMultipartUpload(ctx, v.bucket, w.key, w.options())
			return err
		}); err != nil {
			return err
		}
	}
	number, options := len(w.parts)+1, minio.PutObjectPartOptions{Md5Base64: digest(w.pending), DisableContentSha256: true}
	return r.do(w.ctx, func(ctx context.Context) error {
		part, err := client.PutObjectPart(ctx, v.bucket, w.key, w.upload, number, bytes.NewReader(w.pending), int64(len(w.pending)), options)
		if err == nil {
			w.parts = append(w.parts, minio.CompletePart{PartNumber: number, ETag: part.ETag})
		}
		return err
	})
}

func (w *writer) Commit() error {
	if w.err != nil {
		return w.err
	}
	defer w.finish()
	if w.upload == "" {
		return w.put()
	}
	if err := w.sendPart(); err != nil {
		return err
	}
	return w.complete()
}

func (w *writer) put() error {
	options, sum, size := w.options(), digest(w.pending), int64(len(w.pending))
	options.SetMatchETagExcept("*")
	return w.publish(size, func(ctx context.Context) error {
		_, err := w.volume.store.client.PutObject(ctx, w.volume.bucket, w.key, bytes.NewReader(w.pending), size, sum, "", options)
		return err
	})
}

func (w *writer) complete() error {
	var options minio.PutObjectOptions
	options.SetMatchETagExcept("*")
	err := w.publish(int64(w.volume.store.partBytes), func(ctx context.Context) error { // joining the parts takes time too
		_, err := w.volume.store.client.CompleteMultipartUpload(ctx, w.volume.bucket, w.key, w.upload, w.parts, options)
		return err
	})
	if err == nil {
		w.upload = ""
	}
	return err
}

// publish makes the object with create. A refusal may be due to an earlier try, whose reply was lost.
func (w *writer) publish(bytes int64, create func(context.Context) error) error {
	return w.volume.request("create", w.key, bytes).do(w.ctx, func(ctx context.Context) error {
		refusal := create(ctx)
		uploadGone := says(refusal, minio.NoSuchUpload)
		if !uploadGone && !hasStatus(refusal, http.StatusPreconditionFailed) && !says(refusal, minio.PreconditionFailed) {
			return refusal
		}
		found := &object{volume: w.volume, key: w.key}
		switch err := found.fetchTail(ctx); {
		case says(err, minio.NoSuchKey) && uploadGone:
			return refusal
		case says(err, minio.NoSuchKey):
			return errors.New("it said that the name is taken, and then that it is not")
		case err != nil:
			return err
		case found.writer != w.token:
			return final{fs.ErrExist}
		}
		return nil
	})
}

// Abort leaves the object of a Commit that failed, should it have landed: another
// server may have read it as part of a log.
func (w *writer) Abort() error {
	w.finish()
	if w.upload == "" {
		return nil
	}
	// The usual reason for an abort is that the writer's context has ended.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), w.volume.store.patience.try)
	defer cancel()
	return w.volume.request("abort", w.key, 0).do(ctx, func(ctx context.Context) error {
		err := w.volume.store.client.AbortMultipartUpload(ctx, w.volume.bucket, w.key, w.upload)
		if err != nil && minio.ToErrorResponse(err).Code != minio.NoSuchUpload {
			return err
		}
		w.upload = ""
		return nil
	})
}

func (w *writer) finish() {
	w.pending, w.err = nil, w.volume.request("write", w.key, 0).failed(fs.ErrClosed)
}
