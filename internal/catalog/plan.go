package catalog

import (
	"errors"
	"fmt"
	"slices"

	"tabletd/cell"
)

// step is one transaction. It is conditional on the versions of the keys that
// it writes, and of the unchanged ones.
type step struct {
	writes    []Write
	unchanged []string
}

// plan is how an edit reaches the store. Only its last step has any effect on
// what readers see.
type plan struct {
	steps []step
	// op is set if the earlier steps stage records.
	op                      opID
	editsMeta, makesGarbage bool
	// marks says that it is a joint operation, or a share of one.
	marks bool
}

func (s step) bytes() int {
	total := 0
	for _, w := range s.writes {
		total += 2*len(w.Key) + len(w.Value) // the key is in a condition too
	}
	for _, key := range s.unchanged {
		total += len(key)
	}
	return total
}

func (s step) fits() bool {
	return len(s.writes)+len(s.unchanged) <= MaxTxnOps && s.bytes() <= MaxTxnBytes
}

// check refuses an edit that would leave a table without exactly one tablet for
// each row.
func (e *Edit) check(before *Meta) error {
	var newTable TableID
	if len(e.create) > 0 || len(e.retired) > 0 {
		if e.catalog.run == "" {
			return errNoRun
		}
		created, ok := spanOf(e.create)
		retired := cell.Extent{}
		if ok && len(e.retired) > 0 {
			retired, ok = spanOf(e.retired)
			ok = ok && e.retired[0].Table == e.create[0].Table
		} else if ok {
			newTable = e.create[0].Table
			ok = before.Tables[newTable] == nil && e.Meta.Tables[newTable] != nil
		}
		if !ok || !created.Equal(retired) {
			return errors.New("the new tablets do not cover the rows of the ones they replace")
		}
	}
	if e.Meta == before {
		return nil
	}
	for id := range e.Meta.Tables {
		if before.Tables[id] == nil && id != newTable {
			return fmt.Errorf("new table %s has no tablets", id)
		}
	}
	return e.Meta.check()
}

func (c *Catalog) makePlan(before *Meta, e *Edit, joint JointID) (plan, error) {
	var p plan
	var decisive []Write
	if e.Meta != before {
		decisive = metaWrites(before, e.Meta)
		if p.editsMeta = len(decisive) > 0; p.editsMeta && c.cluster != nil {
			decisive = append(decisive, put(editKey, editRecord{}))
		}
	}
	decisive = append(decisive, e.asides...)
	replaced := map[TabletID]*Tablet{}
	for _, t := range e.updated {
		decisive = append(decisive, put(tabletKey(t), storedTablet{Tablet: t}))
		replaced[t.ID] = t
	}
	for _, t := range e.retired {
		replaced[t.ID] = nil
	}
	var unchanged []string
	var updatedFrom []*Tablet
	for _, t := range e.Tablets {
		if updated, ok := replaced[t.ID]; !ok {
			unchanged = append(unchanged, tabletKey(t))
		} else if updated != nil {
			updatedFrom = append(updatedFrom, t)
			p.makesGarbage = p.makesGarbage || len(updated.Logs) < len(t.Logs)
		}
	}
	if c.cluster != nil {
		// Other servers commit to the sources of a clone all the time, so its files
		// are kept by CopyingFiles instead.
		unchanged = nil
	}
	if len(decisive) == 0 && len(e.create) == 0 {
		return p, nil
	}
	if dropped := droppedFiles(updatedFrom, e.updated); len(dropped) > 0 {
		decisive = append(decisive, c.candidates(dropped))
		p.makesGarbage = true
	}
	p.makesGarbage = p.makesGarbage || len(e.retired) > 0

	switch whole, fits := c.inOneStep(e, decisive, unchanged); {
	case joint != "":
		p.steps, p.marks = markingSteps(e, joint), true
	case fits:
		p.steps = []step{whole}
		return p, nil
	case c.cluster == nil && len(e.create) == 0 && len(e.updated) > 1 && len(decisive) == len(e.updated):
		joint = JointID(c.newName())
		p.steps, p.marks = append(markingSteps(e, joint), step{writes: []Write{put(jointKey(joint), opRecord{Published: true})}}), true
	default:
		p.op = opID(c.newName())
		p.steps = append(stagingSteps(e, p.op, unchanged),
			step{writes: append(decisive, put(opPrefix+string(p.op), opRecord{Published: true}))})
		if p.editsMeta && c.cluster != nil {
			// Or any small edit meanwhile would make it start over.
			p.steps = slices.Insert(p.steps, 0, step{writes: []Write{put(editKey, editRecord{Staging: p.op})}})
		}
	}
	for _, s := range p.steps {
		if !s.fits() {
			return plan{}, fmt.Errorf("%w: it has %d bytes in %d records, and the limit is %d bytes in %d",
				ErrTooLarge, s.bytes(), len(s.writes), MaxTxnBytes, MaxTxnOps)
		}
	}
	return p, nil
}

func (c *Catalog) inOneStep(e *Edit, decisive []Write, unchanged []string) (step, bool) {
	if len(e.create)+len(e.retired)+len(unchanged) > MaxTxnOps {
		return step{}, false
	}
	s := step{writes: slices.Clone(decisive), unchanged: unchanged}
	for _, t := range e.create {
		s.writes = append(s.writes, put(tabletKey(t), storedTablet{Tablet: t}))
	}
	for _, t := range e.retired {
		s.writes = append(s.writes, Write{Key: tabletKey(t)})
	}
	if dropped := droppedFiles(e.retired, e.create); len(dropped) > 0 {
		s.writes = append(s.writes, c.candidates(dropped))
	}
	return s, s.fits()
}

// stagingSteps writes the new records first and checks their sources after. A
// source that is still unchanged then has kept its files alive throughout.
func stagingSteps(e *Edit, op opID, unchanged []string) []step {
	var steps packer
	for _, t := range e.create {
		steps.add(put(tabletKey(t), storedTablet{Tablet: t, CreatedBy: op}))
	}
	for _, t := range e.retired {
		steps.add(put(tabletKey(t), storedTablet{Tablet: t, RetiredBy: op}))
	}
	for keys := range slices.Chunk(unchanged, MaxTxnOps-1) {
		steps.steps = append(steps.steps, step{writes: []Write{put(opPrefix+string(op), opRecord{})}, unchanged: keys})
	}
	return steps.steps
}

// packer fills steps up to the limits of a transaction.
type packer struct {
	steps     []step
	lastBytes int
}

// add keeps writes together in one step.
func (p *packer) add(writes ...Write) {
	size := step{writes: writes}.bytes()
	if n := len(p.steps); n == 0 || len(p.steps[n-1].writes)+len(writes) > MaxTxnOps || p.lastBytes+size > MaxTxnBytes {
		p.steps, p.lastBytes = append(p.steps, step{}), 0
	}
	last := &p.steps[len(p.steps)-1]
	last.writes = append(last.writes, writes...)
	p.lastBytes += size
}

// droppedFiles returns the files that before refers to and after does not.
func droppedFiles(before, after []*Tablet) []File {
	seen := map[File]bool{}
	for _, t := range after {
		for ref := range t.kept {
			seen[ref.File] = true
		}
	}
	var dropped []File
	for _, t := range before {
		for ref := range t.kept {
			if !seen[ref.File] {
				seen[ref.File] = true
				dropped = append(dropped, ref.File)
			}
		}
	}
	return dropped
}

func (c *Catalog) candidates(files []File) Write { return put(candidatePrefix+c.newName(), files) }
