package guest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/wasm/abi"
	"tabletd/iterator"
)

// These tests run both ends of the interface natively: this package, and package iterator's side.

// digest puts a row's number of entries before it and after it, and drops family b.
func digest(row []cell.Entry) ([]cell.Entry, error) {
	first := cell.Entry{Key: cell.Key{Row: row[0].Key.Row, Timestamp: 3}, Value: strconv.AppendInt(nil, int64(len(row)), 10)}
	last := first
	last.Key.Family = []byte("z")
	if len(row) == 3 {
		return nil, nil
	}
	return slices.Concat([]cell.Entry{first}, slices.DeleteFunc(row, func(e cell.Entry) bool { return string(e.Key.Family) == "b" }), []cell.Entry{last}), nil
}

func noMarker(k *cell.Key) {
	if k.Deleted {
		panic("a delete marker")
	}
}

func init() {
	Register("Grep", func(Env) (Filter, error) {
		return func(e *cell.Entry) (bool, error) {
			noMarker(&e.Key)
			defer clear(e.Value) // it is a copy
			return bytes.Contains(e.Value, []byte("1")), nil
		}, nil
	})
	Register("Sum", func(Env) (Combiner, error) {
		return func(_ *cell.Key, values [][]byte) ([]byte, error) {
			sum := 0
			for _, value := range values {
				n, err := strconv.Atoi(string(value))
				if err != nil {
					return nil, err
				}
				sum += n
			}
			return []byte(strconv.Itoa(sum)), nil
		}, nil
	})
	Register("Join", func(Env) (Combiner, error) {
		return func(_ *cell.Key, values [][]byte) ([]byte, error) { return bytes.Join(values, nil), nil }, nil
	})
	Register("Digest", func(Env) (Transformer, error) { return digest, nil })
	Register("Spoil", func(env Env) (Transformer, error) {
		if env.Options["how"] == "" {
			return nil, fmt.Errorf("%s %v %d %s", env.Scope, env.Partial, env.Now.Unix(), env.Authorizations)
		}
		return func(row []cell.Entry) ([]cell.Entry, error) {
			if string(row[0].Value) != "private" {
				return row, nil
			}
			switch k := &row[0].Key; env.Options["how"] {
			case "marker":
				k.Deleted = true
			case "label":
				k.Visibility = []byte("a&")
			case "row":
				k.Row = append(k.Row, 0)
			case "order":
				row = append(row, row[0])
				row[1].Key.Timestamp++
			case "panic":
				panic(string(row[0].Value) + "\n\x1b[2J" + strings.Repeat("x", 5000))
			}
			return row, nil
		}, nil
	})
	Register("Odd", func(Env) (Constraint, error) {
		return func(m *cell.Mutation) []Violation {
			if n := int(m.Updates[0].Timestamp); n%2 == 1 {
				return []Violation{{Code: n, Description: string(m.Row)}}
			}
			return nil
		}, nil
	})
}

func randomKey(random *rand.Rand) *cell.Key {
	pick := func(from string) []byte { return []byte{from[random.IntN(len(from))]} }
	return &cell.Key{
		Row: fmt.Appendf(nil, "%02d", random.IntN(60)), Family: pick("abc"), Qualifier: pick("pq"),
		Timestamp: random.Int64N(6), Deleted: random.IntN(6) == 0,
	}
}

func randomRange(random *rand.Rand) cell.Range {
	bound := func() *cell.Key {
		switch k := randomKey(random); random.IntN(5) {
		case 0:
			return nil
		case 1:
			return &cell.Key{Row: k.Row, Timestamp: cell.MaxTimestamp, Deleted: k.Deleted}
		default:
			return k
		}
	}
	for {
		r := cell.Range{Start: bound(), Stop: bound(), StartInclusive: random.IntN(2) == 0, StopInclusive: random.IntN(2) == 0}
		if _, holdsKeys := r.Intersect(cell.Range{}); holdsKeys {
			return r
		}
	}
}

func byKey(a, b cell.Entry) int { return a.Key.Compare(&b.Key) }

func show(entries []cell.Entry) (lines []string) {
	for _, e := range entries {
		lines = append(lines, fmt.Sprintf("%s = %s", &e.Key, e.Value))
	}
	return lines
}

