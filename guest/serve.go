package guest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"tabletd/cell"
	"tabletd/internal/wasm/abi"
)

// maxMade is how many factories' results an instance keeps.
const maxMade = 16

// instance answers requests, one at a time.
type instance struct {
	// made holds what factories returned, by the setup that they were given.
	made map[string]any
	// now, unless it is zero, replaces the server's time.
	now time.Time

	request  abi.Reader
	response []byte
	// item is the one being worked on.
	item uint32

	row    []cell.Entry
	values [][]byte
}

// serve returns a response that is valid until the next call.
func (in *instance) serve(request []byte) []byte {
	in.request, in.item = abi.NewReader(request), abi.NoItem
	in.response = abi.AppendNumber(in.response[:0], abi.Done)
	if err := in.answer(); err != nil {
		failed := abi.AppendNumber(abi.AppendNumber(in.response[:0], abi.Failed), in.item)
		in.response = abi.AppendField(failed, err.Error())
	}
	return in.response
}

func (in *instance) answer() (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v", value)
		}
	}()
	kind, setup, items := abi.Kind(in.request.Number()), in.request.Field(), uint32(in.request.Count())
	if kind == abi.Describe {
		in.response = abi.AppendNumber(in.response, uint32(len(classes)))
		for _, c := range classes {
			in.response = abi.AppendField(abi.AppendNumber(in.response, uint32(c.kind)), c.name)
		}
		return nil
	}
	function, err := in.function(setup)
	if err != nil {
		return err
	}
	switch f := function.(type) {
	case Filter:
		err = in.filter(f, items)
	case Transformer:
		err = in.transform(f, items)
	case Combiner:
		err = in.combine(f, items)
	case Constraint:
		in.constrain(f, items)
	}
	if err != nil {
		return err
	}
	return in.request.End()
}

func (in *instance) function(field []byte) (any, error) {
	if function, ok := in.made[string(field)]; ok {
		return function, nil
	}
	setup, err := abi.ParseSetup(field)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(classes, func(c registered) bool { return c.name == setup.Class })
	if i < 0 {
		return nil, fmt.Errorf("class %s is not registered", setup.Class)
	}
	env := Env{
		Options: setup.Options, Scope: setup.Scope, Partial: setup.Partial, Now: time.UnixMilli(setup.NowMillis),
		User: setup.User, Authorizations: setup.Authorizations,
	}
	if !in.now.IsZero() {
		env.Now = in.now
	}
	function, err := classes[i].factory(env)
	if err != nil {
		return nil, err
	}
	if in.made == nil || len(in.made) == maxMade {
		in.made = map[string]any{}
	}
	in.made[string(field)] = function
	return function, nil
}

func (in *instance) filter(keeps Filter, items uint32) error {
	start := len(in.response)
	in.response = append(in.response, make([]byte, items)...)
	verdicts := in.response[start:]
	var e cell.Entry
	for i := range verdicts {
		in.item = uint32(i)
		in.request.Entry(&e)
		if keep, err := keeps(&e); err != nil {
			return err
		} else if keep {
			verdicts[i] = 1
		}
	}
	return nil
}

func (in *instance) transform(transform Transformer, items uint32) error {
	for in.item = 0; in.item < items; in.item++ {
		n := in.request.Count()
		in.row = slices.Grow(in.row[:0], n)[:n]
		for i := range in.row {
			in.request.Entry(&in.row[i])
		}
		row, err := transform(in.row)
		if err != nil {
			return err
		}
		in.response = abi.AppendNumber(in.response, uint32(len(row)))
		for i := range row {
			if row[i].Key.Deleted {
				return errors.New("a transformer cannot return a delete marker")
			}
			in.response = abi.AppendEntry(in.response, &row[i])
		}
	}
	return nil
}

func (in *instance) combine(combine Combiner, items uint32) error {
	var newest cell.Entry
	for in.item = 0; in.item < items; in.item++ {
		older := in.request.Count()
		in.request.Entry(&newest)
		in.values = append(in.values[:0], newest.Value)
		for range older {
			in.values = append(in.values, in.request.Field())
		}
		value, err := combine(&newest.Key, in.values)
		if err != nil {
			return err
		}
		in.response = abi.AppendField(in.response, value)
	}
	return nil
}

func (in *instance) constrain(check Constraint, items uint32) {
	var m cell.Mutation
	for in.item = 0; in.item < items; in.item++ {
		in.request.Mutation(&m)
		violations := judge(check, &m)
		in.response = abi.AppendNumber(in.response, uint32(len(violations)))
		for _, v := range violations {
			in.response = abi.AppendField(abi.AppendNumber(in.response, uint32(v.Code)), v.Description)
		}
	}
}

func judge(check Constraint, m *cell.Mutation) (violations []Violation) {
	defer func() {
		if value := recover(); value != nil {
			violations = []Violation{{Code: -1, Description: fmt.Sprintf("the constraint panicked: %v", value)}}
		}
	}()
	return check(m)
}
