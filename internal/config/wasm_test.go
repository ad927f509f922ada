package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseClasspath(t *testing.T) {
	got, err := ParseClasspath(" /a.wasm, file:///b%20c.wasm,file:/d.wasm,file://localhost/a.wasm,/100%.wasm,")
	wantError(t, "good", err, "")
	wantEqual(t, "good", got, []string{"/a.wasm", "/b c.wasm", "/d.wasm", "/100%.wasm"})

	var many string
	for i := range maxClasspathModules + 1 {
		many += fmt.Sprintf("/%d.wasm,", i)
	}
	for classpath, cause := range map[string]string{
		" , ": "no module", "hdfs://node/lib/.*.jar": "jars cannot be loaded", "a.wasm": "absolute path", "https://example.com/a.wasm": "absolute path",
		"file://a/b.wasm": "want a URI", "file:a.wasm": "absolute path", "/data/root.password": "ends in .wasm", "file:///%ff.wasm": "UTF-8",
		"s3://key:hidden@bucket/a.wasm": "absolute path", many: "more than 64",
	} {
		_, err := ParseClasspath(classpath)
		if wantError(t, classpath, err, cause); err != nil && strings.Contains(err.Error(), "hidden") {
			t.Errorf("the error has a password: %v", err)
		}
	}
}
