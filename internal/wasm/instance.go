package wasm

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/sys"

	"tabletd/internal/config"
	"tabletd/internal/signal"
	"tabletd/internal/wasm/abi"
	"tabletd/internal/wasm/meter"
)

var errTimeUp = errors.New("the call's time is up")

// instance is a module with a memory of its own. It belongs to the call that has
// borrowed it, or else to the pool. Only interrupt may come from elsewhere.
type instance struct {
	host   *Host
	module *module
	tenant tenantKey
	limits config.Wasm
	// bytes is what the pool has charged for it. Stale says that the last sweep found it idle.
	bytes int64
	stale bool

	guest api.Module
	// space is reserved for all the memory that the guest may come to have.
	space []byte
	// refused is why the memory last did not grow, and said is the start of standard error, in this call.
	refused *abi.Failure
	said    []byte

	// stopping guards the rest.
	stopping   sync.Mutex
	fuel, stop api.MutableGlobal
	stopped    chan struct{}
}

// start does nothing the second time.
func (in *instance) start(ctx context.Context) (err error) {
	if in.guest != nil {
		return nil
	}
	// wazero cannot take a refusal of the first pages.
	if failure := in.host.grow(in, in.module.initialBytes); failure != nil {
		return failure
	}
	if in.space, err = reserve(int(in.limits.InstanceBytes)); err != nil {
		return abi.Failf("reserve the guest's memory: %v", err)
	}
	in.host.instantiations.Add(1)
	// What this does not grant, such as files and the environment, the guest lacks.
	grants := wazero.NewModuleConfig().WithName("").WithStartFunctions().WithStderr(in).
		WithSysWalltime().WithSysNanotime().WithNanosleep(in.sleep).WithRandSource(rand.Reader)
	allocator := experimental.MemoryAllocatorFunc(func(_, _ uint64) experimental.LinearMemory { return in })
	guest, err := in.module.runtime.InstantiateModule(experimental.WithMemoryAllocator(ctx, allocator), in.module.code, grants)
	if err != nil {
		return abi.Failf("the guest cannot be instantiated: %s", firstLine(err))
	}
	in.guest = guest
	in.stopping.Lock()
	in.fuel, in.stop = guest.ExportedGlobal(meter.Fuel).(api.MutableGlobal), guest.ExportedGlobal(meter.Stop).(api.MutableGlobal)
	in.stopping.Unlock()
	if initialize := guest.ExportedFunction(initializeExport); initialize != nil {
		return in.run(ctx, func() error { return initialize.CallWithStack(ctx, nil) })
	}
	return nil
}

// call looks its functions up anew. Each holds on to the native stack that it has
// grown, which no limit counts, so an idle instance must have none.
func (in *instance) call(ctx context.Context, dst, request []byte) ([]byte, error) {
	err := in.run(ctx, func() error {
		stack := []uint64{uint64(len(request))}
		if err := in.guest.ExportedFunction(abi.BufferExport).CallWithStack(ctx, stack); err != nil {
			return err
		} else if !in.guest.Memory().Write(uint32(stack[0]), request) {
			return abi.Failf("the guest's buffer lies outside its memory")
		}
		stack[0] = uint64(len(request))
		if err := in.guest.ExportedFunction(abi.CallExport).CallWithStack(ctx, stack); err != nil {
			return err
		}
		response, ok := in.guest.Memory().Read(uint32(stack[0]>>32), uint32(stack[0]))
		if most := maxMessageBytes(in.limits); !ok {
			return abi.Failf("the guest's response lies outside its memory")
		} else if len(response) > most {
			return abi.Failf("the guest's response is over the limit of %d bytes, a quarter of tserver.wasm.memory.max", most)
		}
		dst = append(dst, response...)
		return nil
	})
	return dst, err
}

// run gives the guest one time limit, and explains how it failed.
func (in *instance) run(ctx context.Context, enter func() error) error {
	in.refused, in.said = nil, in.said[:0]
	limited, cancel := context.WithTimeoutCause(ctx, in.limits.CallTimeout, errTimeUp)
	defer cancel()
	disarm := context.AfterFunc(limited, in.interrupt)
	err := errClosed // which, before start, is all that can have stopped it
	if !in.isStopped() {
		err = enter()
	}
	if !disarm() {
		in.interrupt() // now, so that it is not lent again first
	}

	var failure *abi.Failure
	_, explained := errors.AsType[*abi.Failure](err)
	exit, exited := errors.AsType[*sys.ExitError](err)
	switch {
	case err == nil || explained:
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case in.host.life.Err() != nil:
		return errClosed
	case in.isStopped():
		return abi.Failf("the guest was stopped at its time limit of %v (tserver.wasm.call.timeout)", in.limits.CallTimeout)
	case in.refused != nil:
		return in.refused
	case exited:
		failure = abi.Failf("the guest exited with status %d", uint8(exit.ExitCode()))
	default:
		failure = abi.Failf("the guest trapped (%s)", strings.TrimPrefix(firstLine(err), "wasm error: "))
	}
	paragraph, _, _ := bytes.Cut(bytes.TrimSpace(in.said), []byte("\n\n")) // a stack trace follows
	failure.Said, failure.AnyLabel = abi.Quote(paragraph), in.tenant.role == Compactor
	return failure
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return abi.Quote([]byte(line))
}

// interrupt makes the guest trap, within about a millisecond.
func (in *instance) interrupt() {
	in.stopping.Lock()
	defer in.stopping.Unlock()
	if in.isStopped() {
		return
	}
	close(in.stopped)
	if in.stop != nil {
		in.stop.Set(1)
		in.fuel.Set(0)
	}
}

func (in *instance) isStopped() bool {
	select {
	case <-in.stopped:
		return true
	default:
		return false
	}
}

func (in *instance) sleep(nanoseconds int64) {
	_ = signal.Pause(in.host.life, time.Duration(nanoseconds), in.stopped) // the meter ends the call
}

// Write takes the guest's standard error.
func (in *instance) Write(p []byte) (int, error) {
	in.said = append(in.said, p[:min(len(p), abi.MaxSaidBytes-len(in.said))]...)
	return len(p), nil
}

// Reallocate implements experimental.LinearMemory.
func (in *instance) Reallocate(size uint64) []byte {
	if failure := in.host.grow(in, int64(size)); failure != nil {
		in.refused = failure
		return nil
	}
	return in.space[:size:size]
}

// Free leaves the memory to close: a guest that exits is freed while it still runs.
func (in *instance) Free() {}

func (in *instance) close() {
	if in.guest != nil {
		_ = in.guest.Close(context.Background()) // it has no files to fail at
	}
	if in.space != nil {
		release(in.space)
	}
}
