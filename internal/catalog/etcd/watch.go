package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"tabletd/internal/catalog"
)

// Watch implements [catalog.Store]. It waits out an outage and goes on where it
// was. With the prefix "" it delivers every commit, even one that changed no record.
func (s *Store) Watch(ctx context.Context, prefix string, after catalog.Version) <-chan catalog.Event {
	w := &watcher{store: s, prefix: prefix, after: int64(after), out: make(chan catalog.Event)}
	go func() {
		defer close(w.out)
		if err := s.etcd.call(ctx, w.follow); ctx.Err() == nil && s.life.Err() == nil {
			s.options.Logger.Warn("the watch of the catalog cannot go on", "error", err)
		}
	}()
	return w.out
}

type watcher struct {
	store  *Store
	prefix string
	after  int64 // all up to here is delivered
	out    chan catalog.Event
}

// follow delivers events from one member until it fails.
func (w *watcher) follow(ctx context.Context, member *grpc.ClientConn) error {
	keys := w.store.keys
	// A watch would wait in silence for a revision that etcd has lost. It would also
	// report a stale token as a lack of permission.
	now, err := pb.NewKVClient(member).Range(ctx, &pb.RangeRequest{Key: keys.head()})
	if err != nil {
		return err
	}
	if now.Header.Revision < w.after {
		return fmt.Errorf("it has gone back from revision %d to %d", w.after, now.Header.Revision)
	}

	// This starts one revision early, because etcd 3.4.16 lets a watch start at the
	// revision of a compaction and leaves out the removals there.
	create := &pb.WatchCreateRequest{StartRevision: max(w.after, 1)}
	if create.Key, create.RangeEnd = keys.records(w.prefix); w.prefix == "" {
		create.Key = keys.head()
	}
	stream, err := pb.NewWatchClient(member).Watch(ctx)
	if err != nil {
		return err
	}
	// After EOF, Recv has the cause.
	if err := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for {
		reply, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return status.Error(codes.Unavailable, "it ended the watch")
		case err != nil:
			return err
		case reply.CompactRevision != 0:
			return fmt.Errorf("its history is compacted up to revision %d, and the watch was at %d", reply.CompactRevision, w.after)
		case reply.Canceled:
			return fmt.Errorf("it cancelled the watch: %s", reply.CancelReason)
		}
		w.store.eventBytes.Add(uint64(proto.Size(reply)))
		if err := w.deliver(ctx, reply.Events); err != nil {
			return err
		}
	}
}

// deliver relies on etcd never splitting a revision between replies unless asked to.
func (w *watcher) deliver(ctx context.Context, changes []*mvccpb.Event) error {
	var writes []catalog.Write
	for i, change := range changes {
		if key, visible := w.store.keys.catalogKey(change.Kv.Key); visible {
			write := catalog.Write{Key: key}
			if change.Type == mvccpb.PUT {
				write.Value = valueOf(change.Kv)
			}
			writes = append(writes, write)
		}
		revision := change.Kv.ModRevision
		if i+1 < len(changes) && changes[i+1].Kv.ModRevision == revision {
			continue
		}
		if revision > w.after {
			w.store.events.Add(1)
			select {
			case w.out <- catalog.Event{Version: catalog.Version(revision), Writes: writes}:
				w.after = revision
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		writes = nil
	}
	return nil
}
