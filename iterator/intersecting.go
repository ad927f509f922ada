package iterator

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tabletd/cell"
)

// intersection finds, in each row, the documents that have all the plain terms
// and none of the negated ones. Each term has its own fork of the source, and
// each in turn moves up to the furthest document that another has reached.
type intersection struct {
	terms []*postings // the plain ones first
	// A result's qualifier is resultPrefix and then the document.
	resultFamily, resultPrefix []byte
	// documents, if not nil, is where values are looked up, under docFamily.
	documents Iterator
	docFamily []byte

	wanted cell.Range
	target position // no earlier document is left to return
	result cell.Entry
}

// position names a document in a row. In a document index, doc is
// "type 00 id 00", which sorts as the qualifiers that hold it do.
type position struct{ row, doc []byte }

func (p position) compare(o position) int {
	return cmp.Or(bytes.Compare(p.row, o.row), bytes.Compare(p.doc, o.doc))
}

func (p *position) set(o position) {
	p.row, p.doc = append(p.row[:0], o.row...), append(p.doc[:0], o.doc...)
}

func newIntersecting(source Iterator, options map[string]string, env Env) (Iterator, error) {
	terms, err := readTerms(source, options, env, func(term []byte) *postings { return &postings{family: term} })
	return &intersection{terms: terms}, err
}

func newIndexedDoc(source Iterator, options map[string]string, env Env) (Iterator, error) {
	family := func(option, absent string) []byte {
		if name, ok := options[option]; ok {
			return []byte(name)
		}
		return []byte(absent)
	}
	x := &intersection{resultFamily: family("indexFamily", "i"), resultPrefix: []byte{0}, docFamily: family("docFamily", "e")}
	var err error
	x.terms, err = readTerms(source, options, env, func(term []byte) *postings {
		return &postings{family: x.resultFamily, prefix: append(term, 0)}
	})
	if err == nil {
		x.documents, err = env.Fork()
	}
	return x, err
}

func readTerms(source Iterator, options map[string]string, env Env, layout func(term []byte) *postings) ([]*postings, error) {
	o := optionReader{values: options}
	list := strings.TrimRight(o.required("columnFamilies"), "\n")
	count := strings.Count(list, "\n") + 1
	if list == "" || count > maxForks {
		o.fail("columnFamilies", fmt.Errorf("it must have from 1 to %d terms", maxForks))
		return nil, o.err
	}
	flags := make([]byte, count)
	if o.has("notFlag") {
		flags = o.base64("notFlag", options["notFlag"])
	}
	if len(flags) < count {
		o.fail("notFlag", fmt.Errorf("it has %d flags for %d terms", len(flags), count))
		return nil, o.err
	}
	var plain, negated []*postings
	for i, encoded := range strings.Split(list, "\n") {
		p := layout(o.base64("columnFamilies", encoded))
		if p.negated = flags[i] == 1; p.negated {
			negated = append(negated, p)
		} else {
			plain = append(plain, p)
		}
	}
	if len(plain) == 0 {
		o.fail("notFlag", errors.New("at least one term must not be negated"))
	}
	if o.err != nil {
		return nil, o.err
	}
	terms := append(plain, negated...)
	terms[0].source = source
	for _, p := range terms[1:] {
		var err error
		if p.source, err = env.Fork(); err != nil {
			return nil, err
		}
	}
	return terms, nil
}

// Seek takes r as a range of results. The terms decide which families are read.
func (x *intersection) Seek(r cell.Range, _ cell.Families) error {
	x.wanted = r
	x.target.set(position{})
	if k := r.Start; k != nil {
		x.target.set(position{row: k.Row})
		if doc, ok := bytes.CutPrefix(k.Qualifier, x.resultPrefix); ok && bytes.Equal(k.Family, x.resultFamily) {
			x.target.set(position{k.Row, doc})
		}
	}
	rows := toRowEnd(fromRowStart(r))
	for _, p := range x.terms {
		p.span, p.families, p.ended, p.entry = rows, onlyFamily(p.family), false, nil
	}
	return nil
}

