package cluster

import (
	"context"

	"tabletd/internal/catalog"
	"tabletd/internal/tserver"
)

// shareRequest is a call on a server's share of a backup.
type shareRequest struct {
	ID string
	// Each of these is for some calls only.
	Wanted tserver.Wanted
	Piece  string
	Offset int64
	Length int
}

// rawReply is a checksum, or a part of a piece.
type rawReply struct{ bytes []byte }

func (r *rawReply) appendBulk(dst []byte) []byte { return append(dst, r.bytes...) }

func (r *rawReply) parseBulk(b []byte) error {
	r.bytes = b // a reply is its caller's to keep
	return nil
}

var (
	beginShare = newMethod("beginShare", func(h *Host, ctx context.Context, r *shareRequest) (*tserver.Backup, error) {
		return h.BeginShare(ctx, r.ID)
	})
	extendShare = newMethod("extendShare", func(h *Host, ctx context.Context, r *shareRequest) ([]tserver.Piece, error) {
		return h.ExtendShare(ctx, r.ID, r.Wanted)
	})
	checksumPiece = newMethod("checksumPiece", func(h *Host, ctx context.Context, r *shareRequest) (rawReply, error) {
		sum, err := h.ChecksumPiece(ctx, r.ID, r.Piece)
		return rawReply{sum}, err
	})
	readPiece = newMethod("readPiece", func(h *Host, ctx context.Context, r *shareRequest) (rawReply, error) {
		part, err := h.ReadPiece(ctx, r.ID, r.Piece, r.Offset, r.Length)
		return rawReply{part}, err
	})
	releaseShareLogs = newAction("releaseShareLogs", func(h *Host, _ context.Context, r *shareRequest) error {
		return h.ReleaseBackupLogs(r.ID)
	})
	endShare = newAction("endShare", func(h *Host, _ context.Context, r *shareRequest) error {
		h.EndBackup(r.ID)
		return nil
	})
)

// sharer is another member, as a [tserver.Sharer].
type sharer struct {
	host   *Host
	member *catalog.Member
}

func (s sharer) BeginShare(ctx context.Context, id string) (*tserver.Backup, error) {
	return beginShare.call(ctx, s.host, s.member, &shareRequest{ID: id})
}

// ExtendShare takes the files in batches, which keeps each call within a message.
func (s sharer) ExtendShare(ctx context.Context, id string, w tserver.Wanted) (pieces []tserver.Piece, _ error) {
	const batchFiles = 10_000
	for {
		n := min(len(w.Files), batchFiles)
		more, err := extendShare.call(ctx, s.host, s.member, &shareRequest{ID: id, Wanted: tserver.Wanted{Files: w.Files[:n], Logs: w.Logs}})
		pieces, w = append(pieces, more...), tserver.Wanted{Files: w.Files[n:]}
		if err != nil || len(w.Files) == 0 {
			return pieces, err
		}
	}
}

func (s sharer) ChecksumPiece(ctx context.Context, id, name string) ([]byte, error) {
	reply, err := checksumPiece.call(ctx, s.host, s.member, &shareRequest{ID: id, Piece: name})
	return reply.bytes, err
}

func (s sharer) ReadPiece(ctx context.Context, id, name string, offset int64, length int) ([]byte, error) {
	reply, err := readPiece.call(ctx, s.host, s.member, &shareRequest{ID: id, Piece: name, Offset: offset, Length: length})
	return reply.bytes, err
}

func (s sharer) ReleaseBackupLogs(id string) error { return s.tell(releaseShareLogs, id) }

func (s sharer) EndBackup(id string) { _ = s.tell(endShare, id) } // the share expires otherwise

func (s sharer) tell(m *method[shareRequest, none], id string) error {
	ctx, cancel := context.WithTimeout(s.host.life, farewellTime)
	defer cancel()
	return m.do(ctx, s.host, s.member, &shareRequest{ID: id})
}
