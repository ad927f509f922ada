//go:build cluster

package services

import (
	"strings"
	"testing"
)

func TestAProgramThatCannotStartIsQuoted(t *testing.T) {
	_, err := StartEtcd(t.Context(), t.TempDir(), "--no-such-flag")
	if err == nil || !strings.Contains(err.Error(), "exit status") || !strings.Contains(err.Error(), "etcd.log ends") {
		t.Fatalf("got %v", err)
	}
}
