package volume

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"unicode/utf8"
)

var schemePattern = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*):(.*)`)

var s3Pattern = regexp.MustCompile(`^(?i:s3)://([\w.-]+)(/[^\x00-\x1f?#@]*)?$`)

// CanonicalURI returns the one spelling of a volume: file:///abs for one given as
// file:///abs, file:/abs or /abs, and s3://bucket/prefix for one in an object
// store. As in Hadoop, the path is taken literally: there are no percent escapes.
func CanonicalURI(text string) (string, error) {
	if match := schemePattern.FindStringSubmatch(strings.TrimSpace(text)); match != nil && strings.EqualFold(match[1], "s3") {
		bucket, prefix, err := S3Location(text)
		if err != nil {
			return "", err
		}
		return "s3://" + path.Join(bucket, prefix), nil
	}
	dir, err := LocalPath(text)
	if err != nil {
		return "", err
	}
	return "file://" + dir, nil
}

// S3Location returns the bucket of a volume in an object store, and its prefix,
// which has no slash at either end and may be empty.
func S3Location(uri string) (bucket, prefix string, err error) {
	match := s3Pattern.FindStringSubmatch(strings.TrimSpace(uri))
	if match == nil || !utf8.ValidString(uri) {
		// It is not quoted, since it may hold a key.
		return "", "", errors.New(`write a volume of scheme "s3" as s3://BUCKET/PREFIX; the endpoint and the keys go in the instance.s3 properties`)
	}
	return match[1], path.Clean("/" + match[2])[1:], nil
}

// LocalPath returns the directory of a local volume, spelled in any way that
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
			return "", fmt.Errorf("volume scheme %q is not supported: %s, or as s3://BUCKET/PREFIX", match[1], repair)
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
