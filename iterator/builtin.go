package iterator

const (
	corePackage           = "org.apache.accumulo.core."
	iteratorsPackage      = corePackage + "iterators."
	userPackage           = iteratorsPackage + "user."
	constraintsPackage    = corePackage + "data.constraints."
	oldConstraintsPackage = corePackage + "constraints."
	testPackage           = "org.apache.accumulo.test."
)

// builtinClasses returns the built-in classes under all their names.
func builtinClasses() map[string]class {
	classes := map[string]class{}
	// add takes the supertypes as simple names in iteratorsPackage.
	add := func(name string, f Factory, supertypes ...string) {
		c := class{factory: f, builtin: true}
		for _, supertype := range supertypes {
			c.supertypes = append(c.supertypes, iteratorsPackage+supertype)
		}
		classes[name] = c
	}
	const wrapping, describer = "WrappingIterator", "OptionDescriber"

	for name, f := range map[string]Factory{
		"SummingCombiner": newSummingCombiner,
		"MinCombiner":     newMinCombiner,
		"MaxCombiner":     newMaxCombiner,
	} {
		add(userPackage+name, f, "LongCombiner", "TypedValueCombiner", "Combiner", wrapping, describer)
	}
	add(userPackage+"SummingArrayCombiner", newSummingArrayCombiner, "TypedValueCombiner", "Combiner", wrapping, describer)
	for name, f := range map[string]Factory{
		"BigDecimalSummingCombiner": decimalCombiner(decimal.plus),
		"BigDecimalMinCombiner":     decimalCombiner(decimal.min),
		"BigDecimalMaxCombiner":     decimalCombiner(decimal.max),
	} {
		add(userPackage+"BigDecimalCombiner$"+name, f, "user.BigDecimalCombiner", "TypedValueCombiner", "Combiner", wrapping, describer)
	}

	for name, p := range map[string]func(*optionReader, Env) predicate{
		"AgeOffFilter":       ageOff,
		"ColumnAgeOffFilter": columnAgeOff,
		"TimestampFilter":    timestampRange,
		"RegExFilter":        regexMatch,
		"GrepIterator":       grep,
		"ColumnSliceFilter":  qualifierSlice,
		"CfCqSliceFilter":    columnSlice,
		"ReqVisFilter":       hasLabel,
		"VisibilityFilter":   labelSatisfied,
	} {
		add(userPackage+name, filterOf(p), "Filter", wrapping, describer)
	}
	add(userPackage+"CfCqSliceSeekingFilter", newSeekingSlice, "user.SeekingFilter", wrapping, describer)

	add(userPackage+"VersioningIterator", newVersioning, wrapping, describer)
	add(userPackage+"LargeRowFilter", newLargeRow, describer)
	add(userPackage+"RowDeletingIterator", newRowDeleting)
	add(userPackage+"WholeRowIterator", newWholeRow, "user.RowEncodingIterator", describer)
	add(userPackage+"WholeColumnFamilyIterator", newWholeFamily, describer)
	add(userPackage+"IntersectingIterator", newIntersecting)
	add(userPackage+"IndexedDocIterator", newIndexedDoc, "user.IntersectingIterator")
	add(iteratorsPackage+"FirstEntryInRowIterator", newFirstInRow, "SkippingIterator", wrapping, describer)
	add(iteratorsPackage+"SortedKeyIterator", newKeysOnly, wrapping, describer)
	add(iteratorsPackage+"DevNull", newDevNull)
	add(iteratorsPackage+"DebugIterator", newDebug, wrapping, describer)
	add(testPackage+"functional.SlowIterator", newSlow, wrapping)
	for _, name := range []string{
		"VersioningIterator", "GrepIterator", "IntersectingIterator", "LargeRowFilter", "RowDeletingIterator", "WholeRowIterator",
	} {
		classes[iteratorsPackage+name] = classes[userPackage+name]
	}
	// Each stack replaces this factory with one that counts its runs.
	add(FaultClass, new(faultRun).newIterator)

	for name, c := range map[string]Constraint{
		"DefaultKeySizeConstraint": checkKeySize,
		"NoDeleteConstraint":       checkNoDelete,
		"VisibilityConstraint":     checkVisibility,
	} {
		classes[constraintsPackage+name] = constraintClass(c)
		classes[oldConstraintsPackage+name] = constraintClass(c)
	}
	classes[testPackage+"constraints.NumericValueConstraint"] = constraintClass(checkNumericValue)
	return classes
}
