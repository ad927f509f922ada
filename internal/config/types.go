package config

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// value is a parsed property. Sizes, counts and durations are in number.
type value struct {
	number   int64
	fraction float64
	truth    bool
	text     string
}

// valueType is one syntax. Its errors say what would be right, and leave the
// key and the value to the caller.
type valueType struct {
	name  string
	parse func(text string) (value, error)
	// tolerates, if set, picks out values that Accumulo stores although parse
	// has no meaning for them.
	tolerates func(text string) bool
	// units, largest first, are for showing a limit.
	units []unit
}

type unit struct {
	suffix string
	size   int64
}

const (
	kib int64 = 1 << 10
	mib int64 = 1 << 20
	gib int64 = 1 << 30

	millisecond = int64(time.Millisecond)
	day         = int64(24 * time.Hour)
)

var (
	byteUnits = []unit{
		{"G", gib}, {"M", mib}, {"K", kib}, {"", 1},
		{"g", gib}, {"m", mib}, {"k", kib}, {"b", 1}, {"B", 1},
	}
	timeUnits = []unit{
		{"d", day}, {"h", int64(time.Hour)}, {"m", int64(time.Minute)}, {"s", int64(time.Second)},
		{"ms", millisecond}, {"", int64(time.Second)},
	}

	percentSyntax  = regexp.MustCompile(`^[0-9]+%$`)
	fractionSyntax = regexp.MustCompile(`^(\+?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)(%?)$`)
	classSyntax    = regexp.MustCompile(`^[\w$.]*$`)
)

var (
	bytesType    = &valueType{name: "bytes", parse: parseBytes, units: byteUnits}
	memoryType   = &valueType{name: "bytes", parse: parseMemory, units: byteUnits, tolerates: percentSyntax.MatchString}
	durationType = &valueType{name: "duration", parse: parseDuration, units: timeUnits}
	countType    = &valueType{name: "count", parse: parseCount}
	fractionType = &valueType{name: "fraction", parse: parseFraction}
	booleanType  = &valueType{name: "boolean", parse: parseBoolean}
	classType    = &valueType{name: "class", parse: parseClass}
	endpointType = &valueType{name: "URL", parse: parseEndpoint}
	textType     = &valueType{name: "text", parse: func(text string) (value, error) { return value{text: text}, nil }}

	durabilityType = oneOf("none", "log", "flush", "sync", "default")
	codecType      = unchecked(oneOf("snappy", "none", "gz", "zstd", "lz4", "lzo", "bzip2"))
	deleteType     = unchecked(oneOf("process", "fail"))
)

// ParseBytes reads a size such as 512k or 1G. One too large for an int64 once
// multiplied by its unit reads as the largest int64.
func ParseBytes(text string) (int64, error) {
	v, err := parseBytes(text)
	if err != nil {
		return 0, fmt.Errorf("bad size %s: %w", quote(text), err)
	}
	return v.number, nil
}

// ParseDuration reads a duration such as 50ms or 5m; a bare number is seconds.
// One too long for a [time.Duration] reads as the longest.
func ParseDuration(text string) (time.Duration, error) {
	v, err := parseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("bad duration %s: %w", quote(text), err)
	}
	return time.Duration(v.number), nil
}

func parseBytes(text string) (value, error) {
	if n, ok := parseScaled(text, byteUnits); ok {
		return value{number: n}, nil
	}
	return value{}, errors.New("want a whole number with an optional B, K, M or G, such as 64M")
}

func parseMemory(text string) (value, error) {
	if percentSyntax.MatchString(text) {
		return value{}, errors.New("tabletd has no Java heap to take a percentage of; want a size, such as 64M")
	}
	return parseBytes(text)
}

func parseDuration(text string) (value, error) {
	if n, ok := parseScaled(text, timeUnits); ok {
		return value{number: n}, nil
	}
	return value{}, errors.New("want a whole number with an optional ms, s, m, h or d, such as 30s")
}

// parseScaled saturates, because Accumulo bounds only the number before the
// unit and a huge value is how its users say "never".
func parseScaled(text string, units []unit) (int64, bool) {
	end := strings.LastIndexAny(text, "0123456789") + 1
	n, err := strconv.ParseInt(text[:end], 10, 64)
	i := slices.IndexFunc(units, func(u unit) bool { return u.suffix == text[end:] })
	if err != nil || n < 0 || i < 0 {
		return 0, false
	}
	if n > math.MaxInt64/units[i].size {
		return math.MaxInt64, true
	}
	return n * units[i].size, true
}

func parseCount(text string) (value, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 0 {
		return value{}, fmt.Errorf("want a whole number from 0 to %d", math.MaxInt32)
	}
	return value{number: n}, nil
}

func parseFraction(text string) (value, error) {
	if parts := fractionSyntax.FindStringSubmatch(text); parts != nil {
		if f, err := strconv.ParseFloat(parts[1], 64); err == nil {
			if parts[2] == "%" {
				f /= 100
			}
			return value{fraction: f}, nil
		}
	}
	return value{}, errors.New("want a decimal or a percentage that is not negative, such as 1.5 or 150%")
}

func parseBoolean(text string) (value, error) {
	word := strings.ToLower(text)
	if word != "true" && word != "false" {
		return value{}, errors.New("want true or false")
	}
	return value{truth: word == "true"}, nil
}

func parseClass(text string) (value, error) {
	if !classSyntax.MatchString(text) {
		return value{}, errors.New("want a class name: letters, digits, _, $ and dots")
	}
	return value{text: text}, nil
}

func parseEndpoint(text string) (value, error) {
	u, err := url.Parse(text)
	if text != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" ||
		strings.TrimSuffix(text[len(u.Scheme):], "/") != "://"+u.Host) {
		return value{}, errors.New("want http://HOST[:PORT] or https://HOST[:PORT], with no keys, bucket or path")
	}
	return value{text: text}, nil
}

// oneOf is the type of a word from a list, in any letter case.
func oneOf(words ...string) *valueType {
	list := strings.Join(words, ", ")
	return &valueType{name: "one of " + list, parse: func(text string) (value, error) {
		word := strings.ToLower(text)
		if !slices.Contains(words, word) {
			return value{}, fmt.Errorf("want one of %s", list)
		}
		return value{text: word}, nil
	}}
}

// unchecked marks a type that Accumulo stores without looking at the value.
func unchecked(t *valueType) *valueType {
	t.tolerates = func(string) bool { return true }
	return t
}

// format writes n as a user would type it.
func (t *valueType) format(n int64) string {
	for _, u := range t.units {
		if n != 0 && n%u.size == 0 {
			return strconv.FormatInt(n/u.size, 10) + u.suffix
		}
	}
	return strconv.FormatInt(n, 10)
}
