package iterator

import (
	"fmt"
	"reflect"
	"sync"
	"testing"

	"tabletd/cell"
)

func TestContexts(t *testing.T) {
	r := NewRegistry()
	must(t, r.Register("Own", passThrough))
	must(t, r.RegisterContext("cx", Context{Iterators: map[string]Factory{"Inside": passThrough}}))
	must(t, r.RegisterContext("empty", Context{}))
	const ok, badContext, badClass = "ok", "context", "class"
	for _, c := range []struct{ context, class, scan, compaction string }{
		{"", "Own", ok, ok},
		{"", "Inside", badClass, badClass},
		{"", constraintsPackage + "NoDeleteConstraint", badClass, badClass},
		{"cx", "Own", ok, ok},
		{"cx", "Inside", ok, ok},
		{"empty", "Own", ok, ok},
		{"empty", "Inside", badClass, badClass},
		{"unknown", "", ok, badContext},
		{"unknown", userPackage + "VersioningIterator", ok, badContext},
		{"unknown", "Inside", badContext, badContext},
	} {
		for scope, want := range map[Scope]string{Scan: c.scan, Minc: c.compaction, Majc: c.compaction} {
			for _, property := range []string{contextProperty, oldContextProperty} {
				properties := map[string]string{property: c.context}
				if c.class != "" {
					properties[scope.prefix()+"x"] = "1," + c.class
				}
				got := ok
				if _, err := r.Build(Env{Scope: scope}, properties, nil, new(table).source); err != nil {
					if got = badClass; asError(t, err).Context {
						got = badContext
						wantError(t, err, property, `"unknown"`, "general.vfs.context.classpath.NAME")
					}
				}
				if got != want {
					t.Errorf("%v in %s: got %s, want %s", properties, scope, got, want)
				}
			}
		}
	}
	_, err := r.Build(Env{Scope: Minc}, props(contextProperty+"=cx "+oldContextProperty+"=unknown"), nil, new(table).source)
	must(t, err)
	must(t, r.CheckContext(""))
	must(t, r.CheckContext("empty"))
	wantError(t, r.CheckContext("unknown"), "list its WebAssembly modules")
}

func TestRegistration(t *testing.T) {
	r := NewRegistry()
	inside := Context{Iterators: map[string]Factory{"Inside": passThrough}}
	announces := func(register func() error) bool {
		changed, err := r.Changed(), register()
		select {
		case <-changed:
			must(t, err)
			return true
		default:
			wantError(t, err, "")
			return false
		}
	}
	for i, c := range []struct {
		register func() error
		want     bool
	}{
		{func() error { return r.Register("Own", passThrough) }, true},
		{func() error { return r.Register("Own", passThrough) }, false},
		{func() error { return r.RegisterConstraint("Own", checkNoDelete) }, false},
		{func() error { return r.Register(FaultClass, passThrough) }, false},
		{func() error { return r.Register("", passThrough) }, false},
		{func() error { return r.Register("Nil", nil) }, false},
		{func() error { return r.RegisterContext("", inside) }, false},
		{func() error { return r.RegisterContext("cx", inside) }, true},
		{func() error { return r.Register("Inside", passThrough) }, false},
		{func() error {
			return r.RegisterContext("cx", Context{Iterators: map[string]Factory{"Own": passThrough}})
		}, false},
		{func() error { return r.RegisterContext("cx", Context{}) }, true},
		{func() error { return r.Register("Inside", passThrough) }, true},
	} {
		if got := announces(c.register); got != c.want {
			t.Errorf("step %d: registered %v, want %v", i, got, c.want)
		}
	}
}

