package volume

import (
	"fmt"
	"path"
	"regexp"
	"strings"
)

var schemePattern = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*):(.*)`)

// CanonicalURI returns the one spelling, file:///abs, of a local volume given
// as file:///abs, file:/abs or /abs. As in Hadoop, the path is taken literally:
// there are no percent escapes.
func CanonicalURI(text string) (string, error) {
	dir, err := LocalPath(text)
	if err != nil {
		return "", err
	}
	return "file://" + dir, nil
}

// LocalPath returns the directory of a volume, spelled in any way that
// [CanonicalURI] accepts.
func LocalPath(uri string) (string, error) {
	const repair = "write it as file:///absolute/path"
	dir := strings.TrimSpace(uri)
	if strings.ContainsAny(dir, "\x00\n") {
		return "", fmt.Errorf("a volume's name holds a NUL or a line break: %s", repair)
	}
	if match := schemePattern.FindStringSubmatch(dir); match != nil {
		// Only the scheme is quoted, since the rest may hold a password.
		if !strings.EqualFold(match[1], "file") {
			return "", fmt.Errorf("volume scheme %q is not supported: %s", match[1], repair)
		}
		var hasAuthority bool
		if dir, hasAuthority = strings.CutPrefix(match[2], "//"); hasAuthority && dir != "" && !path.IsAbs(dir) {
			return "", fmt.Errorf("a file: volume cannot name a host: %s, with three slashes", repair)
		}
	}
	if !path.IsAbs(dir) {
		return "", fmt.Errorf("volume %q is not an absolute path: %s", uri, repair)
	}
	return path.Clean(dir), nil
}
