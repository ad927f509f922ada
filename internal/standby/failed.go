package standby

import (
	"slices"
	"strings"
)

// Failed reports whether Error is a fault, and not the end of an attempt that events overtook.
func (s ReplicaStatus) Failed() bool {
	overtaken := []error{ErrNotYet, ErrNoSession, errNewSource, errNoSource, errUnwanted}
	return s.Error != "" && !slices.ContainsFunc(overtaken, func(err error) bool { return strings.Contains(s.Error, err.Error()) })
}
