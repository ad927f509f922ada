package manager

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/guard"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/internal/visibility"
	"tabletd/internal/wasm/abi"
	"tabletd/iterator"
	"tabletd/minc"
)

// Kind sorts errors by what the caller can do about them.
type Kind uint8

// The kinds.
const (
	// Other is the kind of any error that is not an [*Error].
	Other Kind = iota
	Invalid
	TableNotFound
	TableExists
	TableOffline
	NamespaceNotFound
	NamespaceExists
	NamespaceNotEmpty
	// Refused says that failing mincs stood in the way.
	Refused
)

// Error is a failure put in words for one caller, whom it may show a key.
// Refusals on grounds of security are [*security.Error].
type Error struct {
	Kind    Kind
	Message string
	// Failure is set with [Refused].
	Failure *Failure

	redacted string
}

func (e *Error) Error() string { return e.Message }

// Redacted is Error for logs.
func (e *Error) Redacted() string { return cmp.Or(e.redacted, e.Message) }

// KindOf returns the kind of err.
func KindOf(err error) Kind {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return Other
}

// Invalidf returns the error for a request that cannot work as it stands.
func Invalidf(format string, args ...any) error { return errorf(Invalid, format, args...) }

func errorf(kind Kind, format string, args ...any) error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// invalid returns err, if any, as [Invalid].
func invalid(err error) error {
	if err == nil {
		return nil
	}
	return Invalidf("%v", err)
}

func tableNotFound(name string) error { return errorf(TableNotFound, "Table %s does not exist", name) }

// Failure is a [minc.Failure] as one caller may see it.
type Failure struct {
	*minc.Failure
	// Message stands in for Err, which may say more than the caller may know.
	Message string
	// Property, Iterator and Key are empty where unknown or withheld.
	Property, Iterator string
	Key                *cell.Key
	// Repair is nil where unknown or withheld.
	Repair *Repair
}

// explain puts an error of the host, if any, in words for the caller.
func (m *Manager) explain(p place, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, tserver.ErrTableGone):
		return tableNotFound(p.tableName())
	case errors.Is(err, tserver.ErrOffline):
		return p.offlineError()
	case errors.Is(err, tserver.ErrInvalid):
		return invalid(err)
	}
	message, _ := m.disclose(p, err)
	e := &Error{Message: fmt.Sprintf("table %s: %s", p.tableName(), message), redacted: guard.Redact(err)}
	if failure, ok := errors.AsType[*minc.Failure](err); ok {
		e.Kind, e.Failure = Refused, m.describeFailure(p, failure)
	}
	return e
}

func (m *Manager) describeFailure(p place, failure *minc.Failure) *Failure {
	if failure == nil {
		return nil
	}
	f := &Failure{Failure: failure}
	f.Message, f.Key = m.disclose(p, failure.Err)
	var blamed *iterator.Error
	if f.Property, blamed = blame(failure.Err); blamed != nil {
		f.Iterator = blamed.Name
	}
	f.Repair = m.repair(p, f, blamed)
	return f
}

// blame returns the property at fault and the iterator's error, where there are such.
func blame(err error) (property string, _ *iterator.Error) {
	if blamed, ok := errors.AsType[*iterator.Error](err); ok {
		return blamed.Property, blamed
	}
	if value, ok := errors.AsType[*config.ValueError](err); ok {
		return value.Key, nil
	}
	return "", nil
}

// disclose returns the text of err with the key that an iterator choked on, if
// the caller may read that key. If not, it withholds what may quote the cell.
func (m *Manager) disclose(p place, err error) (message string, key *cell.Key) {
	message = err.Error()
	if blamed, ok := errors.AsType[*iterator.Error](err); ok {
		key = blamed.Key
	}
	if guest, ok := errors.AsType[*abi.Failure](err); ok && guest.AnyLabel {
		p.table = nil // no permission on the table is enough
	}
	if !m.maySee(p, key) {
		if private, ok := errors.AsType[redactable](err); ok {
			message = strings.ReplaceAll(message, private.Error(), private.Redacted())
		}
		return message, nil
	}
	if key != nil {
		message = fmt.Sprintf("%s (at key %.1024s)", message, key)
	}
	return message, key
}

type redactable interface {
	error
	Redacted() string
}

// maySee judges by the catalog as it is now, since the call may have waited long.
func (m *Manager) maySee(p place, key *cell.Key) bool {
	meta := m.catalog.Meta()
	user, err := p.who.User(meta)
	if err != nil {
		return false
	}
	if security.ToOperate.Allows(user, nil, nil) {
		return true
	}
	if p.table == nil {
		return false
	}
	t := tableWithID(meta, p.table.ID)
	if t == nil || !security.ToRead.Allows(user, meta.Namespaces[t.Namespace], t) {
		return false
	}
	return key == nil || m.satisfies(user, t.ID, key.Visibility)
}

func (m *Manager) satisfies(user *catalog.User, table catalog.TableID, label []byte) bool {
	if len(label) == 0 {
		settings, err := m.host.Settings(table)
		if err != nil {
			return false
		}
		label = settings.DefaultVisibility
	}
	visible, _ := visibility.Evaluate(label, user.Authorizations)
	return visible
}
