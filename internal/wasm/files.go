package wasm

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"tabletd/internal/config"
	"tabletd/internal/signal"
	"tabletd/internal/wasm/abi"
)

const (
	maxModuleBytes = 64 << 20
	// loadWait is how long a caller waits for a file to be read and compiled.
	loadWait = 2 * time.Minute

	// A file is looked at this often, and a change counts once two looks agree on it.
	lookEvery = 500 * time.Millisecond
	// Size and time can hide a change, so a file is read at least this often, and at
	// every look while its time is recent.
	readEvery = 30 * time.Second
	recent    = 2 * time.Second
	// A file that no context lists is forgotten when unused for this long.
	forgetAfter = time.Minute

	// A module that compiled and would not start may have lacked only memory or time.
	firstRestart = 5 * time.Second
	lastRestart  = 5 * time.Minute
)

// file follows one path, on a goroutine of its own: a disk that hangs holds up no other.
type file struct {
	host *Host
	path string
	// current is set before ready closes.
	current atomic.Pointer[version]
	ready   chan struct{}
	hurry   chan struct{}

	// Host.mu guards these. The next look to begin closes looked, when it has had its effect.
	used   time.Time
	looked chan struct{}
}

// version is what a file held for a while. It is read-only.
type version struct {
	sum     checksum
	readErr error
	// module is set if it compiled, and classes if it also started.
	module  *module
	classes []abi.Class
	err     error

	limits       config.Wasm
	made         time.Time
	restartAfter time.Duration
}

// open returns a classpath's files, and starts to follow those that are new.
func (h *Host) open(classpath string) ([]*file, error) {
	paths, err := config.ParseClasspath(classpath)
	if err != nil {
		return nil, err
	}
	files := make([]*file, len(paths))
	h.mu.Lock()
	defer h.mu.Unlock()
	for i, path := range paths {
		f := h.mu.files[path]
		if f == nil {
			f = &file{host: h, path: path, ready: make(chan struct{}), hurry: make(chan struct{}, 1), looked: make(chan struct{})}
			h.mu.files[path] = f
			go f.follow()
		}
		files[i], f.used = f, time.Now()
	}
	return files, nil
}

// Refresh waits until the modules of a classpath are what its files now hold. What
// is wrong with them is left for their users to find.
func (h *Host) Refresh(ctx context.Context, classpath string) error {
	files, _ := h.open(classpath)
	for _, f := range files {
		h.mu.Lock()
		looked := f.looked
		h.mu.Unlock()
		signal.Nudge(f.hurry)
		if err := f.await(ctx, looked); err != nil {
			return err
		}
	}
	return nil
}

func (f *file) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-f.host.life.Done():
		return errClosed
	case <-time.After(loadWait):
		return fmt.Errorf("%s is still being written, read or compiled, after %v", f.path, loadWait)
	}
}

// loaded waits only for a file's first version. Later ones are compiled while the last serves.
func (f *file) loaded(ctx context.Context) (*version, error) {
	if f.current.Load() == nil {
		if err := f.await(ctx, f.ready); err != nil {
			return nil, err
		}
	}
	v := f.current.Load()
	return v, v.err
}

func (f *file) follow() {
	h := f.host
	var seen sighting
	seen.look(f.path)
	f.adopt(&seen)
	close(f.ready)
	for signal.Pause(h.life, lookEvery, f.hurry) == nil && !f.forget() {
		h.mu.Lock()
		looked := f.looked
		f.looked = make(chan struct{})
		h.mu.Unlock()
		f.catchUp(&seen)
		close(looked)
	}
}

// catchUp ignores what a file holds only in passing: half of a copy, or nothing between a removal and a rename.
func (f *file) catchUp(seen *sighting) {
	current := f.current.Load()
	for seen.look(f.path); !seen.is(current.sum, current.readErr); {
		before := *seen
		if signal.Pause(f.host.life, lookEvery, nil) != nil {
			return
		}
		if seen.look(f.path); seen.is(before.sum, before.err) {
			f.adopt(seen)
			return
		}
	}
	seen.contents = nil
	if current.module != nil && current.err != nil &&
		(time.Since(current.made) > current.restartAfter || current.limits != f.host.options.Limits()) {
		again := *current
		again.restartAfter = min(2*again.restartAfter, lastRestart)
		f.publish(&again, nil)
	}
}

func (f *file) adopt(seen *sighting) {
	v, err := &version{sum: seen.sum, readErr: seen.err, restartAfter: firstRestart}, seen.err
	if err == nil {
		var m *module
		if m, err = f.host.compile(seen.sum, seen.contents); err == nil {
			v.module = m
		}
	}
	seen.contents = nil
	f.publish(v, err)
}

// publish starts v's module, unless err says that there is none. A version that
// fails replaces a good one all the same: nothing falls back (M5).
func (f *file) publish(v *version, err error) {
	h := f.host
	if v.limits = h.options.Limits(); err == nil {
		v.classes, err = h.describe(v.module)
	}
	if v.err, v.made = nil, time.Now(); err != nil {
		// Not wrapped: this is no failure of the guest's call, nor of a volume.
		v.err = errors.New(f.path + ": " + err.Error())
	}
	old := f.current.Swap(v)
	if h.life.Err() != nil || old != nil && old.err != nil && v.err != nil && old.err.Error() == v.err.Error() {
		return
	}
	if v.err != nil {
		h.options.Logger.Warn("a module cannot be used", "error", v.err)
	} else {
		h.options.Logger.Info("loaded a module", "path", f.path, "sha256", hex.EncodeToString(v.sum[:]), "classes", len(v.classes))
	}
	if old != nil {
		signal.Nudge(h.changed)
	}
}

func (f *file) forget() bool {
	h := f.host
	h.mu.Lock()
	used := f.used
	h.mu.Unlock()
	if time.Since(used) < forgetAfter {
		return false
	}
	listed := slices.ContainsFunc(h.options.Classpaths(), func(classpath string) bool {
		paths, _ := config.ParseClasspath(classpath)
		return slices.Contains(paths, f.path)
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	if listed || f.used != used {
		f.used = time.Now()
		return false
	}
	delete(h.mu.files, f.path)
	return true
}

// sighting is the outcome of the last look at a file.
type sighting struct {
	info fs.FileInfo
	read time.Time
	sum  checksum
	// contents are kept from a read until they have been compiled, or found to be known.
	contents []byte
	err      error
}

func (s *sighting) is(sum checksum, err error) bool {
	return s.sum == sum && fmt.Sprint(s.err) == fmt.Sprint(err)
}

func (s *sighting) look(path string) {
	info, err := os.Stat(path)
	if err == nil && s.err == nil && s.info != nil && os.SameFile(info, s.info) && info.Size() == s.info.Size() &&
		info.ModTime().Equal(s.info.ModTime()) && s.read.Sub(info.ModTime()).Abs() > recent && time.Since(s.read) < readEvery {
		return
	}
	*s = sighting{info: info, read: time.Now()}
	if err == nil {
		s.contents, err = readModule(path, info)
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err // its reporter names the path
	}
	if s.err = err; err == nil {
		s.sum = sha256.Sum256(s.contents)
	}
}

func readModule(path string, info fs.FileInfo) ([]byte, error) {
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	} else if info.Size() > maxModuleBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d bytes", maxModuleBytes)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }() // only read
	return io.ReadAll(io.LimitReader(f, info.Size()))
}
