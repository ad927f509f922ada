// Package meter rewrites a WebAssembly module so that it can be stopped.
//
// Compiled guest code cannot be preempted, so while it runs no garbage collection
// of the server's can begin or end. wazero's remedy leaves that code at every turn
// of every loop, which is slow, and never in a recursion that has no loop. Here each
// function, loop and bulk operation burns fuel from a global instead. When the fuel
// runs out the guest passes through Go, where it can be preempted, and traps if
// another global says to stop.
//
// Invariant: an instruction that this package does not know is refused, so none
// can hide a loop, and no code of the module's own reaches those globals. All other
// validation is wazero's. The package holds no locks.
package meter

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// The mutable i32 globals that a metered module exports. To stop it, set Stop to 1.
// Setting Fuel to 0 as well hastens a guest that spends its time in imports.
const (
	Fuel = "tabletd_meter_fuel"
	Stop = "tabletd_meter_stop"
)

const (
	// fullTank is in bytes of code, run at most once each: about a millisecond.
	fullTank = 1 << 22

	// Tables and locals lie outside the guest's memory, and so outside its limit.
	maxTableElements = 1 << 20
	maxLocals        = 50_000

	header = "\x00asm\x01\x00\x00\x00"
)

const (
	customSection = iota
	typeSection
	importSection
	functionSection
	tableSection
	memorySection
	globalSection
	exportSection
	startSection
	elementSection
	codeSection
	dataSection
	dataCountSection
	sectionKinds
)

var sectionOrder = []byte{
	typeSection, importSection, functionSection, tableSection, memorySection, globalSection,
	exportSection, elementSection, dataCountSection, codeSection, dataSection,
}

var errCutShort = errors.New("it is cut short or damaged")

// section is a count of items, and their bytes.
type section struct {
	present bool
	count   uint32
	items   []byte
}

// add appends an item, and returns its index.
func (s *section) add(item []byte) uint32 {
	s.present, s.items = true, append(s.items[:len(s.items):len(s.items)], item...)
	s.count++
	return s.count - 1
}

// Rewrite returns the module with its meter, and without custom sections. What it
// adds goes at the end of each index space, so no index changes.
func Rewrite(module []byte) ([]byte, error) {
	sections, err := split(module)
	if err != nil {
		return nil, err
	}
	imports, err := countImports(sections[importSection])
	if err != nil {
		return nil, err
	}
	if err := checkTables(sections[tableSection]); err != nil {
		return nil, err
	}
	if sections[memorySection].count != 1 {
		return nil, errors.New("it must define one memory")
	}

	globals, zero := &sections[globalSection], []byte{typeI32, 1, opI32Const, 0, opEnd}
	m := meter{fuel: globals.count}
	if err := m.checkItems(&sections); err != nil {
		return nil, err
	}
	m.fuel, m.stop, m.length = globals.add(zero), globals.add(zero), globals.add(zero)
	sections[exportSection].add(exportOfGlobal(Fuel, m.fuel))
	sections[exportSection].add(exportOfGlobal(Stop, m.stop))
	noArguments := sections[typeSection].add([]byte{typeFunction, 0, 0})
	m.refuel = imports + sections[functionSection].add(appendUnsigned(nil, noArguments))
	if err := m.rewriteCode(&sections[codeSection]); err != nil {
		return nil, err
	}

	out := []byte(header)
	for _, id := range sectionOrder {
		if s := sections[id]; s.present {
			count := appendUnsigned(nil, s.count)
			out = appendUnsigned(append(out, id), uint32(len(count)+len(s.items)))
			out = append(append(out, count...), s.items...)
		}
	}
	return out, nil
}

func split(module []byte) (sections [sectionKinds]section, err error) {
	switch {
	case len(module) == 0:
		return sections, errors.New("it is empty")
	case !bytes.HasPrefix(module, []byte(header[:4])):
		return sections, errors.New("it is not a WebAssembly module in binary form")
	case len(module) >= len(header) && !bytes.HasPrefix(module, []byte(header)):
		return sections, errors.New("it is a component, or of a later version of WebAssembly: only core modules can run")
	}
	r := reader{rest: module}
	for r.take(uint32(len(header))); r.more(); {
		id := r.byte()
		contents := reader{rest: r.take(r.unsigned())}
		switch {
		case id == customSection || r.short:
			continue
		case id == startSection:
			return sections, errors.New("it has a start function: export _initialize instead")
		case id >= sectionKinds:
			return sections, fmt.Errorf("its section %d is not of WebAssembly 2.0", id)
		}
		count := contents.unsigned()
		// wazero allocates by the count before it reads.
		if contents.short || sections[id].present || id != dataCountSection && uint64(count) > uint64(len(contents.rest)) {
			return sections, errCutShort
		}
		sections[id] = section{true, count, contents.rest}
	}
	return sections, r.err()
}

func countImports(s section) (uint32, error) {
	r := reader{rest: s.items}
	for range s.count {
		r.take(r.unsigned()) // the module
		r.take(r.unsigned()) // the name
		if r.byte() != externFunction {
			return 0, errors.New("it imports a memory, a table or a global")
		}
		r.unsigned()
	}
	return s.count, r.err()
}

func checkTables(s section) error {
	r := reader{rest: s.items}
	var elements uint64
	for range s.count {
		elementType, hasMaximum := r.byte(), r.byte()
		if elementType != typeFuncref && elementType != typeExternref || hasMaximum > 1 {
			return errors.New("it has a table that is not of WebAssembly 2.0")
		}
		if elements += uint64(r.unsigned()); hasMaximum == 1 {
			r.unsigned()
		}
	}
	if elements > maxTableElements {
		return fmt.Errorf("its tables have %d elements, and the limit is %d", elements, maxTableElements)
	}
	return r.err()
}

func exportOfGlobal(name string, index uint32) []byte {
	return appendUnsigned(append(appendSized(nil, []byte(name)), externGlobal), index)
}

func appendUnsigned(dst []byte, n uint32) []byte { return binary.AppendUvarint(dst, uint64(n)) }

func appendSized(dst, b []byte) []byte { return append(appendUnsigned(dst, uint32(len(b))), b...) }

// reader returns zeros once it has met the end, or a number that is too long.
type reader struct {
	rest  []byte
	short bool
}

func (r *reader) more() bool { return len(r.rest) > 0 }

func (r *reader) err() error {
	if r.short {
		return errCutShort
	}
	return nil
}

func (r *reader) take(n uint32) (taken []byte) {
	if uint64(n) > uint64(len(r.rest)) {
		r.rest, r.short = nil, true
		return nil
	}
	taken, r.rest = r.rest[:n], r.rest[n:]
	return taken
}

func (r *reader) byte() byte {
	if b := r.take(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

func (r *reader) unsigned() uint32 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 || size > binary.MaxVarintLen32 || n>>32 != 0 {
		r.rest, r.short = nil, true
		return 0
	}
	r.rest = r.rest[size:]
	return uint32(n)
}

// skipSigned passes a signed number of at most that many bytes.
func (r *reader) skipSigned(most int) {
	for range most {
		if r.byte() < 0x80 {
			return
		}
	}
	r.rest, r.short = nil, true
}
