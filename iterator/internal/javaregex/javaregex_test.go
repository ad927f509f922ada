package javaregex

import (
	"strings"
	"testing"
)

// javaResults are OpenJDK 17's, a letter a text: M if it matches whole, f if it
// is only found, - if neither.
var javaResults = []struct {
	pattern string
	texts   []string
	want    string
}{
	{`\Qa.b\E+`, []string{`a.bb`, `axb`}, "M-"},
	{`[\Q]-\E]\Q*`, []string{`-*`, `]*`, `a*`}, "MM-"},
	{`\\Qa`, []string{`\Qa`}, "M"},
	{`a*+a`, []string{`aaa`}, "-"},
	{`(?:ab)++c|x{1,2}+x`, []string{`ababc`, `xx`, `xxx`}, "M-M"},
	{`(?>a|ab)c`, []string{`abc`, `ac`}, "-M"},
	{`a+?b??`, []string{`aab`}, "M"},
	{`\p{Alpha}\p{Digit}\p{Punct}\p{XDigit}\p{Blank}`, []string{"a1~F\t", "é1~F\t"}, "M-"},
	{`\P{Alnum}\p{ASCII}`, []string{`é!`, `a!`}, "M-"},
	{`\d\w\s`, []string{`1_ `, `٤a `, `1é `, "1a\u00a0"}, "M---"},
	{`(?U)\d\w\s\p{Alpha}`, []string{"٤é\u00a0é"}, "M"},
	{`[\D&&\W&&\S]`, []string{`-`, `a`, ` `}, "M--"},
	{`\p{L}\p{Lu}\pN\p{IsGreek}\p{sc=Han}\p{gc=Sc}`, []string{`éÉ½α五€`, `éé½α五€`}, "M-"},
	{`\p{IsAlphabetic}\p{javaUpperCase}\p{javaWhitespace}`, []string{"éÉ\u001c", "éÉ\u00a0"}, "M-"},
	{`(?i)\p{Lower}\p{Lu}\p{IsLowercase}`, []string{`AéÉ`}, "M"},
	{`(?<x>a)(b)\1\2\k<x>`, []string{`ababa`, `abbaa`}, "M-"},
	{`(a)\11`, []string{`aa1`}, "M"},
	{`(?i)(a)\1`, []string{`aA`}, "M"},
	{`(a)?\1b`, []string{`b`}, "-"},
	{`(?<=a)b(?!c)`, []string{`ab`, `abc`, `b`}, "f--"},
	{`(?<!a{1,2})b(?=c)`, []string{`abc`, `xbc`}, "-f"},
	{`[a-z&&[^aeiou]]+`, []string{`xyz`, `xaz`, `a`}, "Mf-"},
	{`[a-c[x-z]&&b-y]+`, []string{`bcxy`, `a`, `z`}, "M--"},
	{`[^a[b]]`, []string{`b`, `c`}, "-M"},
	{`[a-z-[aeiou]]`, []string{`a`, `-`}, "MM"},
	{`[]a]`, []string{`]`}, "M"},
	{`[^]a]`, []string{`]`, `b`}, "-M"},
	{`[\w-.]+`, []string{`a-.`}, "M"},
	{`[[:alpha:]]`, []string{`:`, `z`}, "M-"},
	{`[a&&b]?`, []string{``, `a`}, "Mf"},
	{`(?i)é[a-c]`, []string{`éB`, `ÉB`}, "M-"},
	{`(?iu)é[α-γ]`, []string{`ÉΒ`}, "M"},
	{`(?i)[^a]`, []string{`A`}, "-"},
	{`(a(?i)b)c`, []string{`aBc`, `aBC`}, "M-"},
	{`a(?i)b|c`, []string{`C`}, "M"},
	{`(?i:a)(?-i)b`, []string{`Ab`, `AB`}, "M-"},
	{"(?x) a [b c] \\  # note\n d", []string{`ab d`, `a  d`}, "M-"},
	{`a.b`, []string{"a\rb", "a\u2028b", `a😀b`}, "--M"},
	{`(?s)a.b`, []string{"a\nb"}, "M"},
	{`(?d)a.b`, []string{"a\rb", "a\nb"}, "M-"},
	{`a$`, []string{"a\r\n", "a\n\n"}, "f-"},
	{`(?m)^b$`, []string{"a\rb\r\n"}, "f"},
	{`(?m)^$`, []string{``, "a\r\nb"}, "--"},
	{`\Aa\Z`, []string{"a\n"}, "f"},
	{`\Ga\z`, []string{"a\n", `a`}, "-M"},
	{`\bé\b`, []string{`x é`, `xé`}, "f-"},
	{`e\B`, []string{`é`, `e `}, "f-"},
	{`\R{2}`, []string{"\r\n", "\r\n\n"}, "-M"},
	{`\R\n`, []string{"\r\n"}, "M"},
	{`\h\v\H\V`, []string{"\u00a0\u000bab"}, "M"},
	{`\0101\x41\u0041\x{1F600}\uD83D\uDE00\cI\e`, []string{"AAA😀😀\t\u001b"}, "M"},
	{`\0400`, []string{` 0`}, "M"},
	{`\uD83D`, []string{`�`}, "-"},
	{`x😀😁y`, []string{`..x😀😁y`}, "f"},
	{`\<a\>}]`, []string{`<a>}]`}, "M"},
	{``, []string{``, `a`}, "Mf"},
	{`a|ab`, []string{`ab`}, "M"},
}