// digestAll is what the transformer must give: its output for each whole row, among the delete markers.
func digestAll(all []cell.Entry) (out []cell.Entry) {
	rows := map[string][]cell.Entry{}
	for _, e := range all {
		if e.Key.Deleted {
			out = append(out, e)
		} else {
			rows[string(e.Key.Row)] = append(rows[string(e.Key.Row)], e)
		}
	}
	for _, row := range rows {
		made, _ := digest(row)
		out = append(out, made...)
	}
	slices.SortStableFunc(out, byKey)
	return out
}

func TestAnySeekGetsItsShareOfTheWholeResult(t *testing.T) {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	all := make([]cell.Entry, 700)
	for i := range all {
		all[i] = cell.Entry{Key: *randomKey(random), Value: fmt.Appendf(nil, "%0*d", random.IntN(60), random.IntN(100))}
	}
	slices.SortStableFunc(all, byKey)
	builtIn := func(class string, options map[string]string) []cell.Entry {
		stack, err := build(nil, "org.apache.accumulo.core.iterators.user."+class, Env{Options: options}, &sorted{all: all})
		if err != nil {
			t.Fatal(err)
		}
		entries, err := read(stack, cell.Range{}, cell.Families{})
		if err != nil {
			t.Fatal(err)
		}
		return entries
	}
	grep, negated := map[string]string{"term": "1", "matchRow": "false"}, map[string]string{"term": "1", "matchRow": "false", "negate": "true"}
	sum := map[string]string{"type": "STRING", "columns": "a,b:p"}
	for _, c := range []struct {
		class   string
		options map[string]string
		whole   []cell.Entry
	}{
		{"Grep", grep, builtIn("GrepIterator", grep)}, {"Grep", negated, builtIn("GrepIterator", negated)},
		{"Sum", sum, builtIn("SummingCombiner", sum)}, {"Digest", nil, digestAll(all)},
	} {
		stack, err := build(new(native), c.class, Env{Scope: "minc", Options: c.options}, &sorted{all: all})
		if err != nil {
			t.Fatal(err)
		}
		for range 150 {
			// A seek that is left after a few entries must leave nothing behind.
			err := stack.Seek(randomRange(random), cell.Families{})
			for n := random.IntN(5); n > 0 && err == nil; n-- {
				_, err = stack.Next()
			}
			keys, families := randomRange(random), cell.Families{Names: [][]byte{[]byte("a"), []byte("z")}[:random.IntN(3)], Only: random.IntN(3) == 0}
			got, readErr := read(stack, keys, families)
			want, _ := read(&sorted{all: c.whole}, keys, families)
			if err != nil || readErr != nil || !slices.Equal(show(got), show(want)) {
				t.Fatalf("%s, sought to %+v and %+v, gave %v, %v\n got %q\nwant %q", c.class, keys, families, err, readErr, show(got), show(want))
			}
		}
	}
}

func entry(row string, timestamp int64, value string) cell.Entry {
	return cell.Entry{Key: cell.Key{Row: []byte(row), Timestamp: timestamp}, Value: []byte(value)}
}

// small is a module that takes little at once.
type small struct {
	native
	most int
}

func (s *small) MaxBytes() int { return s.most }

func (s *small) Classes(ctx context.Context, _ string) ([]abi.Class, error) {
	return abi.DescribeClasses(ctx, s)
}

func TestACellOfAnySizeIsCombinedInPiecesAndInOrder(t *testing.T) {
	all, joined := []cell.Entry{entry("a", 1, "7")}, ""
	for i := range 300 {
		all = append(all, entry("b", int64(-i), fmt.Sprintf("%04000d", i)))
		joined += string(all[i+1].Value)
	}
	all = append(all, entry("c", 1, "8"))
	for class, c := range map[string]struct {
		most int
		want string
	}{"Sum": {400 << 10, "44850"}, "Join": {2 << 20, joined}} {
		stack, err := build(&small{most: c.most}, class, Env{Options: map[string]string{"all": "true"}}, &sorted{all: all})
		if err != nil {
			t.Fatal(err)
		}
		got, err := read(stack, cell.Range{}, cell.Families{})
		if err != nil || !slices.Equal(show(got), show([]cell.Entry{all[0], entry("b", 0, c.want), all[301]})) {
			t.Errorf("%s gave %.40q, %v", class, show(got), err)
		}
	}
}

