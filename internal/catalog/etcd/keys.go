package etcd

import (
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// The values of the head and of a slot.
const (
	formatVersion = "1"
	slotCommitted = "committed"
	slotFenced    = "fenced"
)

// layout is the prefix of an instance's keys. The head sorts just before the
// records, so that one watch takes both and nothing else.
type layout string

func layoutOf(instance string) layout { return layout("/tabletd/" + instance + "/") }

func (l layout) compaction() []byte       { return []byte(l + "compaction") }
func (l layout) head() []byte             { return []byte(l + "head") }
func (l layout) record(key string) []byte { return []byte(string(l) + "record/" + key) }

func (l layout) slot(lease int64, n int) []byte {
	return fmt.Appendf(nil, "%sslot/%016x/%d", l, lease, n)
}

// records returns the range of the records that start with prefix.
func (l layout) records(prefix string) (from, to []byte) {
	from = l.record(prefix)
	return from, []byte(clientv3.GetPrefixRangeEnd(string(from)))
}

// catalogKey undoes record. It is false for the keys that the store hides.
func (l layout) catalogKey(stored []byte) (string, bool) {
	n := len(l) + len("record/")
	if len(stored) < n || string(stored[len(l):n]) != "record/" {
		return "", false
	}
	return string(stored[n:]), true
}

// valueOf is never nil, which would mean a removal.
func valueOf(kv *mvccpb.KeyValue) []byte {
	if kv.Value == nil {
		return []byte{}
	}
	return kv.Value
}

func writtenAt(key []byte, revision int64) *pb.Compare {
	return &pb.Compare{Key: key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}
}

func createdAt(key []byte, revision int64) *pb.Compare {
	return &pb.Compare{Key: key, Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: revision}}
}

func put(key, value []byte, lease int64) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, Value: value, Lease: lease}}}
}

func remove(key []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key}}}
}

func get(key []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: key}}}
}

// found returns the key that a read of one key found, or nil.
func found(reply *pb.RangeResponse) *mvccpb.KeyValue {
	if len(reply.GetKvs()) == 0 {
		return nil
	}
	return reply.Kvs[0]
}

// got returns what the get at index i of a transaction found.
func got(reply *pb.TxnResponse, i int) *mvccpb.KeyValue {
	return found(reply.Responses[i].GetResponseRange())
}
