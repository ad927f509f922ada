// Package wasm runs the WebAssembly modules of class loader contexts: it follows
// their files, compiles them, and lends out instances, one for each call.
//
// Invariants:
//   - An instance serves one [Tenant] for all its life, since it may remember cells.
//   - A guest reaches no file, socket, argument or environment variable.
//   - Every call ends: at its time limit, with its context, or with the host.
//   - An instance that trapped or was stopped is never used again.
//   - No slice of a guest's memory outlives a call.
//   - The same bytes are compiled once, for as long as anything uses them.
//
// Lock order: Host.mu, then instance.stopping. Both are held across no I/O, compilation or guest code.
package wasm

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"weak"

	"tabletd/internal/config"
	"tabletd/internal/wasm/abi"
)

const maxCompiling = 2

var errClosed = errors.New("the server is stopping")

// Options is what a host is made from.
type Options struct {
	Limits func() config.Wasm
	// Classpaths returns those that are declared. Their files stay loaded, even unused.
	Classpaths func() []string
	Logger     *slog.Logger
}

// Host is one server's modules and instances. It is safe for concurrent use, and
// starts no goroutine until a module is asked for.
type Host struct {
	options Options
	changed chan struct{}
	// compiling bounds the compilations that run at once.
	compiling chan struct{}

	life    context.Context
	endLife context.CancelCauseFunc

	compilations, instantiations atomic.Uint64

	mu struct {
		sync.Mutex
		files   map[string]*file
		modules map[checksum]weak.Pointer[module]
		pool
	}
}

// New returns a host that has no modules yet.
func New(o Options) *Host {
	h := &Host{options: o, changed: make(chan struct{}, 1), compiling: make(chan struct{}, maxCompiling)}
	h.life, h.endLife = context.WithCancelCause(context.Background())
	h.mu.files, h.mu.modules, h.mu.pool = map[string]*file{}, map[checksum]weak.Pointer[module]{}, newPool()
	return h
}

// Changed has a value to receive after a file's module has been replaced, lost or repaired.
func (h *Host) Changed() <-chan struct{} { return h.changed }

// Close stops every guest. It waits for nothing: a compilation cannot be cut short.
func (h *Host) Close() {
	h.endLife(errClosed)
	h.mu.Lock()
	defer h.mu.Unlock()
	for in := range h.mu.busy {
		in.interrupt()
	}
	h.dropIdleLocked(func(*instance) bool { return true })
}

// Role is what a tenant does with a table.
type Role uint8

// The roles.
const (
	Compactor Role = iota
	Reader
	Writer
)

// Tenant is whom an instance serves. Two that differ in anything share none.
type Tenant struct {
	Table string
	Role  Role
	// User and Authorizations are empty for a compactor.
	User           string
	Authorizations [][]byte
}

// tenantKey is a Tenant that can be compared.
type tenantKey struct {
	caller
	authorizations string
}

// caller is those who take turns with each other.
type caller struct {
	table, user string
	role        Role
	// everyone stands for all users.
	everyone bool
}

// Sandbox returns a context under which package iterator runs modules for t.
func (h *Host) Sandbox(ctx context.Context, t Tenant) context.Context {
	var authorizations []byte
	for _, a := range t.Authorizations {
		authorizations = abi.AppendField(authorizations, a)
	}
	return abi.WithSandbox(ctx, &sandbox{h, tenantKey{caller{table: t.Table, user: t.User, role: t.Role}, string(authorizations)}})
}

// Stranger returns a user's name that nobody else has, for work that knows no user.
// Its instances are dropped when ctx ends.
func (h *Host) Stranger(ctx context.Context) (user string) {
	user = "\x00" + rand.Text()
	context.AfterFunc(ctx, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.dropIdleLocked(func(in *instance) bool { return in.tenant.user == user })
	})
	return user
}

type sandbox struct {
	host   *Host
	tenant tenantKey
}

func (s *sandbox) Classes(ctx context.Context, classpath string) ([]abi.Class, error) {
	files, err := s.host.open(classpath)
	if err != nil {
		return nil, err
	}
	var classes []abi.Class
	for _, f := range files {
		v, err := f.loaded(ctx)
		if err != nil {
			return nil, err
		}
		lent := &tenancy{s, v.module}
		for _, c := range v.classes {
			c.Path, c.Module = f.path, lent
			classes = append(classes, c)
		}
	}
	return classes, nil
}

// tenancy is a module as one tenant calls it. It keeps its code when the file changes.
type tenancy struct {
	*sandbox
	module *module
}

func (t *tenancy) MaxBytes() int { return maxMessageBytes(t.host.options.Limits()) }

// maxMessageBytes leaves a guest room for a request, its response, and garbage.
func maxMessageBytes(limits config.Wasm) int { return int(limits.InstanceBytes / 4) }

func (t *tenancy) Call(ctx context.Context, dst, request []byte) ([]byte, error) {
	h, limits := t.host, t.host.options.Limits()
	endTurn, err := h.takeTurn(ctx, t.tenant.caller, limits)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	in, err := h.borrow(t.module, t.tenant, limits)
	if err != nil {
		return nil, err
	}
	reusable := false
	defer func() { h.giveBack(in, reusable) }()
	if err := in.start(ctx); err != nil {
		return nil, err
	}
	dst, err = in.call(ctx, dst, request)
	reusable = err == nil
	return dst, err
}
