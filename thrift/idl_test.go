package thrift_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

var (
	comments   = regexp.MustCompile(`(?s)/\*.*?\*/|//[^\n]*`)
	typeDef    = regexp.MustCompile(`(?s)(struct|enum|exception) (\w+) \{(.*?)\}`)
	callDef    = regexp.MustCompile(`(oneway )?(\S+) (\w+)\(([^)]*)\)(?:\s+throws \(([^)]*)\))?`)
	fieldDef   = regexp.MustCompile(`(\d+): (optional )?(\S+) (\w+)(?: = ([\w.]+))?`)
	enumValue  = regexp.MustCompile(`(\w+) = (\d+)`)
	typeSpaces = regexp.MustCompile(`(<\w+,) `)
)

func readIDL(t *testing.T, name string) (types, service string) {
	text, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	types, service, _ = strings.Cut(typeSpaces.ReplaceAllString(comments.ReplaceAllString(string(text), ""), "$1"), "\nservice ")
	return types, service
}

// reference returns the rows of a table of Accumulo's interface.
func reference(t *testing.T, name string) []string {
	text, err := os.ReadFile("../../shared/accumulo/" + name)
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("no copy of Accumulo's interface to compare with")
	} else if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")[1:]
}

func wantSameRows(t *testing.T, got, want []string) {
	t.Helper()
	for _, row := range got {
		if !slices.Contains(want, row) {
			t.Errorf("unexpected: %q", row)
		}
	}
	for _, row := range want {
		if !slices.Contains(got, row) {
			t.Errorf("missing: %q", row)
		}
	}
}

func TestTypesMatchAccumulo(t *testing.T) {
	want := reference(t, "wire-types.tsv")
	// These differ only in whether Go leaves the field out, which no reader can tell.
	notes := map[string]string{
		"Range.start": "", "Range.stop": "", "KeyExtent.endRow": "", "KeyExtent.prevEndRow": "",
		"Key.timestamp": "optional",
	}
	types, _ := readIDL(t, "proxy.thrift")
	var got []string
	for _, def := range typeDef.FindAllStringSubmatch(types, -1) {
		if def[1] == "enum" {
			for _, v := range enumValue.FindAllStringSubmatch(def[3], -1) {
				got = append(got, fmt.Sprintf("enum\t%s\t%s\t\t%s\t", def[2], v[2], v[1]))
			}
		}
		for _, f := range fieldDef.FindAllStringSubmatch(def[3], -1) {
			note, ok := notes[def[2]+"."+f[4]]
			if !ok {
				note = strings.TrimSpace(f[2])
			}
			if f[5] != "" {
				note += " default=" + f[5]
			}
			got = append(got, strings.Join([]string{def[1], def[2], f[1], f[3], f[4], note}, "\t"))
		}
	}
	wantSameRows(t, got, want)
}

func TestCallsMatchAccumulo(t *testing.T) {
	want := reference(t, "wire-calls.tsv")
	_, service := readIDL(t, "proxy.thrift")
	var got []string
	for _, call := range callDef.FindAllStringSubmatch(service, -1) {
		var args, raises []string
		for _, f := range fieldDef.FindAllStringSubmatch(call[4], -1) {
			arg := f[1] + ":" + f[3] + ":" + f[4]
			if f[5] != "" && f[5] != "TimeType.MILLIS" { // which Accumulo's handler supplies
				arg += "=" + f[5]
			}
			args = append(args, arg)
		}
		for _, f := range fieldDef.FindAllStringSubmatch(call[5], -1) {
			raises = append(raises, f[1]+":"+f[3])
		}
		if call[1] != "" {
			call[2] = "oneway"
		}
		got = append(got, strings.Join([]string{call[3], call[2], strings.Join(args, " "), strings.Join(raises, " ")}, "\t"))
	}
	wantSameRows(t, got, want)
}

func TestGeneratedCodeHasEveryCall(t *testing.T) {
	for name, generated := range map[string][]string{
		"proxy.thrift": slices.Sorted(maps.Keys(proxy.NewAccumuloProxyProcessor(nil).ProcessorMap())),
		"admin.thrift": slices.Sorted(maps.Keys(admin.NewTabletAdminProcessor(nil).ProcessorMap())),
	} {
		_, service := readIDL(t, name)
		var declared []string
		for _, call := range callDef.FindAllStringSubmatch(service, -1) {
			declared = append(declared, call[3])
		}
		if slices.Sort(declared); !reflect.DeepEqual(generated, declared) {
			t.Errorf("%s declares %v, but the code has %v", name, declared, generated)
		}
	}
}
