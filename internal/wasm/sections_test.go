package wasm

import (
	"strings"
	"testing"

	"tabletd/internal/wasm/meter"
)

// wazero would allocate by these counts, and running out of memory cannot be recovered from.
func TestDamagedCountsNeverReachTheCompiler(t *testing.T) {
	const huge, atZero = "\xff\xff\xff\xff\x0f", "\x41\x00\x0b"
	for name, sections := range map[string]map[byte]string{
		"elements":    {9: vector("\x00" + atZero + huge)},
		"expressions": {9: vector("\x05\x70" + huge)},
		"parameters":  {1: vector("\x60" + huge)},
		"results":     {1: vector("\x60\x00" + huge)},
		"an export":   {7: vector(huge)},
		"data":        {11: vector("\x00" + atZero + huge)},
		// What the meter adds must not become the end of something else.
		"past the exports": {7: vector(sized("memory")+"\x02\x00") + "\x20"},
		"past the globals": {6: vector() + "\x7b\x00\xfd\x0c"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, assembly{more: sections})
			_, err := r.classes(ann)
			if wantError(t, err, "cut short or damaged"); r.compilations.Load() > 0 {
				t.Error("it was compiled")
			}
		})
	}
}

func TestEveryFormOfSegmentIsAccepted(t *testing.T) {
	const atZero, function, null = "\x41\x00\x0b", "\xd2\x02\x0b", "\xd0\x70\x0b"
	r := newRig(t, assembly{code: count, more: map[byte]string{
		4: vector("\x70\x00\x02"),
		6: vector("\x7b\x00\xfd\x0c"+strings.Repeat("\x0b", 16)+"\x0b", "\x7e\x01\x42\x0b\x0b", "\x70\x00"+function),
		9: vector(
			"\x00"+atZero+vector("\x02"), "\x01\x00"+vector("\x02"), "\x02\x00"+atZero+"\x00"+vector("\x02"), "\x03\x00"+vector("\x02"),
			"\x04"+atZero+vector(function, null), "\x05\x70"+vector(null), "\x06\x00"+atZero+"\x70"+vector(function), "\x07\x70"+vector(function)),
	}})
	if got, err := r.run(ann); err != nil || got[0] != 1 {
		t.Errorf("got %v, %v", got, err)
	}
	data := vector("\x00"+atZero+sized("a"), "\x01"+sized("b"), "\x02\x00"+atZero+sized("c"))
	if _, err := meter.Rewrite(assembly{more: map[byte]string{11: data}}.bytes()); err != nil {
		t.Error(err)
	}
}
