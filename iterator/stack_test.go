package iterator

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"tabletd/cell"
)

type nextFunc func(source Iterator) (*cell.Entry, error)

type custom struct {
	Iterator
	next nextFunc
}

func (c custom) Next() (*cell.Entry, error) { return c.next(c.Iterator) }

func (next nextFunc) factory(source Iterator, _ map[string]string, _ Env) (Iterator, error) {
	return custom{source, next}, nil
}

var passThrough = nextFunc(Iterator.Next).factory

// onFork makes f read a fork in place of its source.
func onFork(f Factory) Factory {
	return func(_ Iterator, options map[string]string, env Env) (Iterator, error) {
		fork, err := env.Fork()
		if err != nil {
			return nil, err
		}
		return f(fork, options, env)
	}
}

// buildLayers makes a minc stack of table iterators named l0, l1 and so on.
func buildLayers(t *testing.T, source func() (Iterator, error), factories ...Factory) (Iterator, error) {
	r, properties := NewRegistry(), map[string]string{}
	for i, f := range factories {
		must(t, r.Register(fmt.Sprint("Class", i), f))
		properties[fmt.Sprint("table.iterator.minc.l", i)] = fmt.Sprint(i+1, ",Class", i)
	}
	return r.Build(Env{Scope: Minc}, properties, nil, source)
}

func runLayers(t *testing.T, source func() (Iterator, error), factories ...Factory) error {
	it, err := buildLayers(t, source, factories...)
	if err != nil {
		return err
	}
	_, err = readAll(it)
	if _, again := readAll(it); !errors.Is(again, err) {
		t.Errorf("after %v, a new seek got %v", err, again)
	}
	return err
}

// readers are the ways in which a layer can treat a failure below it.
var readers = map[string]Factory{
	"passes it on": passThrough,
	"in a fork":    onFork(passThrough),
	"swallows it": nextFunc(func(source Iterator) (*cell.Entry, error) {
		e, _ := source.Next()
		return e, nil
	}).factory,
	"swallows it in a fork": onFork(nextFunc(func(source Iterator) (*cell.Entry, error) {
		e, _ := source.Next()
		return e, nil
	}).factory),
	"replaces it": nextFunc(func(source Iterator) (*cell.Entry, error) {
		e, err := source.Next()
		if err != nil {
			err = errors.New("mine")
		}
		return e, err
	}).factory,
	"trips over it": nextFunc(func(source Iterator) (*cell.Entry, error) {
		e, _ := source.Next()
		return &cell.Entry{Key: e.Key}, nil
	}).factory,
}

func TestTheFailingLayerIsBlamed(t *testing.T) {
	cause := errors.New("secret")
	atRowB := func(fail func() error) Factory {
		return nextFunc(func(source Iterator) (*cell.Entry, error) {
			e, err := source.Next()
			if e != nil && string(e.Key.Row) == "b" {
				return nil, fail()
			}
			return e, err
		}).factory
	}
	afterReading := func(source Iterator, _ map[string]string, _ Env) (Iterator, error) {
		_, err := readAll(source)
		return nil, errors.Join(err, cause)
	}
	for name, c := range map[string]struct {
		factory            Factory
		key                string
		panicked, loggable bool
	}{
		"error":         {factory: atRowB(func() error { return cause }), key: "b@1"},
		"named key":     {factory: atRowB(func() error { return &Error{Key: parseKey(t, "z@9"), Err: cause} }), key: "z@9"},
		"panic":         {factory: atRowB(func() error { panic(cause) }), key: "b@1", panicked: true},
		"factory error": {factory: func(Iterator, map[string]string, Env) (Iterator, error) { return nil, cause }, loggable: true},
		"factory panic": {factory: func(Iterator, map[string]string, Env) (Iterator, error) { panic(cause) }, panicked: true},

		"factory error after reading": {factory: afterReading},
		"the same in a fork":          {factory: onFork(afterReading)},
	} {
		for how, above := range readers {
			t.Run(name+"/"+how, func(t *testing.T) {
				e := asError(t, runLayers(t, newTable(t, "a@1 b@1 c@1").source, passThrough, c.factory, above))
				if e.Name != "l1" || e.Class != "Class1" || e.Context || e.Panicked != c.panicked || !errors.Is(e, cause) {
					t.Errorf("got %#v", e)
				}
				if (e.Key == nil) != (c.key == "") || e.Key != nil && e.Key.Compare(parseKey(t, c.key)) != 0 {
					t.Errorf("it choked on %v, want %q", e.Key, c.key)
				}
				if bytes.Contains(e.Stack, []byte("stack_test.go")) != c.panicked {
					t.Errorf("stack: %s", e.Stack)
				}
				wantError(t, e, "table.iterator.minc.l1: iterator l1 (Class1): ", "secret")
				if text := e.Redacted(); strings.Contains(text, "secret") != c.loggable || !strings.Contains(text, "table.iterator.minc.l1") {
					t.Errorf("redacted: %s", text)
				}
			})
		}
	}
}

