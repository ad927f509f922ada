package wasm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"weak"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"tabletd/internal/guard"
	"tabletd/internal/wasm/abi"
	"tabletd/internal/wasm/meter"
)

const initializeExport = "_initialize"

type checksum = [sha256.Size]byte

// module is compiled code. It has a runtime to itself, which is never closed: the
// garbage collector frees both once no file, stack or instance refers to them.
type module struct {
	// compiled closes when the rest is set.
	compiled     chan struct{}
	err          error
	runtime      wazero.Runtime
	code         wazero.CompiledModule
	initialBytes int64
}

// compile returns the module of these contents, compiling them unless they have been.
func (h *Host) compile(sum checksum, contents []byte) (*module, error) {
	h.mu.Lock()
	maps.DeleteFunc(h.mu.modules, func(_ checksum, m weak.Pointer[module]) bool { return m.Value() == nil })
	m := h.mu.modules[sum].Value()
	if m == nil {
		m = &module{compiled: make(chan struct{})}
		h.mu.modules[sum] = weak.Make(m)
		guard.Go(func() error { return h.compileInTurn(m, contents) }, func(err error) { m.err = err; close(m.compiled) })
	}
	h.mu.Unlock()
	select {
	case <-m.compiled:
		return m, m.err
	case <-h.life.Done():
		return nil, errClosed
	}
}

func (h *Host) compileInTurn(m *module, contents []byte) error {
	metered, err := meter.Rewrite(contents)
	if err != nil {
		return err
	}
	select {
	case h.compiling <- struct{}{}:
		defer func() { <-h.compiling }()
	case <-h.life.Done():
		return errClosed
	}
	h.compilations.Add(1)
	// The features are those that the meter knows. One worker, the default, leaves
	// any panic of the compiler's on this goroutine.
	m.runtime = wazero.NewRuntimeWithConfig(h.life, wazero.NewRuntimeConfig().WithCoreFeatures(api.CoreFeaturesV2))
	if _, err := wasi_snapshot_preview1.Instantiate(h.life, m.runtime); err != nil {
		return err
	}
	if m.code, err = m.runtime.CompileModule(h.life, metered); err != nil {
		return fmt.Errorf("it does not compile: %s", firstLine(err))
	}
	memory := m.code.ExportedMemories()["memory"]
	if memory == nil {
		return errors.New(`it does not export its memory as "memory"`)
	}
	const pageBytes = 64 << 10
	m.initialBytes = int64(memory.Min()) * pageBytes
	return checkExports(m.code.ExportedFunctions())
}

func checkExports(exports map[string]api.FunctionDefinition) error {
	if exports[abi.CallExport] == nil {
		for _, name := range slices.Sorted(maps.Keys(exports)) {
			if strings.HasPrefix(name, abi.ExportPrefix) && name != abi.BufferExport {
				return fmt.Errorf("it exports %.100q: it is for another version of the interface, and this server has version 1", name)
			}
		}
	}
	for _, want := range []struct {
		name            string
		params, results []api.ValueType
	}{
		{abi.BufferExport, []api.ValueType{api.ValueTypeI32}, []api.ValueType{api.ValueTypeI32}},
		{abi.CallExport, []api.ValueType{api.ValueTypeI32}, []api.ValueType{api.ValueTypeI64}},
		{name: initializeExport},
	} {
		switch f := exports[want.name]; {
		case f == nil && want.name != initializeExport:
			return fmt.Errorf("it does not export %s (a Go guest imports tabletd/guest)", want.name)
		case f == nil && exports["_start"] != nil:
			return errors.New("it is a command, not a library (build a Go guest with -buildmode=c-shared)")
		case f != nil && (!slices.Equal(f.ParamTypes(), want.params) || !slices.Equal(f.ResultTypes(), want.results)):
			return fmt.Errorf("its function %s has the wrong type", want.name)
		}
	}
	return nil
}

// describe uses an instance that never sees a cell, so its words may be logged.
func (h *Host) describe(m *module) ([]abi.Class, error) {
	ctx, cancel := context.WithCancel(h.life)
	defer cancel()
	return abi.DescribeClasses(ctx, &tenancy{&sandbox{h, tenantKey{caller: caller{user: h.Stranger(ctx)}}}, m})
}
