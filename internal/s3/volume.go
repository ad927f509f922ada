package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"

	"tabletd/volume"
)

// tailBytes is how much of an object's end Open fetches and keeps. That is a
// sorted file's trailer, or all of a small object, for no further request.
const tailBytes = 16 << 10

// bucketVolume is the objects whose keys begin with prefix, which is empty or ends in a slash.
type bucketVolume struct {
	store          *Store
	bucket, prefix string
}

func (v *bucketVolume) key(ctx context.Context, name string) (string, error) {
	if !fs.ValidPath(name) || name == "." {
		return "", fmt.Errorf("%q is not a name inside volume s3://%s/%s: %w", name, v.bucket, v.prefix, fs.ErrInvalid)
	}
	return v.prefix + name, ctx.Err()
}

func (v *bucketVolume) Open(ctx context.Context, name string) (volume.Object, error) {
	key, err := v.key(ctx, name)
	if err != nil {
		return nil, err
	}
	o := &object{volume: v, key: key}
	if err := v.request("open", key, tailBytes).do(ctx, o.fetchTail); err != nil {
		return nil, err
	}
	o.life, o.end = context.WithCancelCause(context.Background())
	return o, nil
}

func (v *bucketVolume) Remove(ctx context.Context, name string) error {
	key, err := v.key(ctx, name)
	if err != nil {
		return err
	}
	return v.request("remove", key, 0).do(ctx, func(ctx context.Context) error {
		if err := v.store.client.RemoveObject(ctx, v.bucket, key, minio.RemoveObjectOptions{}); !says(err, minio.NoSuchKey) {
			return err
		}
		return nil
	})
}

func (v *bucketVolume) List(ctx context.Context, dir string) (objects []volume.ObjectInfo, err error) {
	prefix := v.prefix
	if dir != "" && dir != "." {
		if prefix, err = v.key(ctx, strings.TrimSuffix(dir, "/")); err != nil {
			return nil, err
		}
		prefix += "/"
	}
	r := v.request("list", prefix, 0)
	err = r.do(ctx, func(ctx context.Context) error {
		objects = nil
		for o := range v.store.client.ListObjectsIter(ctx, v.bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true, MaxKeys: v.store.pageKeys}) {
			if o.Err != nil {
				return o.Err
			}
			if r.progressed(); !strings.HasSuffix(o.Key, "/") { // a console's stand-in for a directory
				objects = append(objects, volume.ObjectInfo{Name: strings.TrimPrefix(o.Key, v.prefix), Size: o.Size})
			}
		}
		return ctx.Err() // the library ends such a listing as if it were whole
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(objects, func(a, b volume.ObjectInfo) int { return strings.Compare(a.Name, b.Name) })
	return objects, nil
}

// Space has nothing to measure, and shows only that the bucket answers.
func (v *bucketVolume) Space(ctx context.Context) (volume.Space, error) {
	err := v.request("list", v.prefix, 0).do(ctx, func(ctx context.Context) error {
		for o := range v.store.client.ListObjectsIter(ctx, v.bucket, minio.ListObjectsOptions{Prefix: v.prefix, MaxKeys: 1}) {
			return o.Err
		}
		return ctx.Err()
	})
	return volume.Space{Unlimited: err == nil}, err
}

// object reads by ranges. Its fields do not change once it is open.
type object struct {
	volume *bucketVolume
	key    string
	size   int64
	tail   []byte
	// writer is the token of the writer that made it.
	writer string

	life context.Context
	end  context.CancelCauseFunc
}

// reply is the answer to a request for a range: body has the bytes from first on.
type reply struct {
	body        io.ReadCloser
	first, size int64
	writer      string
}

func (o *object) get(ctx context.Context, byteRange string) (reply, error) {
	var options minio.GetObjectOptions
	options.Set("Range", "bytes="+byteRange)
	body, info, header, err := o.volume.store.client.GetObject(ctx, o.volume.bucket, o.key, options)
	if err != nil {
		return reply{}, err
	}
	r := reply{body: body, size: info.Size, writer: header.Get(writerHeader)}
	if sent := header.Get("Content-Range"); sent != "" {
		if _, err := fmt.Sscanf(sent, "bytes %d-%d/%d", &r.first, new(int64), &r.size); err != nil {
			r.size = -1
		}
	}
	return r, nil
}

func (r reply) close() { _ = r.body.Close() } // only read

var errRangeIgnored = final{errors.New("it did not send the range of bytes that was asked for")}

// fetchTail is a GET, since the reply to a HEAD does not tell a missing object from a missing bucket.
func (o *object) fetchTail(ctx context.Context) error {
	r, err := o.get(ctx, fmt.Sprint(-tailBytes))
	if hasStatus(err, http.StatusRequestedRangeNotSatisfiable) { // it is empty
		info, err := o.volume.store.client.StatObject(ctx, o.volume.bucket, o.key, minio.StatObjectOptions{})
		o.size, o.tail, o.writer = info.Size, nil, info.Metadata.Get(writerHeader)
		return err
	} else if err != nil {
		return err
	}
	defer r.close()
	if r.size < 0 || r.first != max(r.size-tailBytes, 0) {
		return errRangeIgnored
	}
	o.size, o.tail, o.writer = r.size, make([]byte, r.size-r.first), r.writer
	_, err = io.ReadFull(r.body, o.tail)
	return err
}

func (o *object) Size() int64 { return o.size }

// Close ends the reads of ReadAt that are under way.
func (o *object) Close() error {
	o.end(fs.ErrClosed)
	return nil
}

func (o *object) ReadAt(p []byte, offset int64) (int, error) {
	return o.ReadAtContext(o.life, p, offset)
}

// ReadAtContext is ReadAt, for a caller that may give up. By it package sstable
// knows that a read is a request, and makes fewer.
func (o *object) ReadAtContext(ctx context.Context, p []byte, offset int64) (n int, err error) {
	if offset < 0 {
		return 0, o.volume.request("read", o.key, 0).failed(fs.ErrInvalid)
	}
	wanted := p[:max(min(int64(len(p)), o.size-offset), 0)]
	switch tailStart := o.size - int64(len(o.tail)); {
	case len(wanted) == 0:
	case offset >= tailStart:
		copy(wanted, o.tail[offset-tailStart:])
	default:
		fetch := func(ctx context.Context) error { return o.fetch(ctx, wanted, offset) }
		if err := o.volume.request("read", o.key, int64(len(wanted))).do(ctx, fetch); err != nil {
			return 0, err
		}
	}
	if len(wanted) < len(p) {
		err = io.EOF
	}
	return len(wanted), err
}

func (o *object) fetch(ctx context.Context, p []byte, offset int64) error {
	r, err := o.get(ctx, fmt.Sprintf("%d-%d", offset, offset+int64(len(p))-1))
	if err != nil {
		return err
	}
	defer r.close()
	if r.size != o.size || r.writer != o.writer {
		return final{errors.New("the object was replaced while it was open")}
	}
	if r.first != offset {
		return errRangeIgnored
	}
	_, err = io.ReadFull(r.body, p)
	return err
}