type failingSeek struct {
	Iterator
	fail func() error
}

func (f failingSeek) Seek(cell.Range, cell.Families) error { return f.fail() }

func TestAPanicInSeekIsBlamed(t *testing.T) {
	bad := func(source Iterator, _ map[string]string, _ Env) (Iterator, error) {
		return failingSeek{source, func() error { panic(7) }}, nil
	}
	wantError(t, runLayers(t, new(table).source, bad, passThrough), "iterator l0 (Class0): panic: 7")
}

func TestTheSourceIsNotAnIterator(t *testing.T) {
	sources := func(fail func() error) map[string]func() (Iterator, error) {
		return map[string]func() (Iterator, error){
			"open": func() (Iterator, error) { return nil, fail() },
			"seek": func() (Iterator, error) { return failingSeek{devNull{}, fail}, nil },
			"next": func() (Iterator, error) {
				return custom{devNull{}, func(Iterator) (*cell.Entry, error) { return nil, fail() }}, nil
			},
		}
	}
	for how, above := range readers {
		for step, source := range sources(func() error { return io.ErrUnexpectedEOF }) {
			if err := runLayers(t, source, above, passThrough); err != io.ErrUnexpectedEOF { //nolint:errorlint // it must not be wrapped
				t.Errorf("error in %s, layer %s: got %v", step, how, err)
			}
		}
		for step, source := range sources(func() error { panic("disk") }) {
			func() {
				defer func() {
					if value := recover(); value != "disk" {
						t.Errorf("panic in %s, layer %s: got %v", step, how, value)
					}
				}()
				t.Error(runLayers(t, source, above, passThrough))
			}()
		}
	}
}

func TestARecoveredPanicStillFailsTheStack(t *testing.T) {
	recovers := nextFunc(func(source Iterator) (*cell.Entry, error) {
		defer func() { _ = recover() }()
		return source.Next()
	}).factory
	panics := nextFunc(func(Iterator) (*cell.Entry, error) { panic("lost") })

	if e := asError(t, runLayers(t, new(table).source, panics.factory, recovers)); e.Name != "l0" || !e.Panicked {
		t.Errorf("got %#v", e)
	}
	err := runLayers(t, func() (Iterator, error) { return custom{devNull{}, panics}, nil }, recovers)
	if wantError(t, err, "source panicked"); errors.As(err, new(*Error)) {
		t.Errorf("an iterator is blamed: %v", err)
	}
}

func TestBrokenContracts(t *testing.T) {
	descending := int64(0)
	for want, f := range map[string]Factory{
		"no iterator and no error": func(Iterator, map[string]string, Env) (Iterator, error) { return nil, nil },
		"out of order": nextFunc(func(Iterator) (*cell.Entry, error) {
			descending++
			return &cell.Entry{Key: cell.Key{Timestamp: descending}}, nil
		}).factory,
		"at most 1024 times": func(_ Iterator, _ map[string]string, env Env) (Iterator, error) {
			for {
				if _, err := env.Fork(); err != nil {
					return nil, err
				}
			}
		},
	} {
		e := asError(t, runLayers(t, new(table).source, f, passThrough))
		if e.Name != "l0" || !strings.Contains(e.Redacted(), want) {
			t.Errorf("got %s, want l0 and %q", e.Redacted(), want)
		}
	}
}

func TestForksAreIndependentAndHaveTheLayersBelow(t *testing.T) {
	r := NewRegistry()
	must(t, r.Register("tabletd.Counting", func(source Iterator, _ map[string]string, env Env) (Iterator, error) {
		return custom{source, func(source Iterator) (*cell.Entry, error) {
			e, err := source.Next()
			if e == nil {
				return nil, err
			}
			fork, err := env.Fork()
			must(t, err)
			all, err := readAll(fork)
			return &cell.Entry{Key: e.Key, Value: fmt.Append(nil, env.Name, "/", len(all))}, err
		}}, nil
	}))
	it, err := r.Build(scopes["scan"], nil, parseSettings(t, "user.VersioningIterator + tabletd.Counting"), newTable(t, "a@2 a@1 b@1").source)
	must(t, err)
	if got, err := readAll(it); err != nil || show(got) != show(parseEntries(t, "a@2=it2/2 b@1=it2/2")) {
		t.Errorf("got %v%s", err, show(got))
	}
}
