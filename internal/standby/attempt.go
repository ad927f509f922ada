package standby

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/replica"
	"tabletd/internal/signal"
)

// pieceTries is how often a piece is asked for before its copy fails.
const pieceTries = 4

var errCorrupted = errors.New("a piece was corrupted on its way")

// Phase is how far a copy has come.
type Phase string

const (
	// Initialized has touched nothing on disk.
	Initialized Phase = "initialized"
	// Started has.
	Started Phase = "started"
	// Finished has left its replica ready, or tombstoned.
	Finished Phase = "finished"
)

// attempt is one try at bringing a replica's files up to its source's.
type attempt struct {
	*follower
	member *catalog.Member
	// source is nil for a seed.
	source Source
	verify bool
	// suspect says that the tablet has changed.
	suspect chan struct{}

	started, queued atomic.Bool
	alive           guard.Progress
	total, done     atomic.Int64
	// greeting asks for nothing of the file in hand.
	greeting atomic.Pointer[Read]
}

// learn makes an attempt, and answers the waiters whom its success satisfies.
func (f *follower) learn(source *catalog.Member, waiters []*waiter, verify bool) error {
	k := f.keeper
	a := &attempt{follower: f, member: source, source: k.Dial(source), verify: verify, suspect: make(chan struct{}, 1)}
	ctx, cancel := context.WithCancelCause(k.life)
	defer cancel(nil)
	f.turn.Lock()
	defer f.turn.Unlock()
	f.mu.Lock()
	f.mu.attempt = a
	f.mu.Unlock()
	go a.watch(ctx, cancel)

	first := f.replica.View().State != replica.Ready
	listing, err := a.run(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if f.replica.View().State == replica.Copying {
		f.tombstone()
	}
	f.mu.Lock()
	f.mu.attempt, f.mu.err = nil, err
	f.mu.Unlock()
	if err != nil {
		// The session of a first copy is left for the next attempt to join, or to expire.
		if !overtaken(err) && k.life.Err() == nil {
			k.counts.failed.Add(1)
			k.warn("a tablet copy failed; trying again", "tablet", f.id, "source", source.Address, "error", guard.Redact(err))
		}
		return err
	}
	if a.advance(); first {
		k.counts.finished.Add(1)
	}
	for _, w := range waiters {
		if listing.Version >= w.version {
			f.answer(w, f.replica.View().Record.Files, nil)
		}
	}
	return nil
}

func (a *attempt) advance() {
	a.alive.Tick()
	a.progress.Add(1)
	a.keeper.progress.Add(1)
}

// watch ends an attempt that is in vain, or has stalled. It keeps the session of one that
// gets on without its source, as when it waits for a file that another is fetching.
func (a *attempt) watch(ctx context.Context, cancel context.CancelCauseFunc) {
	idle, seen := a.alive.Watch(), a.progress.Load()
	for {
		if now, r := a.progress.Load(), a.greeting.Load(); now != seen && r != nil {
			seen = now
			go func() { _, _ = a.source.Read(ctx, r) }() // the next real read finds any fault
		}
		if a.queued.Load() {
			a.alive.Tick()
		}
		limit := a.keeper.Limits().Copy.Idle
		switch record, source := a.look(); {
		case record == nil:
			cancel(errUnwanted)
		case source == nil:
			cancel(errNoSource)
		case source.Run != a.member.Run:
			cancel(errNewSource)
		case idle() > limit:
			cancel(guard.Stalled(limit))
		}
		if signal.Pause(ctx, limit/4, a.suspect) != nil {
			return
		}
	}
}

func (a *attempt) run(ctx context.Context) (listing Listing, err error) {
	k, v := a.keeper, a.replica.View()
	release, err := a.takeSlot(ctx, v.State == replica.Ready && !a.verify)
	if err != nil {
		return listing, err
	}
	defer release()
	begin := &Begin{Tablet: a.id, Target: k.Home}
	if v.State == replica.Ready {
		begin.Epoch, begin.Through = v.Record.Epoch, v.Through
		if s := a.currentSession(); s != nil && s.source == a.member.Run {
			begin.Following = s.id
		}
	}
	asked := time.Now()
	if listing, err = a.source.Begin(ctx, begin); err != nil {
		return listing, err
	}
	if err := a.install(ctx, listing, asked.Add(-listing.Age)); err != nil {
		return listing, err
	}
	return listing, a.start(ctx, listing)
}

// takeSlot waits for the attempt's turn, unless a hand-over comes to wait for it.
func (a *attempt) takeSlot(ctx context.Context, update bool) (release func(), _ error) {
	slots := a.keeper.copySlots
	if update {
		slots = a.keeper.updateSlots
	}
	a.queued.Store(true)
	defer a.queued.Store(false)
	defer a.alive.Tick()
	for !a.urgent() {
		select {
		case slots <- struct{}{}:
			return func() { <-slots }, nil
		case <-a.woken: // the follower looks again after every attempt
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return func() {}, nil
}

// install fetches the files of a listing, and bootstraps.
func (a *attempt) install(ctx context.Context, listing Listing, currentAt time.Time) error {
	k := a.keeper
	record := listing.Record.Clone()
	record.Files = k.Catalog.Meta().CopiedTo(k.Home, record.Files)
	record.Owner, record.Logs, record.Standbys, record.MovingTo, record.Former = "", nil, nil, "", nil

	a.total.Store(sizeOf(record.Files, k.Home))
	a.started.Store(true)
	defer signal.Nudge(k.garbage)
	if err := a.replica.Begin(record); err != nil {
		return err
	}
	for _, ref := range distinctOn(record.Files, k.Home) {
		before := a.done.Load()
		a.greeting.Store(&Read{Session: listing.Session, Base: ref.Base(), SumOnly: true})
		// Check spares a new file the look at all replicas.
		verify := a.verify || k.Store.Pool.Check(ref) == nil && !a.trusts(ref.File)
		if err := k.Store.Pool.Obtain(ctx, ref, a.transfer(listing, ref, verify)); err != nil {
			return fmt.Errorf("copy %s: %w", ref.Base(), err)
		}
		a.done.Store(before + ref.Size)
		a.alive.Tick()
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := a.replica.Bootstrap(record, currentAt); err != nil {
		return fmt.Errorf("bootstrap: %w", err)
	}
	a.alive.Tick()
	return nil
}

// trusts reports whether a ready replica has a file.
func (a *attempt) trusts(file catalog.File) bool {
	has := func(f *follower) bool {
		v := f.replica.View()
		return v.State == replica.Ready && slices.ContainsFunc(v.Record.Files, func(r catalog.Ref) bool { return r.File == file })
	}
	return has(a.follower) || slices.ContainsFunc(a.keeper.followers(), has)
}

func (a *attempt) transfer(listing Listing, ref catalog.Ref, verify bool) *replica.Transfer {
	k := a.keeper
	if a.source == nil {
		return nil
	}
	return &replica.Transfer{
		PieceBytes: listing.PieceBytes, Verify: verify,
		Read: func(ctx context.Context, offset, length int64, sumOnly bool) (replica.Piece, error) {
			return a.read(ctx, &Read{Session: listing.Session, Base: ref.Base(), Offset: offset, Length: length, SumOnly: sumOnly})
		},
		Intact: func(ctx context.Context) bool {
			intact := k.Intact(ctx, ref, a.advance)
			if intact {
				k.Logger.Error("a file is damaged on the source of a copy; this server keeps its own", "file", ref.Base(), "source", a.member.Address)
			}
			return intact
		},
		Got: func(bytes int64, kept bool) {
			a.advance()
			a.pieces.Add(1)
			if a.done.Add(bytes); kept {
				k.counts.keptBytes.Add(uint64(bytes))
			} else {
				k.counts.fetchedBytes.Add(uint64(bytes))
			}
		},
	}
}

// read outlasts a dropped connection, and a piece that does not match its checksum.
func (a *attempt) read(ctx context.Context, r *Read) (piece replica.Piece, err error) {
	for try := range pieceTries {
		r.Urgent = a.urgent()
		if piece, err = a.source.Read(ctx, r); err == nil && !r.SumOnly && replica.Sum(piece.Data) != piece.Sum {
			a.keeper.counts.corrupted.Add(1)
			err = errCorrupted
		}
		if err == nil || errors.Is(err, ErrNoSession) || signal.Pause(ctx, firstRetryPause<<try, nil) != nil {
			break
		}
	}
	return piece, cmp.Or(context.Cause(ctx), err)
}

// start has the log follow the files, unless it does already.
func (a *attempt) start(ctx context.Context, listing Listing) error {
	s := &session{follower: a.follower, source: a.member.Run, dialled: a.source, id: listing.Session, epoch: listing.Record.Epoch}
	a.mu.Lock()
	old := a.mu.session
	same := old != nil && old.source == s.source && old.id == s.id
	if !same {
		a.mu.session = s
	}
	a.mu.Unlock()
	if same && listing.FilesOnly {
		_, err := a.source.Start(ctx, s.id)
		return err
	} else if same {
		return nil
	} else if old != nil {
		a.keeper.leave(old)
	}
	a.keeper.join(s) // first, since the source ships from its start on
	backlog, err := a.source.Start(ctx, s.id)
	if err != nil {
		s.drop(nil)
		return err
	}
	s.started.Store(&sessionStart{time.Now(), backlog})
	return nil
}