func TestRegisteringWhileInUse(t *testing.T) {
	r := NewRegistry()
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			name := fmt.Sprint("c", i)
			if err := r.RegisterContext(name, Context{Iterators: map[string]Factory{"Inside": passThrough}}); err != nil {
				t.Error(err)
			}
			properties := props(contextProperty + "=" + name + " ~minc.a=1,Inside ~minc.f.opt.times=0 ~minc.f=2," + FaultClass)
			it, err := r.Build(Env{Scope: Minc}, properties, nil, new(table).source)
			if err == nil {
				_, err = readAll(it)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

func TestHas(t *testing.T) {
	r := NewRegistry()
	must(t, r.RegisterContext("cx", Context{Iterators: map[string]Factory{"Inside": passThrough}}))
	const basic = iteratorsPackage + "SortedKeyValueIterator"
	for _, c := range []struct {
		context, class, asType string
		want                   bool
	}{
		{"", userPackage + "RegExFilter", basic, true},
		{"", userPackage + "RegExFilter", iteratorsPackage + "Filter", true},
		{"", userPackage + "RegExFilter", iteratorsPackage + "Combiner", false},
		{"", userPackage + "RegExFilter", constraintsPackage + "Constraint", false},
		{"", userPackage + "MinCombiner", iteratorsPackage + "Combiner", true},
		{"unknown", iteratorsPackage + "DevNull", "java.lang.Object", true},
		{"", constraintsPackage + "NoDeleteConstraint", oldConstraintsPackage + "Constraint", true},
		{"", oldConstraintsPackage + "NoDeleteConstraint", constraintsPackage + "Constraint", true},
		{"", oldConstraintsPackage + "NoDeleteConstraint", basic, false},
		{"cx", "Inside", basic, true},
		{"cx", "Inside", "Inside", true},
		{"", "Inside", "Inside", false},
		{"", "Inside", "java.lang.Object", false},
	} {
		if r.Has(c.context, c.class, c.asType) != c.want {
			t.Errorf("wrong: %+v", c)
		}
	}
}

func TestConstraints(t *testing.T) {
	const (
		size    = constraintsPackage + "DefaultKeySizeConstraint"
		deletes = oldConstraintsPackage + "NoDeleteConstraint"
		labels  = constraintsPackage + "VisibilityConstraint"
		numeric = testPackage + "constraints.NumericValueConstraint"
	)
	r := NewRegistry()
	must(t, r.RegisterConstraint("Own", func(m *cell.Mutation, env ConstraintEnv) []Violation {
		if string(m.Updates[0].Family) == env.User {
			panic("oops")
		}
		return nil
	}))
	constraints, err := r.Constraints(map[string]string{
		contextProperty: "unknown", "table.constraint.1": "Own", "table.constraint.2": size, "table.constraint.3": deletes,
		"table.constraint.4": labels, "table.constraint.10": numeric,
	})
	must(t, err)
	env := ConstraintEnv{User: "ann", Authorizations: [][]byte{[]byte(`B"`), []byte("A")}}
	for i, c := range []struct {
		update cell.Update
		want   []string
	}{
		{cell.Update{Visibility: []byte(`A&("B\""|C)`), Value: []byte("0189")}, nil},
		{cell.Update{Qualifier: make([]byte, 1<<20-1)}, nil},
		{cell.Update{Qualifier: make([]byte, 1<<20)}, []string{size + " 1"}},
		{cell.Update{Visibility: []byte("A|")}, []string{labels + " 1"}},
		{cell.Update{Visibility: []byte("A&C")}, []string{labels + " 2"}},
		{cell.Update{Family: []byte("ann"), Delete: true, Value: []byte("-1")}, []string{"Own -1", deletes + " 1", numeric + " 1"}},
	} {
		m := &cell.Mutation{Row: []byte("r"), Updates: []cell.Update{c.update, {}, c.update}}
		var got []string
		for _, v := range constraints.Check(m, env) {
			got = append(got, fmt.Sprint(v.Class, " ", v.Code))
		}
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("case %d: got %v, want %v", i, got, c.want)
		}
		if got == nil && testing.AllocsPerRun(5, func() { constraints.Check(m, env) }) > 0 {
			t.Errorf("case %d allocates", i)
		}
	}

	must(t, r.RegisterContext("cx", Context{Constraints: map[string]Constraint{"Inside": checkNoDelete}}))
	_, err = r.Constraints(props("table.constraint.1=Inside " + contextProperty + "=cx"))
	must(t, err)
	_, err = r.Constraints(props("table.constraint.1=Inside"))
	wantError(t, err, "table.constraint.1: class Inside: unknown class")
	_, err = r.Constraints(props("table.constraint.1=" + FaultClass))
	wantError(t, err, "not a constraint")
}
