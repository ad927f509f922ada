package config

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/magiconair/properties"

	"tabletd/internal/textfile"
)

const maxFileBytes = 4 << 20

// LoadFile reads a Java properties file in UTF-8, or in UTF-16 with a byte
// order mark. It trims keys and values, and leaves ${...} as it is.
func LoadFile(path string) (map[string]string, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read properties: %w", err)
	}
	defer func() { _ = f.Close() }() // only read
	loaded, err := load(f)
	if err != nil {
		return nil, fmt.Errorf("read properties from %s: %w", path, err)
	}
	return loaded, nil
}

var (
	// The parser would end a value at a backslash that is followed by CRLF or
	// by spaces, and so drop the lines that continue it. Files that were joined
	// have a byte order mark wherever one began, which would hide a key.
	lineEnd = regexp.MustCompile(`[ \t]*(\r\n?|\n)\x{FEFF}?`)
	// The parser's errors quote the file, which may hold secrets, so only the
	// line number is passed on.
	errorLine = regexp.MustCompile(`Line (\d+)`)
)

func load(r io.Reader) (map[string]string, error) {
	data, err := io.ReadAll(io.LimitReader(textfile.Decode(r), maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("the file is over the limit of %d bytes", maxFileBytes)
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes(lineEnd.ReplaceAll(append(data, '\n'), []byte("\n")))
	if err != nil {
		return nil, fmt.Errorf(`%s: want KEY=VALUE, with a backslash written as \\ and a character as \uXXXX`,
			strings.ToLower(errorLine.FindString(err.Error())))
	}
	loaded := make(map[string]string, parsed.Len())
	for _, key := range parsed.Keys() {
		text, _ := parsed.Get(key)
		// Bytes that did not decode would otherwise name some other path.
		if strings.ContainsAny(key, "\x00\uFFFD") || strings.ContainsAny(text, "\x00\uFFFD") {
			return nil, fmt.Errorf("property %s is not readable text: save the file as UTF-8", quote(key))
		}
		loaded[strings.TrimSpace(key)] = strings.TrimSpace(text)
	}
	return loaded, nil
}
