package cluster

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"tabletd/internal/catalog"
	"tabletd/internal/tserver"
	"tabletd/volume"
)

const (
	// Another server's file is read in chunks, of which a reader keeps a few.
	storedChunkBytes = 512 << 10
	storedChunksKept = 4
	// importCopiesAtOnce bounds the files that one server fetches for an import.
	importCopiesAtOnce = 4
)

// storedPart is some of a file.
type storedPart struct {
	File   catalog.File
	Offset int64
	Length int
}

// fetchRequest asks a server to copy a file of the caller's.
type fetchRequest struct {
	From catalog.RunID
	Ref  catalog.Ref
	To   catalog.File
}

type stageRequest struct {
	Joint     catalog.JointID
	Additions []tserver.Addition
}

var (
	readStored = newMethod("readStored", func(h *Host, ctx context.Context, r *storedPart) (rawReply, error) {
		part, err := h.ReadStored(ctx, r.File, r.Offset, min(max(r.Length, 0), storedChunkBytes))
		return rawReply{part}, err
	})
	volumeFor = newMethod("volumeFor", func(h *Host, ctx context.Context, id *catalog.TableID) (catalog.VolumeID, error) {
		return h.VolumeFor(ctx, *id)
	})
	fetchImported = newAction("fetchImported", func(h *Host, ctx context.Context, r *fetchRequest) error {
		from := h.catalog.Member(r.From)
		if from == nil {
			return errLeft
		}
		return h.StoreCopy(ctx, r.To, func(ctx context.Context) volume.Object {
			return &storedElsewhere{ctx: ctx, host: h, at: from, ref: r.Ref}
		})
	})
	stageImport = newAction("stageImport", func(h *Host, ctx context.Context, r *stageRequest) error {
		return h.StageImport(ctx, r.Joint, r.Additions)
	})
)

// importing is the state of one Import.
type importing struct {
	*Host
	intake *tserver.Intake
	mu     sync.Mutex
	// copies outlast a try, so that a tablet that has moved costs only its own.
	copies map[copyKey]catalog.File
}

type copyKey struct {
	file catalog.File
	on   catalog.VolumeID
}

// importShare is what one member is to add.
type importShare struct {
	member    *catalog.Member
	additions []tserver.Addition
}

// Import is [tserver.Server.Import], on whichever servers have the tablets. An owner
// that cannot reach a file first copies it. The owners then stage their shares of one
// joint operation, and this server publishes it.
func (h *Host) Import(ctx context.Context, in *tserver.Intake, files []tserver.Imported, allowed func(*catalog.Meta) error) error {
	im := &importing{Host: h, intake: in, copies: map[copyKey]catalog.File{}}
	for p := (patience{host: h}); ; {
		copied := len(im.copies)
		err := im.try(ctx, files, allowed)
		if err == nil || !repeatable(err) {
			return err
		}
		if len(im.copies) > copied {
			p.advance()
		}
		if err := p.wait(ctx, err); err != nil {
			return err
		}
	}
}

func (im *importing) try(ctx context.Context, files []tserver.Imported, allowed func(*catalog.Meta) error) error {
	additions, records, err := im.ShareOut(im.intake.Table, files)
	if err != nil {
		return err
	}
	var shares []*importShare
	for i, record := range records {
		owner, err := im.owner(record)
		if err != nil {
			return err
		}
		// In one order, so that two imports never each hold records that the other waits for.
		at, found := slices.BinarySearchFunc(shares, owner.Run, func(s *importShare, run catalog.RunID) int { return cmp.Compare(s.member.Run, run) })
		if !found {
			shares = slices.Insert(shares, at, &importShare{member: owner})
		}
		shares[at].additions = append(shares[at].additions, additions[i])
	}
	if err := gravest(each(shares, func(s *importShare) error { return im.deliver(ctx, s) })...); err != nil {
		return err
	}
	return im.catalog.Jointly(ctx, func(joint catalog.JointID) error {
		for _, s := range shares {
			if err := stageImport.do(ctx, im.Host, s.member, &stageRequest{joint, s.additions}); err != nil {
				return err
			}
		}
		return cmp.Or(context.Cause(ctx), allowed(im.catalog.Meta()))
	}, im.intake.Committing(tserver.RefsOf(additions)))
}

