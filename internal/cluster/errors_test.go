package cluster

import (
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/guard"
	"tabletd/internal/peer"
	"tabletd/internal/tserver"
	"tabletd/internal/wasm/abi"
	"tabletd/iterator"
	"tabletd/minc"
)

func sent[T any](t *testing.T, e envelope[T]) (received envelope[T]) {
	t.Helper()
	b, err := e.appendTo(nil)
	if err == nil {
		err = received.parse(b)
	}
	if err != nil {
		t.Fatal(err)
	}
	return received
}

func TestAnErrorKeepsItsKindAndWhatMustBeWithheld(t *testing.T) {
	blamed := &iterator.Error{Property: "p", Name: "n", Key: &cell.Key{Row: []byte("\xff")}, Err: errors.New("secret \xff")}
	failure := &minc.Failure{Reason: minc.ReasonIterator, Err: blamed, Since: time.Unix(1, 0).UTC(), Attempts: 3}
	original := fmt.Errorf("%w, because %w", tserver.ErrHeld, failure)
	err := sent(t, envelope[none]{Error: packError(original)}).Error.unpack()

	if err.Error() != original.Error() || !errors.Is(err, tserver.ErrHeld) || errors.Is(err, tserver.ErrInvalid) {
		t.Errorf("got %q", err)
	}
	f, _ := errors.AsType[*minc.Failure](err)
	if f == nil || f.Error() != failure.Error() || f.Attempts != 3 || !f.Since.Equal(failure.Since) {
		t.Fatalf("the failure is %+v", f)
	}
	for _, err := range []error{err, f.Err} {
		if e, _ := errors.AsType[*iterator.Error](err); e == nil || e.Property != "p" || !reflect.DeepEqual(e.Key, blamed.Key) {
			t.Errorf("the blame is %+v", e)
		}
		if private, _ := errors.AsType[redactable](err); guard.Redact(err) != blamed.Redacted() || private.Error() != blamed.Error() {
			t.Errorf("a log would get %q", guard.Redact(err))
		}
	}
}

func TestAGuestsFailureKeepsWhoMayReadIt(t *testing.T) {
	for _, anyLabel := range []bool{false, true} {
		blamed := &iterator.Error{Err: &abi.Failure{Problem: "it trapped", Said: "secret", AnyLabel: anyLabel}}
		err := sent(t, envelope[none]{Error: packError(blamed)}).Error.unpack()
		if f, ok := errors.AsType[*abi.Failure](err); !ok || f.AnyLabel != anyLabel || guard.Redact(err) != blamed.Redacted() {
			t.Errorf("with AnyLabel %v the failure is %+v, and a log would get %q", anyLabel, f, guard.Redact(err))
		}
	}
}

func TestOnlyAWriteThatCertainlyFailedIsSentAgain(t *testing.T) {
	for err, want := range map[error]bool{
		peer.ErrNotSent:      true,
		tserver.ErrElsewhere: true,
		errNoAnswer:          false,
		tserver.ErrHeld:      false,
		tserver.PartlyWritten(tserver.ErrStopping):                           false,
		fmt.Errorf("%w: %w", tserver.ErrUnknownOutcome, tserver.ErrStopping): false,
	} {
		if err != errNoAnswer { //nolint:errorlint // that one is the caller's own
			err = packError(err).unpack()
		}
		if declined(err) != want {
			t.Errorf("%v: sent again: %v", err, !want)
		}
	}
}

// Empty bytes and none differ: the empty row, and no bound.
func TestARequestArrivesExactly(t *testing.T) {
	request := readRequest{Spec: tserver.ScanSpec{
		Ranges:         []cell.Range{{Start: &cell.Key{Row: []byte{}, Timestamp: cell.MaxTimestamp}}},
		Iterators:      []iterator.Setting{{Name: "n", Options: map[string]string{"\xfe": "\xff"}}},
		Authorizations: [][]byte{},
	}}
	if got := sent(t, envelope[readRequest]{Message: request}).Message; !reflect.DeepEqual(got, request) {
		t.Errorf("sent %+v, received %+v", request, got)
	}
	conditional := writeIfRequest{Mutations: []tserver.Conditional{{Conditions: []tserver.Condition{{Iterators: request.Spec.Iterators}}}}}
	if got := sent(t, envelope[writeIfRequest]{Message: conditional}).Message; !reflect.DeepEqual(got, conditional) {
		t.Errorf("sent %+v, received %+v", conditional, got)
	}
}
