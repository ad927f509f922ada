package iterator

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// optionReader reads a built-in iterator's options, and keeps the first error.
type optionReader struct {
	values map[string]string
	err    error
}

func (o *optionReader) fail(name string, err error) {
	if o.err == nil {
		o.err = fmt.Errorf("option %s: %w", name, err)
	}
}

// names is sorted, so that every retry reports the same error.
func (o *optionReader) names() []string { return slices.Sorted(maps.Keys(o.values)) }

func (o *optionReader) has(name string) bool {
	_, ok := o.values[name]
	return ok
}

func (o *optionReader) required(name string) string {
	if !o.has(name) {
		o.fail(name, errors.New("it is required"))
	}
	return o.values[name]
}

// boolean reads as Java does: whatever is not "true" is false.
func (o *optionReader) boolean(name string, absent bool) bool {
	if !o.has(name) {
		return absent
	}
	return strings.EqualFold(o.values[name], "true")
}

func (o *optionReader) integer(name string, absent int64) int64 {
	return o.atLeast(name, math.MinInt64, absent)
}

func (o *optionReader) atLeast(name string, least, absent int64) int64 {
	text, ok := o.values[name]
	if !ok {
		return absent
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		o.fail(name, fmt.Errorf("%q is not a 64-bit integer", text))
	} else if n < least {
		o.fail(name, fmt.Errorf("it is %d, and must be at least %d", n, least))
	}
	return n
}

// byteCount reads a number with an optional B, K, M or G.
func (o *optionReader) byteCount(name string, absent int64) int64 {
	text, ok := o.values[name]
	if !ok {
		return absent
	}
	digits, shift := strings.ToUpper(text), 0
	if unit := strings.LastIndexAny(digits, "BKMG"); unit >= 0 && unit == len(digits)-1 {
		digits, shift = digits[:unit], 10*strings.IndexByte("BKMG", digits[unit])
	}
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || n < 0 || n > math.MaxInt64>>shift {
		o.fail(name, fmt.Errorf("%q is not a size such as 4096, 64K or 1M", text))
	}
	return n << shift
}

// base64 decodes text, which is part of the named option. Padding is optional.
func (o *optionReader) base64(name, text string) []byte {
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
	if err != nil {
		o.fail(name, fmt.Errorf("it is not base64: %w", err))
	}
	return decoded
}
