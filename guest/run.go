//go:build !wasip1

package guest

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"tabletd/cell"
	"tabletd/internal/wasm/abi"
	"tabletd/iterator"
)

// nativeMaxBytes is a server's limit on a message, by default.
const nativeMaxBytes = 32 << 20

// Run is for tests, and is not built for WebAssembly. It passes entries, which it
// sorts, through a registered filter, transformer or combiner as the server would:
// in batches, with the options that the server itself heeds, and with its checks
// of the output. Nothing limits time or memory. An empty scope means "scan".
func Run(class string, env Env, entries []cell.Entry) ([]cell.Entry, error) {
	source := &sorted{all: slices.Clone(entries)}
	slices.SortStableFunc(source.all, func(a, b cell.Entry) int { return a.Key.Compare(&b.Key) })
	stack, err := build(&native{instance{now: env.Now}}, class, env, source)
	if err != nil {
		return nil, err
	}
	return read(stack, cell.Range{}, cell.Families{})
}

func build(sandbox abi.Sandbox, class string, env Env, source iterator.Iterator) (iterator.Iterator, error) {
	return iterator.NewRegistry().Build(
		iterator.Env{
			Context: abi.WithSandbox(context.Background(), sandbox), Scope: iterator.Scope(cmp.Or(env.Scope, "scan")),
			FullMajc: env.Scope == "majc" && !env.Partial, Authorizations: env.Authorizations,
		},
		nativeContext, []iterator.Setting{{Priority: 1, Name: "test", Class: class, Options: env.Options}},
		func() (iterator.Iterator, error) { return source, nil })
}

func read(stack iterator.Iterator, keys cell.Range, families cell.Families) (entries []cell.Entry, err error) {
	if err := stack.Seek(keys, families); err != nil {
		return nil, err
	}
	for {
		e, err := stack.Next()
		if e == nil || err != nil {
			return entries, err
		}
		entries = append(entries, cell.Entry{Key: *e.Key.Clone(), Value: bytes.Clone(e.Value)})
	}
}

var nativeContext = map[string]string{"table.class.loader.context": "test", "general.vfs.context.classpath.test": "this program"}

// native stands in for the sandbox and its one module.
type native struct{ instance }

func (n *native) Classes(ctx context.Context, _ string) ([]abi.Class, error) {
	return abi.DescribeClasses(ctx, n)
}

func (n *native) Call(_ context.Context, dst, request []byte) ([]byte, error) {
	return append(dst, n.serve(bytes.Clone(request))...), nil
}

func (*native) MaxBytes() int { return nativeMaxBytes }

// sorted is a source over entries that are in order.
type sorted struct {
	all, rest []cell.Entry
	keys      cell.Range
	families  cell.Families
}

func (s *sorted) Seek(keys cell.Range, families cell.Families) error {
	s.rest, s.keys, s.families = s.all, keys, families
	return nil
}

func (s *sorted) Next() (*cell.Entry, error) {
	for len(s.rest) > 0 {
		e := &s.rest[0]
		if s.rest = s.rest[1:]; s.keys.Contains(&e.Key) && s.families.Has(e.Key.Family) {
			return e, nil
		}
	}
	return nil, nil
}
