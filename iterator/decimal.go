package iterator

import (
	"bytes"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
)

// maxDecimalPlaces limits how far a digit may be from the decimal point, on
// either side. Without it, adding 1 to 1E+999999999 would take gigabytes.
const maxDecimalPlaces = 10_000

var (
	errNotDecimal   = errors.New("a BigDecimal is digits with an optional sign, point and exponent")
	errDecimalRange = fmt.Errorf("a BigDecimal has digits more than %d places from the point", maxDecimalPlaces)
)

// decimal is unscaled / 10^scale, as Java's BigDecimal is. It is never changed.
type decimal struct {
	unscaled *big.Int
	scale    int
}

func parseDecimal(value []byte) (decimal, error) {
	mantissa, exponent := asciiDigits(value), int64(0)
	if e := bytes.IndexAny(mantissa, "eE"); e >= 0 {
		var err error
		if exponent, err = strconv.ParseInt(string(mantissa[e+1:]), 10, 32); errors.Is(err, strconv.ErrRange) {
			return decimal{}, errDecimalRange
		} else if err != nil {
			return decimal{}, errNotDecimal
		}
		mantissa = mantissa[:e]
	}
	mantissa, negative := bytes.CutPrefix(mantissa, []byte("-"))
	if !negative {
		mantissa = bytes.TrimPrefix(mantissa, []byte("+"))
	}
	whole, fraction, _ := bytes.Cut(mantissa, []byte("."))
	if len(whole)+len(fraction) == 0 || !allDigits(whole) || !allDigits(fraction) {
		return decimal{}, errNotDecimal
	}
	digits := strings.TrimLeft(string(whole)+string(fraction), "0")
	d := decimal{new(big.Int), len(fraction) - int(exponent)}
	if !decimalFits(max(len(digits), 1), d.scale) {
		return decimal{}, errDecimalRange
	}
	d.unscaled.SetString("0"+digits, 10)
	if negative {
		d.unscaled.Neg(d.unscaled)
	}
	return d, nil
}

func decimalFits(digits, scale int) bool {
	return scale <= maxDecimalPlaces && digits-scale <= maxDecimalPlaces
}

// append prints as BigDecimal.toString does. It refuses what parseDecimal would.
func (d decimal) append(dst []byte) ([]byte, error) {
	digits, negative := strings.CutPrefix(d.unscaled.String(), "-")
	if !decimalFits(len(digits), d.scale) {
		return dst, errDecimalRange
	}
	if negative {
		dst = append(dst, '-')
	}
	switch point := len(digits) - d.scale; {
	case d.scale == 0:
		return append(dst, digits...), nil
	case d.scale > 0 && point > 0:
		return fmt.Appendf(dst, "%s.%s", digits[:point], digits[point:]), nil
	case d.scale > 0 && point > -6:
		return fmt.Appendf(dst, "0.%s%s", strings.Repeat("0", -point), digits), nil
	case len(digits) == 1:
		return fmt.Appendf(dst, "%sE%+d", digits, point-1), nil
	default:
		return fmt.Appendf(dst, "%s.%sE%+d", digits[:1], digits[1:], point-1), nil
	}
}

// at returns d's unscaled value at a scale no less than its own.
func (d decimal) at(scale int) *big.Int {
	if scale == d.scale {
		return d.unscaled
	}
	power := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale-d.scale)), nil)
	return power.Mul(power, d.unscaled)
}

func (d decimal) compare(o decimal) int {
	scale := max(d.scale, o.scale)
	return d.at(scale).Cmp(o.at(scale))
}

func (d decimal) plus(o decimal) decimal {
	scale := max(d.scale, o.scale)
	return decimal{new(big.Int).Add(d.at(scale), o.at(scale)), scale}
}

// min and max prefer d between equals such as 1.0 and 1.00.
func (d decimal) min(o decimal) decimal {
	if o.compare(d) < 0 {
		return o
	}
	return d
}

func (d decimal) max(o decimal) decimal {
	if o.compare(d) > 0 {
		return o
	}
	return d
}

func decimalCombiner(fold func(a, b decimal) decimal) Factory {
	return combinerOf(func(*optionReader) reducer { return &decimalFold{fold: fold} })
}

type decimalFold struct {
	fold   func(a, b decimal) decimal
	result decimal // zero until a value is added
}

func (f *decimalFold) reset() { f.result = decimal{} }

func (f *decimalFold) add(value []byte) error {
	d, err := parseDecimal(value)
	if err != nil {
		return err
	}
	if f.result.unscaled != nil {
		d = f.fold(f.result, d)
	}
	f.result = d
	return nil
}

func (f *decimalFold) appendResult(dst []byte) ([]byte, error) {
	if f.result.unscaled == nil {
		return dst, errors.New("no version of a cell is a BigDecimal, so lossy leaves nothing to return (delete the cell)")
	}
	return f.result.append(dst)
}
