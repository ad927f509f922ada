package iterator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"

	"tabletd/cell"
	"tabletd/internal/wasm/abi"
)

// maxForks limits the copies of the source that one stack makes. Each may hold
// memory and files until the stack is dropped.
const maxForks = 1024

// layer is a setting on its way into a stack.
type layer struct {
	Setting
	property string // empty unless it is the table's
	class    class
}

// Build returns the stack for env.Scope: the table's iterators and the extra
// ones, by priority, over what source returns. Source is called once more for
// each [Env.Fork]. Build reads no entry, so it also serves as a dry run.
//
// Properties is the table's merged configuration; only keys that start with
// "table." or "general.vfs.context.classpath." matter.
// A compaction needs the table's context to resolve; a scan needs it only for the
// classes that are in it.
//
// Errors and panics of source, and of the iterators it returns, come through as
// they are. Every other failure, here or in the stack, is an [*Error]. A stack
// that has failed returns the same error from then on.
func (r *Registry) Build(env Env, properties map[string]string, extra []Setting, source func() (Iterator, error)) (Iterator, error) {
	layers, err := planLayers(properties, env.Scope, extra)
	if err != nil {
		return nil, err
	}
	r.faults.keepOnly(env.TableID, env.Scope, layers)
	if env.Context == nil {
		env.Context = context.Background()
	}
	if err := r.load(env.Context, layers, properties, env.Scope); err != nil {
		return nil, err
	}
	if len(layers) == 0 {
		return source()
	}
	s := &stack{env: env, layers: layers, newSource: source}
	s.running = &s.caller
	if err := s.start(); err != nil {
		return nil, err
	}
	return s, nil
}

// load finds each layer's class.
func (r *Registry) load(ctx context.Context, layers []layer, properties map[string]string, scope Scope) error {
	r.mu.RLock()
	loader := r.tableLoaderLocked(properties)
	needsModules := loader.classpath != "" && (scope != Scan || slices.ContainsFunc(layers, func(l layer) bool {
		_, found := loader.find(l.Class)
		return !found
	}))
	r.mu.RUnlock()
	if needsModules {
		loader = r.withModules(ctx, loader)
	}

	r.mu.RLock()
	defer r.mu.RUnlock()
	if scope != Scan {
		if err := loader.contextErr(); err != nil {
			return &Error{Context: true, Property: loader.property, Err: err, loggable: true}
		}
	}
	var faults *faultRun
	for i := range layers {
		l := &layers[i]
		if l.class, _ = loader.find(l.Class); l.class.factory == nil {
			return loader.missing("an iterator", l.property, l.Name, l.Class)
		}
		if l.Class == FaultClass {
			if faults == nil {
				faults = &faultRun{counts: &r.faults, failing: map[string]bool{}}
			}
			l.class.factory = faults.newIterator
		}
	}
	return nil
}

// stack runs layers and lays blame. Every call from one layer to the next passes
// through a link, which notes whose code is running. That lets a single deferred
// call at the top attribute any panic.
type stack struct {
	env       Env
	layers    []layer
	newSource func() (Iterator, error)
	forks     int

	caller link // stands for the code that uses the stack
	top    *link
	// running is the link whose code has control, or nil once the stack has failed.
	// A panic leaves it at the code that panicked.
	running *link
	failure error
}

// link is one instance of a layer, or of the source, as its reader sees it.
type link struct {
	stack  *stack
	inner  Iterator
	layer  *layer // nil for the source
	reader *link
	// lastRead is what inner last read from below. It stays valid for as long as
	// inner does not read again.
	lastRead *cell.Entry
	// sought says that inner has begun to read from below, and so may know cells.
	sought bool
}

func (s *stack) start() (err error) {
	defer s.catch(&err)
	s.top, err = s.build(len(s.layers), &s.caller)
	return err
}

func (s *stack) Seek(r cell.Range, families cell.Families) (err error) {
	defer s.catch(&err)
	return s.top.Seek(r, families)
}

func (s *stack) Next() (e *cell.Entry, err error) {
	defer s.catch(&err)
	return s.top.Next()
}

// catch turns a layer's panic into an error, and lets the source's go on.
func (s *stack) catch(err *error) {
	culprit := s.running
	if culprit != nil && culprit.layer == nil {
		return
	}
	value := recover()
	if value == nil {
		return
	}
	if s.failure == nil { // otherwise it came of ignoring that failure
		cause, ok := value.(error)
		if !ok {
			cause = fmt.Errorf("%v", value)
		}
		e := culprit.blame(cause)
		e.Panicked, e.Stack, e.loggable = true, debug.Stack(), culprit.layer.class.builtin
		s.running, s.failure = nil, e
	}
	*err = s.failure
}

// build makes the lowest n layers over a new source, for reader.
func (s *stack) build(n int, reader *link) (*link, error) {
	if s.running != reader {
		return nil, s.fail(reader, nil)
	}
	l := &link{stack: s, reader: reader}
	s.running = l
	var err error
	if n == 0 {
		l.inner, err = s.newSource()
	} else {
		l.layer = &s.layers[n-1]
		l.inner, err = s.instantiate(n-1, l)
	}
	if err != nil || s.running != l {
		return nil, s.fail(l, err)
	}
	s.running = reader
	return l, nil
}

