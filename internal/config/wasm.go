package config

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	keyWasmMemory      = "tserver.wasm.memory.max"
	keyWasmTotalMemory = "tserver.wasm.memory.total.max"
	keyWasmTimeout     = "tserver.wasm.call.timeout"

	maxClasspathModules = 64
)

// Wasm is the limits on WebAssembly guests.
type Wasm struct {
	InstanceBytes, TotalBytes int64
	CallTimeout               time.Duration
}

func (r *reader) wasm() Wasm {
	return Wasm{r.get(keyWasmMemory).number, r.get(keyWasmTotalMemory).number, time.Duration(r.get(keyWasmTimeout).number)}
}

// ClasspathKey returns the property that lists a context's modules.
func ClasspathKey(context string) string { return prefixContext + context }

// IsClasspathKey reports whether key lists the modules of any context.
func IsClasspathKey(key string) bool { return strings.HasPrefix(key, prefixContext) }

// ParseClasspath returns the files in a comma list of absolute paths and file: URIs, each once.
func ParseClasspath(classpath string) ([]string, error) {
	var paths []string
	for item := range strings.SplitSeq(classpath, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		path, err := modulePath(item)
		if err != nil {
			if urlWithUser.MatchString(item) {
				return nil, fmt.Errorf("an address with a user's name: %w", err)
			}
			return nil, fmt.Errorf("%s: %w", quote(item), err)
		}
		if slices.Contains(paths, path) {
			continue
		}
		if paths = append(paths, path); len(paths) > maxClasspathModules {
			return nil, fmt.Errorf("it lists more than %d modules", maxClasspathModules)
		}
	}
	if len(paths) == 0 {
		return nil, errors.New("it lists no module")
	}
	return paths, nil
}

func modulePath(item string) (string, error) {
	path := item
	if strings.HasPrefix(item, "file:") {
		u, err := url.Parse(item)
		if err != nil || u.Host != "" && u.Host != "localhost" || u.RawQuery != "" || u.Fragment != "" {
			return "", errors.New("want a URI such as file:///opt/tabletd/my.wasm")
		}
		path = u.Path
	}
	switch {
	case strings.HasSuffix(path, ".jar"):
		return "", errors.New("jars cannot be loaded, only WebAssembly modules")
	case !filepath.IsAbs(path):
		return "", errors.New("want an absolute path on the server, or a file: URI")
	case !strings.HasSuffix(path, ".wasm"):
		return "", errors.New("a module's name ends in .wasm")
	case !utf8.ValidString(path) || strings.ContainsFunc(path, unicode.IsControl):
		return "", errors.New("a module's path is UTF-8, with no control character")
	}
	return path, nil
}