func TestAgreesWithJava(t *testing.T) {
	for _, c := range javaResults {
		matches := func(text string, whole bool) bool {
			pattern, err := Compile(c.pattern, whole)
			if err != nil {
				t.Fatalf("%s: %v", c.pattern, err)
			}
			matched, err := pattern.MatchString(text)
			return matched && err == nil
		}
		got := ""
		for _, text := range c.texts {
			switch {
			case matches(text, true):
				got += "M"
			case matches(text, false):
				got += "f"
			default:
				got += "-"
			}
		}
		if got != c.want {
			t.Errorf("%s on %q: got %s, want %s", c.pattern, c.texts, got, c.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range [][2]string{
		{`(secret`, "not closed"},
		{`secret)|(`, "closes nothing"},
		{`[secret`, "not closed"},
		{`[z-a]`, "backwards"},
		{`[a&&]`, "each side"},
		{`*`, "nothing to repeat"},
		{`a{2}{3}`, "nothing to repeat"},
		{`a{,3}`, "count"},
		{`a{3,2}`, "below its minimum"},
		{`secret\`, "ends within an escape"},
		{`\y`, "not an escape"},
		{`\x4`, "hexadecimal"},
		{`\X`, "not supported"},
		{`\N{DASH}`, "not supported"},
		{`\b{g}`, "not supported"},
		{`\p{InGreek}`, "unsupported property"},
		{`(?c)a`, "unsupported flag"},
		{`(?#secret)`, "unsupported flag"},
		{`(?<a_b>x)`, "group's name"},
		{`(?<a>x)(?<a>y)`, "same name"},
		{`\k<secret>`, "no earlier group"},
		{`(a)\2`, "does not exist"},
		{`((){2000}){2000}`, "more than 1000000 repeats"},
		{strings.Repeat("(", maxNesting+1), "nests more than 200"},
		{strings.Repeat("[", maxNesting+1), "nests more than 200"},
		{strings.Repeat(`\pL`, 1500), "too large"},
		{strings.Repeat("a", maxPatternBytes+1), "the limit is"},
	} {
		if _, err := Compile(c[0], true); err == nil || !strings.Contains(err.Error(), c[1]) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.30s: got %v, want %q", c[0], err, c[1])
		}
	}
}

// Whatever the parser accepts, it must translate into something that regexp2 does.
func FuzzCompile(f *testing.F) {
	for _, c := range javaResults {
		f.Add(c.pattern)
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		if _, err := Compile(pattern, false); err != nil && strings.Contains(err.Error(), "by the matcher") {
			t.Errorf("%q: %v", pattern, err)
		}
	})
}
