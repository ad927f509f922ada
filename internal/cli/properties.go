package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"tabletd/internal/config"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

// WarnOfUnknownKeys follows the setting of properties. Like Accumulo, the server
// stores unknown keys; from a person, one is likely a slip.
func WarnOfUnknownKeys(properties map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		if nearest, unknown := config.Unknown(key); unknown {
			Warn("unknown property %s is stored, but has no effect; the nearest known one is %s", key, nearest)
		}
	}
}

// Unset removes properties. It warns of those that were not set, so that a
// repair that removed nothing does not look like one that worked.
func Unset(ctx context.Context, client *thrift.Client, scope *admin.ConfigScope, keys []string, force bool) error {
	// This serves only the warnings, so the right to read is not required.
	before, unread := client.Admin.GetConfig(ctx, client.Credential, scope)
	err := client.Admin.UpdateConfig(ctx, client.Credential, scope, &admin.ConfigChange{ToUnset: keys, Force: force})
	if err != nil || unread != nil {
		return err
	}
	for _, key := range keys {
		_, own := before.Own[key]
		_, inherited := before.Effective[key]
		switch {
		case own || IsSecret(key):
		case inherited:
			Warn("%s was not set here; its value comes from the namespace, the system, the site or the defaults", key)
		default:
			Warn("%s was not set", key)
		}
	}
	return nil
}

// IsSecret reports whether a property's value must not be shown or kept.
func IsSecret(key string) bool { return len(config.Public(map[string]string{key: ""})) == 0 }

// FormatProblem says why a table's settings cannot work.
func FormatProblem(p *admin.ConfigProblem) string {
	return Printable(fmt.Sprintf("table %s (%s): %s", p.Table, p.Reason, p.Message))
}
