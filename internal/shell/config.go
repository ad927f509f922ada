package shell

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"tabletd/internal/cli"
	"tabletd/internal/config"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

var (
	configTableFlag = &flag{short: "t", long: "table", value: aTable, help: "This table's properties. With neither this nor -ns, the system's."}
	setFlag         = &flag{short: "s", long: "set", value: aSetting, help: "Set a property."}
	unsetFlag       = &flag{short: "d", long: "delete", value: aKey, help: "Remove a property."}
	filterFlag      = &flag{short: "f", long: "filter", value: "TEXT", help: "Show only those whose names hold this."}
	filterValueFlag = &flag{short: "fv", long: "filter-with-values", value: "TEXT", help: "Show only those whose names or values hold this."}
)

func configCommand() *command {
	return &command{
		names: []string{"config"}, summary: "Show, set or remove properties.",
		flags: []*flag{
			configTableFlag, namespaceFlag, setFlag, unsetFlag, filterFlag, filterValueFlag, outputFlag, noPaginationFlag, jsonFlag,
			{long: "force", help: "No effect: setting a property never asks."},
			{short: "show", long: "show-exp", help: "No effect: no property is hidden as experimental."},
		},
		exclusive: [][]*flag{{configTableFlag, namespaceFlag}, {setFlag, unsetFlag, filterFlag, filterValueFlag}, {setFlag, unsetFlag, outputFlag}},
		run:       configure,
	}
}

func configure(c *call) error {
	scope := &admin.ConfigScope{}
	if c.has(configTableFlag) {
		scope.Table = new(c.text(configTableFlag))
	} else if c.has(namespaceFlag) {
		scope.NamespaceName = new(c.text(namespaceFlag))
	}
	switch {
	case c.has(setFlag):
		key, value, found := strings.Cut(c.text(setFlag), "=")
		if !found {
			return c.misuse("%v needs %s", setFlag, aSetting)
		}
		return c.setProperties(scope, map[string]string{key: value})
	case strings.Contains(c.text(unsetFlag), "="):
		return c.misuse("%v needs a key without a value", unsetFlag)
	case c.has(unsetFlag):
		const skipDryRun = true
		if err := cli.Unset(c.ctx, c.Client, scope, c.values[unsetFlag], skipDryRun); err != nil {
			return err
		}
		c.warnOfProblems(scope)
		return nil
	}
	return c.printConfig(scope)
}

// setProperties stores what a dry run would refuse, since scripts for Accumulo
// set an iterator and its options one at a time. It warns instead.
func (c *call) setProperties(scope *admin.ConfigScope, properties map[string]string) error {
	if err := c.Client.Admin.UpdateConfig(c.ctx, c.credential(), scope, &admin.ConfigChange{ToSet: properties, Force: true}); err != nil {
		return err
	}
	cli.WarnOfUnknownKeys(properties)
	c.warnOfProblems(scope)
	return nil
}

func (c *call) warnOfProblems(scope *admin.ConfigScope) {
	problems, _ := c.Client.Admin.CheckConfig(c.ctx, c.credential(), scope) // the change is made, checked or not
	for _, p := range problems {
		cli.Warn("as they stand, the settings cannot work: %s", cli.FormatProblem(p))
	}
}

func isTableProperty(key string) bool { return strings.HasPrefix(key, "table.") }

// layer is the properties that one scope sets.
type layer struct {
	scope      string
	properties map[string]string
}

func (c *call) printConfig(scope *admin.ConfigScope) error {
	found, err := c.Client.Admin.GetConfig(c.ctx, c.credential(), scope)
	if err != nil {
		return err
	}
	shown := found.Effective
	maps.DeleteFunc(shown, func(key, value string) bool {
		return (scope.Table != nil || scope.NamespaceName != nil) && !isTableProperty(key) ||
			!strings.Contains(key, c.text(filterFlag)) ||
			!strings.Contains(key, c.text(filterValueFlag)) && !strings.Contains(value, c.text(filterValueFlag))
	})
	if c.json() {
		return cli.WriteJSON(c.out, printableMap(shown))
	}
	layers, err := c.layersAbove(scope)
	if err != nil {
		return err
	}
	own := layer{"system", found.Own}
	if scope.Table != nil {
		own.scope = "table"
	} else if scope.NamespaceName != nil {
		own.scope = "namespace"
	}
	c.printLayers(shown, append(layers, own))
	return nil
}

func printableMap(m map[string]string) map[string]string {
	shown := make(map[string]string, len(m))
	for key, value := range m {
		shown[cli.Printable(key)] = cli.Printable(value)
	}
	return shown
}

// layersAbove returns those that a scope inherits from, the defaults first. It
// leaves out any that the user may not read.
func (c *call) layersAbove(scope *admin.ConfigScope) ([]layer, error) {
	defaults := config.Defaults()
	site, err := c.Client.Proxy.GetSiteConfiguration(c.ctx, c.credential())
	if _, denied := errors.AsType[*proxy.AccumuloSecurityException](err); err != nil && !denied {
		return nil, err
	}
	maps.DeleteFunc(site, func(key, value string) bool {
		standard, has := defaults[key]
		return has && standard == value
	})
	layers := []layer{{"default", defaults}, {"site", site}}
	add := func(name string, parent *admin.ConfigScope) error {
		found, err := c.Client.Admin.GetConfig(c.ctx, c.credential(), parent)
		if _, denied := errors.AsType[*admin.Denied](err); denied {
			return nil
		}
		if err == nil {
			layers = append(layers, layer{name, found.Own})
		}
		return err
	}
	if scope.Table == nil && scope.NamespaceName == nil {
		return layers, nil
	}
	if err := add("system", &admin.ConfigScope{}); err != nil || scope.Table == nil {
		return layers, err
	}
	namespace, _ := splitTableName(*scope.Table)
	err = add("namespace", &admin.ConfigScope{NamespaceName: &namespace})
	return layers, err
}

// printLayers gives each property a line for each layer that sets it. The last is in effect.
func (c *call) printLayers(effective map[string]string, layers []layer) {
	const scopeWidth, valueWidth, override = 10, 20, "   @override"
	width := len(override) + 1
	for key := range effective {
		width = max(width, utf8.RuneCountInString(key)+3)
	}
	rule := strings.Repeat("-", scopeWidth) + "-+-" + strings.Repeat("-", width) + "-+-" + strings.Repeat("-", valueWidth)
	c.printf("%s", rule)
	c.printf("%-*s | %-*s | VALUE", scopeWidth, "SCOPE", width, "NAME")
	c.printf("%s", rule)
	for _, key := range slices.Sorted(maps.Keys(effective)) {
		name, upToDate := key, false
		line := func(scope, value string) {
			c.printf("%-*s | %s %s | %s", scopeWidth, scope, name, strings.Repeat(".", width-utf8.RuneCountInString(name)-1), value)
			name, upToDate = override, value == effective[key]
		}
		for _, l := range layers {
			if value, set := l.properties[key]; set {
				line(l.scope, value)
			}
		}
		if !upToDate {
			line("inherited", effective[key])
		}
	}
	c.printf("%s", rule)
}