func TestACombinerCanWaitForAFullMajc(t *testing.T) {
	for partial, want := range map[bool]int{true: 2, false: 1} {
		env := Env{Scope: "majc", Partial: partial, Options: map[string]string{"all": "true", "reduceOnFullCompactionOnly": "true"}}
		if got, err := Run("Sum", env, []cell.Entry{entry("a", 1, "1"), entry("a", 2, "2")}); err != nil || len(got) != want {
			t.Errorf("partial %v gave %q, %v", partial, show(got), err)
		}
	}
}

func TestAFailureNamesItsKeyAndKeepsCellsOutOfLogs(t *testing.T) {
	all := []cell.Entry{entry("a", 1, "1"), entry("b", 1, "private"), entry("c", 1, "3")}
	for how, cause := range map[string]string{
		"marker": "cannot return a delete marker", "label": "malformed label", "row": "another row", "order": "out of order",
		"panic": `panic: private \x1B[2Jxxx`, "sum": `parsing "private"`,
	} {
		class := map[bool]string{true: "Sum", false: "Spoil"}[how == "sum"]
		got, err := Run(class, Env{Options: map[string]string{"how": how, "all": "true"}}, all)
		e, ok := errors.AsType[*iterator.Error](err)
		if !ok || len(got) > 0 || !strings.Contains(e.Error(), cause) || len(e.Error()) > 1200 || string(e.Key.Row) != "b" || strings.Contains(e.Redacted(), "private") {
			t.Errorf("%s gave %q, %v", how, show(got), err)
		}
	}
}

func TestAKeysLabelCoversACompactionsWordsOnlyIfTheyAreAboutThatLabel(t *testing.T) {
	labelled := entry("b", 0, "secret")
	labelled.Key.Visibility = []byte("top")
	plain, mixed := []cell.Entry{entry("a", 1, "1"), entry("b", 1, "private"), entry("b", 0, "2")}, []cell.Entry{entry("b", 1, "private"), labelled}
	ofNoItem := &scripted{small{most: nativeMaxBytes}, abi.Filter, abi.AppendField(abi.AppendNumber(abi.AppendNumber(nil, abi.Failed), abi.NoItem), "secret")}
	for i, c := range []struct {
		module       abi.Sandbox
		class, scope string
		all          []cell.Entry
		anyLabel     bool
	}{
		{new(native), "Spoil", "minc", plain, false}, {new(native), "Spoil", "majc", mixed, true}, {new(native), "Spoil", "scan", mixed, false},
		{new(native), "Sum", "minc", mixed, false}, {ofNoItem, "Grep", "minc", mixed, true},
	} {
		stack, err := build(c.module, c.class, Env{Scope: c.scope, Options: map[string]string{"how": "panic", "all": "true"}}, &sorted{all: c.all})
		if err == nil {
			_, err = read(stack, cell.Range{}, cell.Families{})
		}
		if failure, ok := errors.AsType[*abi.Failure](err); !ok || failure.AnyLabel != c.anyLabel {
			t.Errorf("case %d gave %.100v, and AnyLabel should be %v", i, err, c.anyLabel)
		}
	}
}

func TestAFactoryGetsItsEnvAndItsWordsStayOutOfLogs(t *testing.T) {
	_, err := Run("Spoil", Env{Scope: "minc", Now: time.Unix(99, 0), Authorizations: [][]byte{[]byte("x")}}, nil)
	const said = "minc true 99 [x]"
	if e, ok := errors.AsType[*iterator.Error](err); !ok || !strings.Contains(e.Error(), said) || strings.Contains(e.Redacted(), said) {
		t.Errorf("the error is %v", err)
	}
}

