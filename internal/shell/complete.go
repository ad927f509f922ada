package shell

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tabletd/internal/cli"
	"tabletd/internal/config"
)

// placeholder names an argument or a flag's value in the help.
type placeholder string

// These can be completed.
const (
	aTable      placeholder = "TABLE"
	someTables  placeholder = "[TABLE...]"
	aNamespace  placeholder = "NAMESPACE"
	aUser       placeholder = "USER"
	aPermission placeholder = "PERMISSION"
	aKey        placeholder = "KEY"
	aSetting    placeholder = "KEY=VALUE"
	aFile       placeholder = "FILE"
	aDurability placeholder = "none|log|flush|sync"
	someCommand placeholder = "[COMMAND...]"
)

// complete returns the words that the last one before the cursor could become.
func (s *Shell) complete(before string) []string {
	start := strings.LastIndexAny(before, blanks) + 1
	partial := before[start:]
	words, err := splitWords(before[:start])
	if err != nil {
		return nil
	}
	// A candidate goes on the line as it is, so none may need quoting.
	return slices.DeleteFunc(s.candidates(words, partial), func(candidate string) bool {
		return candidate == "" || !strings.HasPrefix(candidate, partial) ||
			strings.ContainsAny(candidate, blanks+quotes+`\#`) || cli.Printable(candidate) != candidate
	})
}

func (s *Shell) candidates(words []word, partial string) []string {
	if len(words) == 0 {
		return s.valuesFor(someCommand, partial)
	}
	found, err := findCommand(words[0].text)
	if err != nil {
		return nil
	}
	if last := words[len(words)-1]; last.isFlag() {
		if f := found.findFlag(last.text); f != nil && f.value != "" {
			return s.valuesFor(f.value, partial)
		}
	}
	if strings.HasPrefix(partial, "-") {
		var names []string
		for _, f := range found.flags {
			if strings.HasPrefix(partial, "--") {
				names = append(names, "--"+f.long)
			} else {
				names = append(names, f.String())
			}
		}
		return names
	}
	sofar := &call{command: found, values: map[*flag][]string{}}
	if sofar.takeWords(words[1:]) != nil || len(found.args) == 0 {
		return nil
	}
	next := found.args[min(len(sofar.args), len(found.args)-1)]
	if len(sofar.args) >= len(found.args) && !strings.Contains(string(next), "...") {
		return nil
	}
	return s.valuesFor(next, partial)
}

// valuesFor offers nothing where a lookup fails. The command itself will say why.
func (s *Shell) valuesFor(wanted placeholder, partial string) (values []string) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	switch wanted {
	case aTable, someTables:
		values, _ = s.Client.Proxy.ListTables(ctx, s.Client.Credential)
	case aNamespace:
		values, _ = s.Client.Proxy.ListNamespaces(ctx, s.Client.Credential)
	case aUser:
		values, _ = s.Client.Proxy.ListLocalUsers(ctx, s.Client.Credential)
	case aPermission:
		return allPermissionNames()
	case aKey:
		return slices.Collect(maps.Keys(config.Defaults()))
	case aSetting:
		for key := range config.Defaults() {
			values = append(values, key+"=")
		}
	case aDurability:
		return slices.Clone(durabilities)
	case someCommand:
		for _, c := range allCommands() {
			values = append(values, c.names...)
		}
	case aFile:
		dir, _ := filepath.Split(partial)
		entries, _ := os.ReadDir(filepath.Clean(dir))
		for _, entry := range entries {
			if values = append(values, dir+entry.Name()); entry.IsDir() {
				values[len(values)-1] += "/"
			}
		}
	}
	return values
}
