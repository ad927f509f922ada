// Package visibility parses and evaluates the labels on cells.
//
// A label is empty, or operands joined only by & or only by |. An operand is a
// term, or a label that is not empty in parentheses. A term is one or more of
// A-Z a-z 0-9 _ - . : /, or any bytes in double quotes with \" and \\ escaped.
//
// Invariants:
//   - A malformed label is visible to nobody.
//   - No error quotes a label.
//
// The package holds no locks.
package visibility

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
)

// MaxDepth is how deeply parentheses may nest.
const MaxDepth = 1000

// Validate returns an error, with the position and the cause, if label is
// malformed. Otherwise it does not allocate.
func Validate(label []byte) error {
	_, err := Evaluate(label, nil)
	return err
}

// Evaluate reports whether the authorizations satisfy label. It keeps no state
// and allocates only an error. For many labels an [Evaluator] is faster.
func Evaluate(label []byte, authorizations [][]byte) (bool, error) {
	p := parser{label: label, authorizations: authorizations}
	visible := p.parse()
	if p.problem != none {
		return false, fmt.Errorf("malformed visibility label at byte %d: %s", p.at, problemText[p.problem])
	}
	return visible, nil
}

type problem uint8

const (
	none problem = iota
	noOperand
	noOperator
	mixedOperators
	unopened
	unclosed
	tooDeep
	emptyQuotes
	unclosedQuote
	badEscape
)

var problemText = [...]string{
	noOperand:      `expected a term or "("; a term with bytes outside A-Z a-z 0-9 _ - . : / needs double quotes`,
	noOperator:     `expected "&" or "|"; a term with bytes outside A-Z a-z 0-9 _ - . : / needs double quotes`,
	mixedOperators: `"&" and "|" cannot be mixed without parentheses`,
	unopened:       `")" closes nothing`,
	unclosed:       `a "(" is not closed`,
	tooDeep:        fmt.Sprintf("parentheses nest more than %d deep", MaxDepth),
	emptyQuotes:    "a quoted term is empty",
	unclosedQuote:  "a quoted term is not closed",
	badEscape:      `only \" and \\ are escapes`,
}

var isBare = func() (table [256]bool) {
	for _, c := range "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.:/" {
		table[c] = true
	}
	return table
}()

// parser evaluates a label as it reads it. It reads to the end even when the
// answer is known, since a fault anywhere hides the cell.
type parser struct {
	label          []byte
	authorizations [][]byte
	sorted         bool // whether authorizations is

	at      int
	problem problem
}

func (p *parser) parse() bool {
	if len(p.label) == 0 {
		return true
	}
	value := p.expression(0)
	if p.problem == none && p.at < len(p.label) {
		return p.fail(unopened)
	}
	return value && p.problem == none
}

func (p *parser) fail(why problem) bool {
	p.problem = why
	return false
}

// expression reads up to a closing parenthesis or the end.
func (p *parser) expression(depth int) bool {
	value := p.operand(depth)
	var operator byte
	for p.problem == none && p.at < len(p.label) && p.label[p.at] != ')' {
		c := p.label[p.at]
		if c != '&' && c != '|' {
			return p.fail(noOperator)
		}
		if operator != 0 && c != operator {
			return p.fail(mixedOperators)
		}
		operator = c
		p.at++
		if next := p.operand(depth); operator == '&' {
			value = value && next
		} else {
			value = value || next
		}
	}
	return value
}

func (p *parser) operand(depth int) bool {
	start := p.at
	for p.at < len(p.label) && isBare[p.label[p.at]] {
		p.at++
	}
	switch {
	case p.at > start:
		return p.holds(p.label[start:p.at], false)
	case p.at < len(p.label) && p.label[p.at] == '"':
		return p.quoted()
	case p.at == len(p.label) || p.label[p.at] != '(':
		return p.fail(noOperand)
	case depth == MaxDepth:
		return p.fail(tooDeep)
	}
	p.at++
	value := p.expression(depth + 1)
	if p.problem != none {
		return false
	}
	if p.at == len(p.label) {
		return p.fail(unclosed)
	}
	p.at++
	return value
}

func (p *parser) quoted() bool {
	p.at++
	start, escaped := p.at, false
	for ; p.at < len(p.label); p.at++ {
		switch p.label[p.at] {
		case '\\':
			if next := p.at + 1; next == len(p.label) || p.label[next] != '"' && p.label[next] != '\\' {
				return p.fail(badEscape)
			}
			p.at++
			escaped = true
		case '"':
			if p.at == start {
				return p.fail(emptyQuotes)
			}
			p.at++
			return p.holds(p.label[start:p.at-1], escaped)
		}
	}
	return p.fail(unclosedQuote)
}

// holds reports whether a term is among the authorizations.
func (p *parser) holds(term []byte, escaped bool) bool {
	compare := func(authorization []byte, _ struct{}) int {
		if escaped {
			return compareEscaped(authorization, term)
		}
		return bytes.Compare(authorization, term)
	}
	if p.sorted {
		_, found := slices.BinarySearchFunc(p.authorizations, struct{}{}, compare)
		return found
	}
	return slices.ContainsFunc(p.authorizations, func(a []byte) bool { return compare(a, struct{}{}) == 0 })
}

// compareEscaped orders plain against what term is without its escapes.
func compareEscaped(plain, term []byte) int {
	for ; len(plain) > 0 && len(term) > 0; plain, term = plain[1:], term[1:] {
		if term[0] == '\\' {
			term = term[1:]
		}
		if plain[0] != term[0] {
			return cmp.Compare(plain[0], term[0])
		}
	}
	return cmp.Compare(len(plain), len(term))
}
