package meter

import (
	"errors"
	"fmt"
)

// Numbers from the binary format of WebAssembly 2.0.
const (
	externFunction = 0
	externGlobal   = 3

	typeNone      = 0x40
	typeFunction  = 0x60
	typeExternref = 0x6f
	typeFuncref   = 0x70
	typeV128      = 0x7b
	typeI32       = 0x7f

	opUnreachable  = 0x00
	opNop          = 0x01
	opBlock        = 0x02
	opLoop         = 0x03
	opIf           = 0x04
	opElse         = 0x05
	opEnd          = 0x0b
	opBr           = 0x0c
	opBrIf         = 0x0d
	opBrTable      = 0x0e
	opReturn       = 0x0f
	opCall         = 0x10
	opCallIndirect = 0x11
	opDrop         = 0x1a
	opSelect       = 0x1b
	opTypedSelect  = 0x1c
	opLocalGet     = 0x20
	opLocalSet     = 0x21
	opLocalTee     = 0x22
	opGlobalGet    = 0x23
	opGlobalSet    = 0x24
	opTableGet     = 0x25
	opTableSet     = 0x26
	opFirstAccess  = 0x28
	opLastAccess   = 0x3e
	opMemorySize   = 0x3f
	opMemoryGrow   = 0x40
	opI32Const     = 0x41
	opI64Const     = 0x42
	opF32Const     = 0x43
	opF64Const     = 0x44
	opFirstNumeric = 0x45
	opI32LtS       = 0x48
	opI32Sub       = 0x6b
	opI32ShrU      = 0x76
	opLastNumeric  = 0xc4
	opRefNull      = 0xd0
	opRefIsNull    = 0xd1
	opRefFunc      = 0xd2
	prefixMisc     = 0xfc
	prefixVector   = 0xfd

	miscLastTruncation = 7
	miscMemoryInit     = 8
	miscDataDrop       = 9
	miscMemoryCopy     = 10
	miscMemoryFill     = 11
	miscTableInit      = 12
	miscElemDrop       = 13
	miscTableCopy      = 14
	miscTableGrow      = 15
	miscTableSize      = 16
	miscTableFill      = 17
)

// meter has the indexes of what is added. Fuel is the first global that is not the module's own.
type meter struct {
	fuel, stop uint32
	// length holds a bulk operation's length while that is paid for.
	length uint32
	refuel uint32
}

func (m *meter) rewriteCode(s *section) error {
	r := reader{rest: s.items}
	items := make([]byte, 0, len(s.items)*9/8)
	var body []byte
	for i := range s.count {
		original := r.take(r.unsigned())
		if r.short {
			return errCutShort
		}
		var err error
		if body, err = m.appendFunction(body[:0], original); err != nil {
			return fmt.Errorf("function body %d: %w", i, err)
		}
		items = appendSized(items, body)
	}
	if r.more() {
		return errCutShort
	}
	s.items = items
	s.add(appendSized(nil, m.refuelFunction()))
	return nil
}

// appendFunction charges a call, and each turn of a loop, for the whole body: no
// more than that can run before the next charge.
func (m *meter) appendFunction(dst, body []byte) ([]byte, error) {
	r := reader{rest: body}
	if err := r.skipLocals(); err != nil {
		return nil, err
	}
	charge := m.appendCharge(nil, appendConstant(nil, uint32(len(body))))
	if dst = append(dst, body[:len(body)-len(r.rest)]...); !m.beginsWithLoop(r) {
		dst = append(dst, charge...)
	}
	for r.more() {
		from := r.rest
		op := r.byte()
		bulk, err := m.skipOperands(&r, op)
		if r.short {
			return nil, errCutShort
		} else if err != nil {
			return nil, err
		}
		if bulk {
			get := appendIndexed(nil, opGlobalGet, m.length)
			quarter := append(appendConstant(get, 2), opI32ShrU)
			dst = append(m.appendCharge(appendIndexed(dst, opGlobalSet, m.length), quarter), get...)
		}
		if dst = append(dst, from[:len(from)-len(r.rest)]...); op == opLoop {
			dst = append(dst, charge...)
		}
	}
	return dst, nil
}

// beginsWithLoop reports whether a loop, and so its charge, comes before the code can
// go anywhere else. Most of the functions that Go's compiler makes begin so.
func (m *meter) beginsWithLoop(r reader) bool {
	for {
		switch op := r.byte(); op {
		case opBlock, opLocalGet, opLocalSet, opLocalTee, opGlobalGet:
			_, _ = m.skipOperands(&r, op) // the caller meets the same error
		default:
			return op == opLoop
		}
	}
}

// appendCharge takes code that pushes the cost.
func (m *meter) appendCharge(dst, cost []byte) []byte {
	dst = append(append(appendIndexed(dst, opGlobalGet, m.fuel), cost...), opI32Sub)
	dst = appendIndexed(appendIndexed(dst, opGlobalSet, m.fuel), opGlobalGet, m.fuel)
	dst = append(appendConstant(dst, 0), opI32LtS, opIf, typeNone)
	return append(appendIndexed(dst, opCall, m.refuel), opEnd)
}

