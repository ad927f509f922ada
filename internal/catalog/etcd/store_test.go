//go:build cluster

package etcd

import (
	"testing"

	"tabletd/internal/catalog"
	"tabletd/internal/catalog/storetest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) catalog.Store { return inCommonEtcd(t).open() })
}
