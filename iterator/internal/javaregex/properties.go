package javaregex

import (
	"strings"
	"sync"
	"unicode"
)

var (
	asciiDigit      = spans("09")
	asciiAlpha      = spans("AZaz")
	asciiAlnum      = spans("09AZaz")
	asciiWord       = spans("09AZ__az")
	asciiSpace      = spans("\t\r  ")
	horizontalSpace = spans("\t\t  \u00A0\u00A0\u1680\u1680\u180E\u180E\u2000\u200A\u202F\u202F\u205F\u205F\u3000\u3000")
	verticalSpace   = spans("\n\r\u0085\u0085\u2028\u2029")
)

// posix are the classes that are ASCII unless the flag U is on.
var posix = map[string]runeSet{
	"Lower": spans("az"), "Upper": spans("AZ"), "Alpha": asciiAlpha, "Digit": asciiDigit, "Alnum": asciiAlnum,
	"Punct": spans("!/:@[`{~"), "Graph": spans("!~"), "Print": spans(" ~"), "Blank": spans("\t\t  "),
	"Cntrl": spans("\x00\x1F\x7F\x7F"), "XDigit": spans("09AFaf"), "Space": asciiSpace,
}

var (
	alphabetic = tables(unicode.L, unicode.Nl, unicode.Other_Alphabetic, unicode.Other_Lowercase, unicode.Other_Uppercase)
	lowercase  = tables(unicode.Ll, unicode.Other_Lowercase)
	uppercase  = tables(unicode.Lu, unicode.Other_Uppercase)
	anyCase    = tables(unicode.Ll, unicode.Other_Lowercase, unicode.Lu, unicode.Other_Uppercase, unicode.Lt)

	unicodeWord = sync.OnceValue(func() runeSet {
		return union(alphabetic(), tables(unicode.M, unicode.Nd, unicode.Pc, unicode.Join_Control)())
	})
)

// binaryProperties are written \p{IsName}, in any letter case.
var binaryProperties = map[string]func() runeSet{
	"ALPHABETIC": alphabetic, "ALPHA": alphabetic,
	"LOWERCASE": lowercase, "LOWER": lowercase,
	"UPPERCASE": uppercase, "UPPER": uppercase,
	"TITLECASE":   tables(unicode.Lt),
	"LETTER":      tables(unicode.L),
	"DIGIT":       tables(unicode.Nd),
	"IDEOGRAPHIC": tables(unicode.Ideographic),
	"PUNCTUATION": tables(unicode.P), "PUNCT": tables(unicode.P),
	"CONTROL": tables(unicode.Cc), "CNTRL": tables(unicode.Cc),
	"WHITE_SPACE": tables(unicode.White_Space), "WHITESPACE": tables(unicode.White_Space), "SPACE": tables(unicode.White_Space),
	"WORD":  unicodeWord,
	"ALNUM": func() runeSet { return union(alphabetic(), tables(unicode.Nd)()) },
	"BLANK": func() runeSet { return union(spans("\t\t"), tables(unicode.Zs)()) },
}

// javaProperties stand for methods of java.lang.Character, or are Java's own.
var javaProperties = map[string]func() runeSet{
	"javaLowerCase": lowercase, "javaUpperCase": uppercase, "javaAlphabetic": alphabetic,
	"javaTitleCase":     tables(unicode.Lt),
	"javaLetter":        tables(unicode.L),
	"javaDigit":         tables(unicode.Nd),
	"javaLetterOrDigit": tables(unicode.L, unicode.Nd),
	"javaSpaceChar":     tables(unicode.Z),
	"javaISOControl":    tables(unicode.Cc),
	"javaWhitespace": func() runeSet {
		return spans("\t\r\x1C \u1680\u1680\u2000\u2006\u2008\u200A\u2028\u2029\u205F\u205F\u3000\u3000")
	},
	"LD":    tables(unicode.L, unicode.Nd),
	"L1":    func() runeSet { return spans("\x00\u00FF") },
	"ASCII": func() runeSet { return spans("\x00\x7F") },
	"all":   func() runeSet { return everything },
}

// property reads what follows \p.
func (p *parser) property() runeSet {
	name := string(p.next())
	if name == "{" {
		name = p.until('}')
	}
	set := p.findProperty(name)
	if set == nil {
		p.fail(`\p names an unknown or unsupported property; write a Unicode block as a range`)
	}
	return set
}

func (p *parser) findProperty(name string) runeSet {
	if key, value, ok := strings.Cut(name, "="); ok {
		switch strings.ToLower(key) {
		case "sc", "script":
			return script(value)
		case "gc", "general_category":
			return p.category(value)
		}
		return nil
	}
	if rest, ok := strings.CutPrefix(name, "Is"); ok {
		if set := p.named(binaryProperties, strings.ToUpper(rest)); set != nil {
			return set
		}
		if set := p.category(rest); set != nil {
			return set
		}
		return script(rest)
	}
	switch set := posix[name]; {
	case set == nil:
		return p.category(name)
	case p.has(unicodeClasses):
		return p.named(binaryProperties, strings.ToUpper(name))
	case p.has(ignoreCase) && (name == "Lower" || name == "Upper"):
		return asciiAlpha
	default:
		return set
	}
}

// named looks in a table. When case is ignored, each case stands for all three.
func (p *parser) named(properties map[string]func() runeSet, name string) runeSet {
	property, upper := properties[name], strings.ToUpper(name)
	switch {
	case property == nil:
		return nil
	case p.has(ignoreCase) && (strings.HasSuffix(upper, "CASE") || upper == "LOWER" || upper == "UPPER"):
		return anyCase()
	}
	return property()
}

func (p *parser) category(name string) runeSet {
	if p.has(ignoreCase) && (name == "Lu" || name == "Ll" || name == "Lt") {
		name = "LC"
	}
	if table := unicode.Categories[name]; table != nil {
		return tables(table)()
	}
	return p.named(javaProperties, name)
}

func script(name string) runeSet {
	for known, table := range unicode.Scripts {
		if strings.EqualFold(known, name) {
			return tables(table)()
		}
	}
	return nil
}
