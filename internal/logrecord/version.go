package logrecord

import "errors"

// CheckVersion fails if a payload is of a format that this build does not read,
// and for no other reason.
func CheckVersion(payload []byte) error {
	if _, _, err := Parse(payload); !errors.Is(err, ErrTooShort) {
		return err
	}
	return nil
}
