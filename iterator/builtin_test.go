package iterator

import (
	"strings"
	"testing"
)

func TestClassesHaveTheirNamesOfAccumulo1(t *testing.T) {
	r := NewRegistry()
	for name := range strings.FieldsSeq("VersioningIterator GrepIterator IntersectingIterator LargeRowFilter RowDeletingIterator WholeRowIterator") {
		if !r.Has("", "org.apache.accumulo.core.iterators."+name, iteratorsPackage+"SortedKeyValueIterator") {
			t.Errorf("no iterator %s", name)
		}
	}
	for name := range strings.FieldsSeq("DefaultKeySizeConstraint NoDeleteConstraint VisibilityConstraint") {
		for _, in := range []string{"org.apache.accumulo.core.constraints.", "org.apache.accumulo.core.data.constraints."} {
			if !r.Has("", in+name, in+"Constraint") {
				t.Errorf("no constraint %s%s", in, name)
			}
		}
	}
}
