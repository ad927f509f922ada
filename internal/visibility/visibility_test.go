package visibility

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func toBytes(texts ...string) [][]byte {
	var list [][]byte
	for _, text := range texts {
		list = append(list, []byte(text))
	}
	return list
}

// check asks every entry point, and the evaluator twice so as to meet its cache.
func check(t *testing.T, e *Evaluator, authorizations []string, label string, wantValid, wantVisible bool) {
	t.Helper()
	visible, err := Evaluate([]byte(label), toBytes(authorizations...))
	if visible != wantVisible || (err == nil) != wantValid || (Validate([]byte(label)) == nil) != wantValid ||
		e.Visible([]byte(label)) != wantVisible || e.Visible([]byte(label)) != wantVisible {
		t.Fatalf("%q with %q: want valid %v and visible %v; Evaluate gave %v, %v", label, authorizations, wantValid, wantVisible, visible, err)
	}
}

func TestAccumuloAccessCases(t *testing.T) {
	text, err := os.ReadFile("../../../shared/accumulo/access-testdata.json")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("accumulo-access's test data is not here")
	}
	var groups []struct {
		Auths [][]string
		Tests []struct {
			ExpectedResult string
			Expressions    []string
		}
	}
	if err = errors.Join(err, json.Unmarshal(text, &groups)); err != nil {
		t.Fatal(err)
	}
	cases := 0
	for _, g := range groups {
		if len(g.Auths) != 1 {
			continue
		}
		e := NewEvaluator(toBytes(g.Auths[0]...))
		for _, test := range g.Tests {
			for _, label := range test.Expressions {
				check(t, e, g.Auths[0], label, test.ExpectedResult != "ERROR", test.ExpectedResult == "ACCESSIBLE")
				cases++
			}
		}
	}
	if t.Log(cases, "cases"); cases == 0 {
		t.Error("the file has no cases")
	}
}

func nested(depth int) string { return strings.Repeat("(", depth) + "A" + strings.Repeat(")", depth) }

func TestErrorsGivePositionAndCause(t *testing.T) {
	for label, want := range map[string]string{
		"secret&":            "byte 7: expected a term",
		"secret B":           `byte 6: expected "&" or "|"`,
		"secret&B|C":         "byte 8: \"&\" and \"|\" cannot be mixed",
		"secret)":            "byte 6: \")\" closes nothing",
		"(secret":            "byte 7: a \"(\" is not closed",
		"()":                 "byte 1: expected a term",
		`""`:                 "byte 1: a quoted term is empty",
		`"secret`:            "byte 7: a quoted term is not closed",
		`"secret\n"`:         "byte 7: only",
		nested(MaxDepth + 1): "byte 1000: parentheses nest more than 1000 deep",
	} {
		if err := Validate([]byte(label)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.20s: got %v, want %q", label, err, want)
		}
	}
	if !NewEvaluator(toBytes("A")).Visible([]byte(nested(MaxDepth))) {
		t.Error("the deepest label is hidden")
	}
}

func TestNoAllocation(t *testing.T) {
	labels := toBytes(`(A|"b\"")&C`, "A", "B")
	e := NewEvaluator(toBytes("A"))
	allocations := testing.AllocsPerRun(5, func() {
		for _, label := range labels {
			if e.Visible(label); Validate(label) != nil {
				t.Fatal("invalid")
			}
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestCacheIsBoundedAndCopiesLabels(t *testing.T) {
	e := NewEvaluator(toBytes("A"))
	var label []byte
	for _, padding := range []int{1, 1000} {
		for i := range 2 * maxCachedLabels {
			label = fmt.Appendf(label[:0], "A%c%0*d", "&|"[i%2], padding, i/2)
			if e.Visible(label) != (i%2 == 1) || len(e.cache) > maxCachedLabels || e.cachedBytes > maxCachedBytes {
				t.Fatalf("label %d: wrong, or %d labels of %d bytes are cached", i, len(e.cache), e.cachedBytes)
			}
		}
	}
}

var (
	termPattern = regexp.MustCompile(`[A-Za-z0-9_.:/-]+|"(?:[^"\\]|\\["\\])+"`)
	flatPattern = regexp.MustCompile(`\((?:[01](?:&[01])*|[01](?:\|[01])*)\)`)
)

// reference rewrites each term to 0 or 1, then each innermost group, until one digit is left.
func reference(label string, authorizations []string) (valid, visible bool) {
	digit := map[bool]string{false: "0", true: "1"}
	text := termPattern.ReplaceAllStringFunc("("+label+")", func(term string) string {
		if term[0] == '"' {
			term = strings.NewReplacer(`\"`, `"`, `\\`, `\`).Replace(term[1 : len(term)-1])
		}
		return digit[slices.Contains(authorizations, term)]
	})
	for flatPattern.MatchString(text) {
		text = flatPattern.ReplaceAllStringFunc(text, func(group string) string {
			return digit[!strings.Contains(group, "0") || strings.Contains(group, "|") && strings.Contains(group, "1")]
		})
	}
	return label == "" || len(text) == 1, label == "" || text == "1"
}

var someAuthorizations = []string{"b", `\`, "A", `A"`, "\xff ", "AA"}

func TestRandomLabels(t *testing.T) {
	const seed = 1
	t.Log("seed", seed)
	rng := rand.New(rand.NewPCG(seed, 0))
	pieces := []string{"A", "A", "b", "C", "&", "&", "|", "|", "(", ")", `"`, `\`, `"A\""`, `"\\"`, "\"\xff \"", "(A|C)", "(b&C)"}
	e := NewEvaluator(toBytes(someAuthorizations...))
	for range 30_000 {
		label := ""
		for range rng.IntN(8) {
			label += pieces[rng.IntN(len(pieces))]
		}
		valid, visible := reference(label, someAuthorizations)
		check(t, e, someAuthorizations, label, valid, visible)
	}
}

func FuzzLabel(f *testing.F) {
	for _, label := range []string{"", "A&(b|C)", `"A\""|"\\"`, "A)&(b", "A&b|C"} {
		f.Add([]byte(label), "C")
	}
	f.Fuzz(func(t *testing.T, label []byte, extra string) {
		if bytes.Count(label, []byte("(")) > MaxDepth {
			t.Skip("the reference has no limit")
		}
		authorizations := append([]string{extra}, someAuthorizations...)
		valid, visible := reference(string(label), authorizations)
		check(t, NewEvaluator(toBytes(authorizations...)), authorizations, string(label), valid, visible)
	})
}

func BenchmarkVisible(b *testing.B) {
	for _, distinct := range []int{1, 48} {
		b.Run(fmt.Sprint(distinct, " labels"), func(b *testing.B) {
			rng := rand.New(rand.NewPCG(1, 0))
			labels := make([][]byte, 4096)
			for i := range labels {
				labels[i] = fmt.Appendf(nil, "(admin|audit)&project%d", rng.IntN(distinct))
			}
			e := NewEvaluator(toBytes("admin", "project0"))
			for i := 0; b.Loop(); i++ {
				e.Visible(labels[i%4096])
			}
		})
	}
}