func TestConstraintsJudgeEachMutationOfManyBatches(t *testing.T) {
	properties := map[string]string{"table.constraint.1": "Odd", "table.constraint.2": "org.apache.accumulo.core.constraints.NoDeleteConstraint"}
	for key, value := range nativeContext {
		properties[key] = value
	}
	constraints, err := iterator.NewRegistry().Constraints(properties)
	if err != nil {
		t.Fatal(err)
	}
	const huge = 100
	mutations := make([]cell.Mutation, 1000)
	for i := range mutations {
		u := cell.Update{Timestamp: int64(i), HasTimestamp: true, Delete: i%3 == 0, Value: make([]byte, 300)}
		mutations[i] = cell.Mutation{Row: []byte(strconv.Itoa(i)), Updates: []cell.Update{u}}
	}
	mutations[huge].Updates[0].Value = make([]byte, 100<<10)
	found, err := constraints.CheckAll(abi.WithSandbox(t.Context(), &small{most: 100 << 10}), mutations, iterator.ConstraintEnv{})
	if err != nil || len(found) != len(mutations) {
		t.Fatal(len(found), err)
	}
	for i, violations := range found {
		var got, want []string
		for _, v := range violations {
			got = append(got, fmt.Sprintf("%d %.7s", v.Code, v.Description))
		}
		if i == huge {
			want = append(want, "-1 a row, ")
		} else if i%2 == 1 {
			want = append(want, fmt.Sprint(i, i))
		}
		if i%3 == 0 {
			want = append(want, "1 Deletes")
		}
		if !slices.Equal(got, want) {
			t.Errorf("mutation %d has %q, want %q", i, got, want)
		}
	}
	if v := constraints.Check(&mutations[2], iterator.ConstraintEnv{}); len(v) != 1 || v[0].Code != -1 {
		t.Errorf("Check, which cannot run a module, gave %v", v)
	}
}

// scripted is a module that answers one kind of request with given bytes, if it has items.
type scripted struct {
	small
	kind     abi.Kind
	response []byte
}

func (s *scripted) Classes(ctx context.Context, _ string) ([]abi.Class, error) {
	return abi.DescribeClasses(ctx, s)
}

func (s *scripted) Call(ctx context.Context, dst, request []byte) ([]byte, error) {
	r := abi.NewReader(request)
	if kind, _, items := abi.Kind(r.Number()), r.Field(), r.Number(); kind != s.kind || kind != abi.Describe && items == 0 {
		return s.small.Call(ctx, dst, request)
	} else if s.response == nil {
		s.response, _ = s.small.Call(ctx, nil, request)
	}
	return append(dst, s.response...), nil
}

func FuzzResponses(f *testing.F) {
	marker := entry("b", 1, "")
	marker.Key.Deleted = true
	all := []cell.Entry{entry("a", 2, "1"), entry("a", 1, "2"), entry("b", 2, "3"), marker, entry("c", 1, "4")}
	try := func(s *scripted) ([]cell.Entry, error) {
		s.most = nativeMaxBytes
		if s.kind == abi.Constraint {
			constraints, _ := iterator.NewRegistry().Constraints(map[string]string{
				"table.constraint.1": "Odd", "table.class.loader.context": "c", "general.vfs.context.classpath.c": "m",
			})
			odd := cell.Mutation{Updates: []cell.Update{{Timestamp: 1, HasTimestamp: true}}}
			_, err := constraints.CheckAll(abi.WithSandbox(context.Background(), s), []cell.Mutation{odd, odd}, iterator.ConstraintEnv{})
			return nil, err
		}
		stack, err := build(s, []string{"Grep", "Grep", "Digest", "Sum"}[s.kind], Env{Options: map[string]string{"all": "true"}}, &sorted{all: all})
		if err != nil {
			return nil, err
		}
		return read(stack, cell.Range{}, cell.Families{})
	}
	for kind := range abi.Constraint + 1 {
		honest := &scripted{kind: kind}
		if _, err := try(honest); err != nil {
			f.Fatal(err)
		}
		f.Add(uint8(kind), honest.response)
		f.Add(uint8(kind), honest.response[:len(honest.response)-1])
		f.Add(uint8(kind), abi.AppendNumber(abi.AppendNumber(nil, abi.Done), 1<<32-1))
		f.Add(uint8(kind), abi.AppendField(abi.AppendNumber(abi.AppendNumber(nil, abi.Failed), 9), "no such item"))
	}
	f.Fuzz(func(t *testing.T, kind uint8, response []byte) {
		s := &scripted{kind: abi.Kind(kind) % (abi.Constraint + 1), response: append([]byte{}, response...)}
		out, err := try(s)
		if e, ok := errors.AsType[*iterator.Error](err); err != nil && (!ok || e.Panicked) {
			t.Fatalf("the error is %v", err)
		}
		markers := 0
		for _, e := range out {
			if row := string(e.Key.Row); row != "a" && row != "b" && row != "c" {
				t.Errorf("the row %q came out", row)
			} else if e.Key.Deleted {
				markers++
			}
		}
		if !slices.IsSortedFunc(out, byKey) || err == nil && s.kind != abi.Constraint && markers != 1 {
			t.Errorf("the output is %q", show(out))
		}
	})
}
