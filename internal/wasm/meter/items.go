package meter

// checkItems requires that sections hold just what they count. wazero allocates by
// a count before it reads what is counted, so one damaged number could take all of
// the server's memory. And what the meter appends must begin an item.
func (m *meter) checkItems(sections *[sectionKinds]section) error {
	for id, skip := range [sectionKinds]func(*reader) error{
		typeSection: skipType, functionSection: skipIndex, globalSection: m.skipGlobal,
		exportSection: skipExport, elementSection: m.skipElements, dataSection: m.skipData,
	} {
		if skip == nil {
			continue
		}
		r := reader{rest: sections[id].items}
		if err := r.skipEach(sections[id].count, skip); err != nil {
			return err
		} else if r.more() {
			return errCutShort
		}
	}
	return nil
}

func (r *reader) skipEach(count uint32, skip func(*reader) error) (err error) {
	for ; count > 0 && err == nil && !r.short; count-- {
		err = skip(r)
	}
	if r.short {
		return errCutShort
	}
	return err
}

func skipIndex(r *reader) error {
	r.unsigned()
	return nil
}

func skipType(r *reader) error {
	if r.byte() != typeFunction {
		return errUnknownType
	} else if err := r.skipEach(r.unsigned(), (*reader).skipValueType); err != nil {
		return err
	}
	return r.skipEach(r.unsigned(), (*reader).skipValueType)
}

func skipExport(r *reader) error {
	r.take(r.unsigned()) // the name
	r.byte()             // the kind
	return skipIndex(r)
}

func (m *meter) skipExpression(r *reader) error {
	for op := r.byte(); op != opEnd && !r.short; op = r.byte() {
		if _, err := m.skipOperands(r, op); err != nil {
			return err
		}
	}
	return nil
}

func (m *meter) skipGlobal(r *reader) error {
	if err := r.skipValueType(); err != nil {
		return err
	}
	r.byte() // whether it is mutable
	return m.skipExpression(r)
}

// The flags that begin a segment.
const (
	segmentIsPassive      = 1
	segmentHasIndex       = 2
	segmentHasExpressions = 4
)

// skipPlace passes where in a table or a memory a segment goes, if anywhere.
func (m *meter) skipPlace(r *reader, flags uint32) error {
	if flags&segmentIsPassive != 0 {
		return nil
	} else if flags&segmentHasIndex != 0 {
		r.unsigned()
	}
	return m.skipExpression(r)
}

func (m *meter) skipElements(r *reader) error {
	flags := r.unsigned()
	if err := m.skipPlace(r, flags); err != nil {
		return err
	}
	if flags&(segmentIsPassive|segmentHasIndex) != 0 {
		if kind := r.byte(); kind != externFunction && !isValueType(kind) {
			return errUnknownType
		}
	}
	if flags&segmentHasExpressions != 0 {
		return r.skipEach(r.unsigned(), m.skipExpression)
	}
	return r.skipEach(r.unsigned(), skipIndex)
}

func (m *meter) skipData(r *reader) error {
	err := m.skipPlace(r, r.unsigned())
	if err == nil {
		r.take(r.unsigned())
	}
	return err
}
