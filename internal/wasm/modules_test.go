package wasm

import (
	"encoding/binary"
	"slices"

	"tabletd/internal/wasm/abi"
)

// The tests here assemble their modules, to have code that Go's compiler never
// makes and that compiles at once. Those of Go guests are in itest.

// Pieces of code.
const (
	forever    = "\x03\x40\x0c\x00\x0b" // loop; br 0; end
	trap       = "\x00"
	callHelper = "\x41\x3c\x10\x02" // call 2 with 60
	// branching is a helper that calls itself twice with one less, unless that is 0: no loop, and no end.
	branching = "\x20\x00\x04\x40" + "\x20\x00\x41\x01\x6b\x10\x02" + "\x20\x00\x41\x01\x6b\x10\x02" + "\x0b"
	// count adds one to the byte at 0, and returns that byte.
	count = "\x41\x00\x41\x00\x2d\x00\x00\x41\x01\x6a\x3a\x00\x00" + "\x42\x01\x0f"
)

// grow asks for that many more pages, under 64, and traps at a refusal.
func grow(pages byte) string {
	return "\x41" + string([]byte{pages}) + "\x40\x00\x41\x7f\x46\x04\x40\x00\x0b"
}

// respond returns that many bytes at that address.
func respond(address, length uint32) string {
	n, code := int64(address)<<32|int64(length), []byte{0x42}
	for ; n >= 0x40 || n < -0x40; n >>= 7 {
		code = append(code, byte(n)|0x80)
	}
	return string(append(code, byte(n)&0x7f, 0x0f))
}

// assembly is a module of one page, with one filter. A request of one byte runs its
// code; any other is answered with the list of classes.
type assembly struct {
	class, code, helper string
	// initialize, if set, is the code of _initialize. The call export has a default.
	initialize, callExport string
	// more has whole sections, by id.
	more map[byte]string
}

func sized(s string) string { return string(binary.AppendUvarint(nil, uint64(len(s)))) + s }

func vector(items ...string) string {
	list := string(binary.AppendUvarint(nil, uint64(len(items))))
	for _, item := range items {
		list += item
	}
	return list
}

func (a assembly) bytes() []byte {
	if a.class == "" {
		a.class = "test.Class"
	}
	if a.callExport == "" {
		a.callExport = abi.CallExport
	}
	classes := string(abi.AppendField(abi.AppendNumber(abi.AppendNumber(abi.AppendNumber(nil, abi.Done), 1), uint32(abi.Filter)), a.class))
	function := func(code string) string { return sized("\x00" + code + "\x0b") }
	sections := map[byte]string{
		1: vector("\x60\x01\x7f\x01\x7f", "\x60\x01\x7f\x01\x7e", "\x60\x01\x7f\x00", "\x60\x00\x00"),
		3: vector("\x00", "\x01", "\x02", "\x03"),
		5: vector("\x00\x01"),
		7: vector(sized("memory")+"\x02\x00", sized(abi.BufferExport)+"\x00\x00", sized(a.callExport)+"\x00\x01", sized(initializeExport)+"\x00\x03"),
		10: vector(
			function("\x41\x80\x08"),
			function("\x20\x00\x41\x01\x46\x04\x40"+a.code+"\x0b"+respond(16, uint32(len(classes)))),
			function(a.helper), function(a.initialize)),
		11: vector("\x00\x41\x10\x0b" + sized(classes)),
	}
	module := []byte("\x00asm\x01\x00\x00\x00")
	for id := range byte(14) {
		contents, replaced := a.more[id]
		if !replaced {
			contents = sections[id]
		}
		if contents != "" {
			module = slices.Concat(module, []byte{id}, []byte(sized(contents)))
		}
	}
	return module
}