// refuelFunction grows the memory by nothing: wazero does that in Go.
func (m *meter) refuelFunction() []byte {
	const noLocals = 0
	code := append(appendConstant([]byte{noLocals}, 0), opMemoryGrow, 0, opDrop)
	code = appendIndexed(appendConstant(code, fullTank), opGlobalSet, m.fuel)
	return append(appendIndexed(code, opGlobalGet, m.stop), opIf, typeNone, opUnreachable, opEnd, opEnd)
}

func appendIndexed(dst []byte, op byte, index uint32) []byte {
	return appendUnsigned(append(dst, op), index)
}

// appendConstant takes a number below 2^31.
func appendConstant(dst []byte, n uint32) []byte {
	dst = append(dst, opI32Const)
	for ; n >= 0x40; n >>= 7 {
		dst = append(dst, byte(n)|0x80)
	}
	return append(dst, byte(n))
}

var errUnknownType = errors.New("it has a type that is not of WebAssembly 2.0")

func isValueType(b byte) bool {
	return b >= typeV128 && b <= typeI32 || b == typeFuncref || b == typeExternref
}

func (r *reader) skipValueType() error {
	if !isValueType(r.byte()) {
		return errUnknownType
	}
	return nil
}

func (r *reader) skipLocals() error {
	var locals uint64
	for groups := r.unsigned(); groups > 0 && !r.short; groups-- {
		locals += uint64(r.unsigned())
		if err := r.skipValueType(); err != nil && !r.short {
			return err
		}
	}
	if locals > maxLocals {
		return fmt.Errorf("it has %d locals, and the limit is %d", locals, maxLocals)
	}
	return r.err()
}

// skipBlockType passes a type, or the index of one, which as a signed number is not negative.
func (r *reader) skipBlockType() error {
	from := r.rest
	if r.skipSigned(5); r.short {
		return errCutShort
	}
	size := len(from) - len(r.rest)
	if last := from[size-1]; last < 0x40 || size == 1 && (last == typeNone || isValueType(last)) {
		return nil
	}
	return errUnknownType
}

// skipOperands reports whether the instruction's work grows with the length on top of the stack.
func (m *meter) skipOperands(r *reader, op byte) (bulk bool, err error) {
	switch op {
	case opUnreachable, opNop, opElse, opEnd, opReturn, opDrop, opSelect, opRefIsNull:
	case opBlock, opLoop, opIf:
		err = r.skipBlockType()
	case opBr, opBrIf, opCall, opLocalGet, opLocalSet, opLocalTee, opTableGet, opTableSet, opMemorySize, opMemoryGrow, opRefFunc:
		r.unsigned()
	case opCallIndirect:
		r.skipPair()
	case opBrTable:
		for labels := uint64(r.unsigned()) + 1; labels > 0 && !r.short; labels-- {
			r.unsigned()
		}
	case opGlobalGet, opGlobalSet:
		if r.unsigned() >= m.fuel {
			err = errors.New("it uses a global that the module does not have")
		}
	case opTypedSelect:
		if r.byte() != 1 {
			return false, errUnknownType
		}
		err = r.skipValueType()
	case opRefNull:
		err = r.skipValueType()
	case opI32Const:
		r.skipSigned(5)
	case opI64Const:
		r.skipSigned(10)
	case opF32Const:
		r.take(4)
	case opF64Const:
		r.take(8)
	case prefixMisc:
		return r.skipMisc()
	case prefixVector:
		err = r.skipVector()
	default:
		if op >= opFirstAccess && op <= opLastAccess {
			r.skipPair()
		} else if op < opFirstNumeric || op > opLastNumeric {
			err = unknownInstruction(op)
		}
	}
	return bulk, err
}

func (r *reader) skipPair() {
	r.unsigned()
	r.unsigned()
}

func unknownInstruction(code ...byte) error {
	return fmt.Errorf("the instruction % #x is not of WebAssembly 2.0", code)
}

func (r *reader) skipMisc() (bulk bool, err error) {
	switch op := r.byte(); op {
	case miscMemoryInit, miscMemoryCopy, miscTableInit, miscTableCopy:
		r.skipPair()
		return true, nil
	case miscMemoryFill, miscTableFill:
		r.unsigned()
		return true, nil
	case miscDataDrop, miscElemDrop, miscTableSize:
		r.unsigned()
	case miscTableGrow:
		err = errors.New("it uses table.grow, which would take memory beyond the limit")
	default:
		if op > miscLastTruncation {
			err = unknownInstruction(prefixMisc, op)
		}
	}
	return false, err
}

// skipVector takes an opcode only in its shortest form, as compilers write it.
// wazero reads one byte of it, and would take any other second byte for an instruction.
func (r *reader) skipVector() error {
	switch op := r.byte(); {
	case op >= 0x80:
		if high := r.byte(); high != 1 {
			return unknownInstruction(prefixVector, op, high)
		}
	case op <= 11, op == 92, op == 93: // loads and stores
		r.skipPair()
	case op == 12, op == 13: // a constant, a shuffle
		r.take(16)
	case op >= 21 && op <= 34: // of one lane
		r.byte()
	case op >= 84 && op <= 91: // loads and stores of one lane
		r.skipPair()
		r.byte()
	}
	return nil
}