// instantiate calls the factory of l's layer, which has that many layers below it.
func (s *stack) instantiate(below int, l *link) (Iterator, error) {
	source, err := s.build(below, l)
	if err != nil {
		return nil, err
	}
	env, options := s.env, l.layer.Options
	env.Name = l.layer.Name
	env.Fork = func() (Iterator, error) { return s.fork(below, l) }
	if !l.layer.class.builtin {
		options = make(map[string]string, len(options))
		maps.Copy(options, l.layer.Options)
	}
	it, err := l.layer.class.factory(source, options, env)
	switch {
	case err != nil:
		return nil, err
	case it == nil:
		return nil, ownError("the factory returned no iterator and no error")
	case !l.layer.class.builtin && l.layer.class.guest == nil && env.Scope != Scan:
		return &orderCheck{inner: it}, nil
	}
	return it, nil
}

func (s *stack) fork(n int, reader *link) (Iterator, error) {
	if s.forks++; s.forks > maxForks {
		return nil, s.fail(reader, ownError(fmt.Sprintf("a stack may fork its source at most %d times", maxForks)))
	}
	l, err := s.build(n, reader)
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (l *link) Seek(r cell.Range, families cell.Families) error {
	s := l.stack
	if s.running != l.reader {
		return s.fail(l.reader, nil)
	}
	s.running, l.reader.lastRead, l.reader.sought = l, nil, true
	if err := l.inner.Seek(r, families); err != nil || s.running != l {
		return s.fail(l, err)
	}
	s.running = l.reader
	return nil
}

func (l *link) Next() (*cell.Entry, error) {
	s := l.stack
	if s.running != l.reader {
		return nil, s.fail(l.reader, nil)
	}
	s.running = l
	e, err := l.inner.Next()
	if err != nil || s.running != l {
		return nil, s.fail(l, err)
	}
	s.running, l.reader.lastRead = l.reader, e
	return e, nil
}

// fail ends the stack, unless it has already failed, and returns its failure.
// Control is with l, which returned err or found that the notes disagree.
func (s *stack) fail(l *link, err error) error {
	switch culprit := s.running; {
	case s.failure != nil:
	case culprit == l && l.layer == nil:
		s.failure = err
	case culprit == l:
		s.failure = l.blame(err)
	case culprit == &s.caller:
		s.failure = l.blame(ownError("it used its source outside its own Seek and Next"))
	case culprit.layer == nil:
		s.failure = errors.New("the iterator stack's source panicked, and the panic was recovered")
	default:
		e := culprit.blame(ownError("the panic was recovered by an iterator above, and its value is lost"))
		e.Panicked = true
		s.failure = e
	}
	s.running = nil
	return s.failure
}

// blame returns err as a failure of l's layer.
func (l *link) blame(err error) *Error {
	if !unwraps(err) {
		err = ownError(fmt.Sprintf("its error, a %T, is or wraps a nil pointer, or otherwise panics when unwrapped", err))
	}
	e := &Error{Property: l.layer.property, Name: l.layer.Name, Class: l.layer.Class, Err: err}
	var named *Error
	if errors.As(err, &named) && named != nil {
		if named.Key != nil {
			e.Key = named.Key.Clone()
		}
		if err == error(named) && named.Err != nil { //nolint:errorlint // only the bare carrier of a key is dropped
			e.Err = named.Err
		}
	}
	if e.Key == nil && l.lastRead != nil {
		e.Key = l.lastRead.Key.Clone()
	}
	_, own := e.Err.(ownError) //nolint:errorlint // what wraps it could add any text
	beforeAnyRead := l.inner == nil && !l.sought && l.lastRead == nil
	e.loggable = l.layer.class.builtin || own || beforeAnyRead
	if l.layer.class.guest != nil {
		// Even before any read a guest may know cells, from its instance's earlier calls.
		failure, ok := errors.AsType[*abi.Failure](e.Err)
		e.loggable = !ok || failure.Said == ""
	}
	return e
}

// unwraps reports whether err's whole chain can be inspected. The stack's callers
// will do that where nothing catches a panic.
func unwraps(err error) (ok bool) {
	defer func() { _ = recover() }()
	return !errors.Is(err, errInNoChain)
}

var errInNoChain = errors.New("in no chain")

// ownError is the stack's complaint about a layer. It quotes no cell.
type ownError string

func (e ownError) Error() string { return string(e) }

// orderCheck stops a registered iterator from putting a file out of order, and
// makes sure that it is the one blamed.
type orderCheck struct {
	inner    Iterator
	previous cell.Key
	started  bool
}

func (o *orderCheck) Seek(r cell.Range, families cell.Families) error {
	o.started = false
	return o.inner.Seek(r, families)
}

func (o *orderCheck) Next() (*cell.Entry, error) {
	e, err := o.inner.Next()
	if e == nil || err != nil {
		return nil, err
	}
	if o.started && e.Key.Compare(&o.previous) < 0 {
		return nil, &Error{Key: &e.Key, Err: ownError("it returned keys out of order")}
	}
	o.previous.Set(&e.Key)
	o.started = true
	return e, nil
}