func (x *intersection) Next() (*cell.Entry, error) {
	for {
		if found, err := x.agree(); !found || err != nil {
			return nil, err
		}
		k := &x.result.Key
		k.Row, k.Family, k.Timestamp = append(k.Row[:0], x.target.row...), x.resultFamily, cell.MaxTimestamp
		k.Qualifier = append(append(k.Qualifier[:0], x.resultPrefix...), x.target.doc...)
		x.target.doc = append(x.target.doc, 0)
		if x.wanted.AfterStop(k) {
			return nil, nil
		}
		if !x.wanted.BeforeStart(k) {
			return &x.result, x.lookUpValue()
		}
	}
}

// agree moves the target up to the first document that satisfies every term.
func (x *intersection) agree() (bool, error) {
	for i := 0; i < len(x.terms); {
		p := x.terms[i]
		found, err := p.advance(x.target)
		if err != nil || !found && !p.negated {
			return false, err
		}
		switch present := found && p.at.compare(x.target) == 0; {
		case present != p.negated:
			i++
		case p.negated:
			x.target.doc, i = append(x.target.doc, 0), 0
		default:
			x.target.set(p.at)
			i = 0
		}
	}
	return true, nil
}

func (x *intersection) lookUpValue() error {
	if x.documents == nil {
		return nil
	}
	k := &x.result.Key
	docType, id, _ := bytes.Cut(k.Qualifier[1:len(k.Qualifier)-1], []byte{0})
	family := slices.Concat(x.docFamily, []byte{0}, docType)
	column := cell.Range{Start: columnStart(k.Row, family, id), StartInclusive: true, Stop: columnStart(k.Row, family, cell.Successor(id))}
	if err := x.documents.Seek(column, onlyFamily(family)); err != nil {
		return err
	}
	e, err := x.documents.Next()
	if x.result.Value = nil; e != nil {
		x.result.Value = e.Value
	}
	return err
}

// postings walks the documents that have one term.
type postings struct {
	reader
	family  []byte
	prefix  []byte // of the term's qualifiers in a document index, or else nil
	negated bool

	entry *cell.Entry // the last one read; nil before the first
	at    position    // shares entry's memory
}

// advance moves to the term's first document at or after target, if it is not there yet.
func (p *postings) advance(target position) (found bool, err error) {
	for steps := 1; !p.ended; steps++ {
		if p.entry != nil {
			if found, err = p.readPosition(); err != nil || found && p.at.compare(target) >= 0 {
				return found, err
			}
		}
		if p.entry == nil || steps%stepsBeforeSeek == 0 {
			if err := p.jump(target); err != nil {
				return false, err
			}
		}
		if p.entry, err = p.next(); err != nil {
			return false, err
		}
	}
	return false, nil
}

// jump seeks to the first place where the wanted posting can be, if that is ahead.
func (p *postings) jump(target position) error {
	if p.entry != nil {
		k := &p.entry.Key
		if bytes.Compare(k.Row, target.row) > 0 {
			target = position{row: k.Row}
		}
		if bytes.Equal(k.Row, target.row) && !bytes.HasPrefix(k.Qualifier, p.prefix) && bytes.Compare(k.Qualifier, p.prefix) > 0 {
			target = position{row: cell.Successor(k.Row)}
		}
	}
	start := columnStart(target.row, p.family, slices.Concat(p.prefix, target.doc))
	if p.entry != nil && p.entry.Key.Compare(start) >= 0 {
		return nil
	}
	return p.skipTo(start)
}

// readPosition sets at from the entry, if that is a posting of this term.
func (p *postings) readPosition() (bool, error) {
	k := &p.entry.Key
	doc, ok := bytes.CutPrefix(k.Qualifier, p.prefix)
	if !ok || k.Deleted {
		return false, nil
	}
	if p.prefix != nil {
		_, rest, _ := bytes.Cut(doc, []byte{0})
		_, info, ok := bytes.Cut(rest, []byte{0})
		if !ok {
			return false, &Error{Key: k, Err: errors.New("an index qualifier is not term 00 type 00 id 00 info")}
		}
		doc = doc[:len(doc)-len(info)]
	}
	p.at = position{k.Row, doc}
	return true, nil
}