// deliver has a member copy the files that it cannot reach, and puts the copies in its share.
func (im *importing) deliver(ctx context.Context, s *importShare) error {
	far := map[catalog.File]catalog.Ref{}
	for _, ref := range tserver.RefsOf(s.additions) {
		if !slices.Contains(s.member.Volumes, ref.Volume) {
			far[ref.File] = ref
		}
	}
	if len(far) == 0 {
		return nil
	}
	on, err := volumeFor.call(ctx, im.Host, s.member, &im.intake.Table)
	if err != nil {
		return err
	}
	// Should this run end, the volume is then searched for its files.
	if err := im.catalog.Update(ctx, func(meta *catalog.Meta) error {
		if run := meta.Runs[im.run]; run != nil && !slices.Contains(run.Volumes, on) {
			meta.EditRun(im.run).Volumes = append(slices.Clone(run.Volumes), on)
		}
		return nil
	}); err != nil {
		return fmt.Errorf("record a volume of the import: %s", err.Error()) // not wrapped: the import itself is in no doubt
	}
	group, copying := errgroup.WithContext(ctx)
	group.SetLimit(importCopiesAtOnce)
	for _, ref := range far {
		group.Go(func() error { return im.copyTo(copying, s.member, on, ref) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	im.mu.Lock()
	defer im.mu.Unlock()
	for _, a := range s.additions {
		for i, ref := range a.Refs {
			if _, copied := far[ref.File]; copied {
				a.Refs[i].File = im.copies[copyKey{ref.File, on}]
			}
		}
	}
	return nil
}

func (im *importing) copyTo(ctx context.Context, member *catalog.Member, on catalog.VolumeID, ref catalog.Ref) error {
	key := copyKey{ref.File, on}
	im.mu.Lock()
	_, done := im.copies[key]
	im.mu.Unlock()
	if done || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	to := im.intake.NameCopy(on)
	if err := fetchImported.do(ctx, im.Host, member, &fetchRequest{im.run, ref, to}); err != nil {
		return fmt.Errorf("copy a file to the server at %s: %w", member.Address, err)
	}
	im.mu.Lock()
	defer im.mu.Unlock()
	im.copies[key] = cmp.Or(im.copies[key], to) // two members can share a volume
	return nil
}

// OpenOutlet is [tserver.Server.OpenOutlet], and reads private files through their servers.
func (h *Host) OpenOutlet(ctx context.Context, id catalog.TableID) (*tserver.Outlet, error) {
	o, err := h.Server.OpenOutlet(ctx, id)
	if err != nil {
		return nil, err
	}
	o.Elsewhere = func(ref catalog.Ref) func(context.Context) (volume.Object, error) {
		return func(context.Context) (volume.Object, error) {
			for _, m := range slices.Backward(h.catalog.Members()) {
				if slices.Contains(m.Volumes, ref.Volume) {
					return &storedElsewhere{ctx: ctx, host: h, at: m, ref: ref}, nil
				}
			}
			_, err := h.ReadStored(ctx, ref.File, 0, 0) // which says whose volume it is
			return nil, err
		}
	}
	return o, nil
}

// storedElsewhere is a file that another server reads for this one.
type storedElsewhere struct {
	ctx  context.Context
	host *Host
	at   *catalog.Member
	ref  catalog.Ref

	mu sync.Mutex
	// chunks are the latest used first.
	chunks []storedChunk
}

type storedChunk struct {
	offset int64
	bytes  []byte
}

func (f *storedElsewhere) Size() int64  { return f.ref.Size }
func (f *storedElsewhere) Close() error { return nil }

func (f *storedElsewhere) ReadAt(p []byte, offset int64) (n int, _ error) {
	for n < len(p) {
		at := offset + int64(n)
		if at >= f.ref.Size {
			return n, io.EOF
		}
		chunk, err := f.chunk(at - at%storedChunkBytes)
		if err != nil {
			return n, fmt.Errorf("the server at %s: %w", f.at.Address, err)
		}
		n += copy(p[n:], chunk[at%storedChunkBytes:])
	}
	return n, nil
}

func (f *storedElsewhere) chunk(offset int64) ([]byte, error) {
	var found storedChunk
	f.mu.Lock()
	if i := slices.IndexFunc(f.chunks, func(c storedChunk) bool { return c.offset == offset }); i >= 0 {
		found = f.chunks[i]
		f.chunks = slices.Delete(f.chunks, i, i+1)
	}
	f.mu.Unlock()
	if found.bytes == nil {
		length := int(min(f.ref.Size-offset, storedChunkBytes))
		reply, err := readStored.call(f.ctx, f.host, f.at, &storedPart{f.ref.File, offset, length})
		if err != nil || len(reply.bytes) != length {
			return nil, cmp.Or(err, io.ErrUnexpectedEOF)
		}
		found = storedChunk{offset, reply.bytes}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.chunks = slices.Insert(f.chunks[:min(len(f.chunks), storedChunksKept-1)], 0, found)
	return found.bytes, nil
}
